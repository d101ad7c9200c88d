"""The CUDA kernels, as plain functions. They run the same stages as `cpu_kernels.py` does."""

from collections.abc import Callable
from typing import Any

import numpy as np

from milemark.base.arrays import Array
from milemark.geometry.bodies import BODY_FIELDS
from milemark.jit.compiler import device_function, f32, nonnegative
from milemark.jit.narrowing import narrowed
from milemark.jit.teams import WarpTeam
from milemark.sim.backends.pass_spec import Sizes
from milemark.sim.backends.warps import (
    BLOCK_WARPS,
    SMALL_TEAM,
    WARP,
    Teams,
    team_of,
    world_team_of,
)
from milemark.sim.controllers import control
from milemark.sim.memory.buffers import CUDA_IS_SIMULATED
from milemark.sim.memory.tables import Bank, Pool, Rules, Stepping
from milemark.sim.observation import MANOEUVRE, TABLE_SLOTS, Observation
from milemark.sim.observe import order
from milemark.sim.observe.hazard_pass import hazards_of
from milemark.sim.observe.passes import for_one_actor
from milemark.sim.observe.risks import ACCELERATIONS, SPANS
from milemark.sim.observe.sensors import HazardScratch, RayScratch, SensorBuffers
from milemark.sim.observe.table.scratch import (
    ARCS,
    COURSE_FIELDS,
    MOMENT_COUNT,
    PLACE_FIELDS,
    RATES,
    STATIONS,
    TableScratch,
)
from milemark.sim.observe.table.writing import foresee, manoeuvres_of
from milemark.sim.results import StepBuffers
from milemark.sim.tick import step_world

vars(np).setdefault("row_stack", np.vstack)  # gone from NumPy 2.5, and numba-cuda looks for it

from numba import cuda as _cuda  # noqa: E402

cuda: Any = _cuda
SCALAR = 0  # in place of `lane_ids`: a CUDA thread takes one number at a time
OFFSET_TEAM = WARP // TABLE_SLOTS  # threads for each offset of an actor's table
# Numba takes only constants for the shape of a thread's or a block's own arrays.
OWN_RATES, TABLE_COLUMNS, FORECAST_MOMENTS = RATES // OFFSET_TEAM, len(MANOEUVRE), SPANS + 1
OWN_WALLS, OWN_BOXES = (2, 2) if CUDA_IS_SIMULATED else (48, 16)  # on each side

Launches = list[tuple[Callable[..., None], int]]  # kernels, each with its number of threads


@cuda.jit(device=True)  # type: ignore[untyped-decorator]
def _row_and_slot(slots: int) -> tuple[int, int]:
    thread = nonnegative(cuda.grid(1))
    n = nonnegative(thread // nonnegative(slots))
    return n, nonnegative(thread - n * slots)


@device_function
def actor_place(pool: Pool, index: int) -> tuple[int, int]:
    """Return the world of the pool's actor `index`, and its number in that world."""
    w = nonnegative(pool.actors[index].world)
    return w, nonnegative(index - pool.worlds[w].first_actor)


_hazards_of = for_one_actor(hazards_of)


def advance(
    bank: Bank,
    pool: Pool,
    rules: Rules,
    stepping: Stepping,
    step_buffers: StepBuffers[Array],
    teams: Teams,
) -> None:
    """Step and reset the worlds, with a team of threads for each."""
    bank, pool, stepping, step_buffers = narrowed((bank, pool, stepping, step_buffers))
    place, team = world_team_of(teams, nonnegative(cuda.grid(1)))
    if place < len(teams.worlds):
        w = nonnegative(teams.worlds[place])
        step_world(SCALAR, bank, pool, rules, stepping, step_buffers, w, team)


def perceive(bank: Bank, pool: Pool, sensors: SensorBuffers) -> None:
    """Find whom each actor sees and its allowed speed, with a thread for each actor."""
    bank, pool, sensors = narrowed((bank, pool, sensors))
    t = nonnegative(cuda.grid(1))
    if t < len(pool.actors):
        w, i = actor_place(pool, t)
        order.perceive(SCALAR, bank, pool, sensors, w, i)


def observe_rows(
    bank: Bank, pool: Pool, sensors: SensorBuffers, obs: Observation[Array], row_world: Array
) -> None:
    """Write each row's whole groups, with a thread for each row."""
    bank, pool, sensors, obs = narrowed((bank, pool, sensors, obs))
    n = nonnegative(cuda.grid(1))
    if n < len(obs.ego):
        w = nonnegative(row_world[n])
        i = order.observer(bank, pool, sensors.role, w, n)
        order.observe_row(SCALAR, bank, pool, sensors, obs, w, i, n, n)


def observe_rays(
    bank: Bank, pool: Pool, sensors: SensorBuffers, obs: Observation[Array], row_world: Array
) -> None:
    """Write the rays, with a small team for each row."""
    bank, pool, sensors, obs = narrowed((bank, pool, sensors, obs))
    walls = cuda.local.array((2, 4, OWN_WALLS), f32)
    boxes = cuda.local.array((2, 8, OWN_BOXES), f32)
    n, team = team_of(nonnegative(cuda.grid(1)), SMALL_TEAM)
    if n < len(obs.ego):
        w = nonnegative(row_world[n])
        i = order.observer(bank, pool, sensors.role, w, n)
        scratch = RayScratch(sensors.ray_hits[n, :, team.place :: SMALL_TEAM], walls, boxes)
        order.observe_rays(SCALAR, team, bank, pool, sensors, scratch, obs, w, i, n)


def observe_slots(
    bank: Bank,
    pool: Pool,
    sensors: SensorBuffers,
    obs: Observation[Array],
    row_world: Array,
    slots: int,
) -> None:
    """Write the groups that go by slot, with a thread for each row and slot."""
    bank, pool, sensors, obs = narrowed((bank, pool, sensors, obs))
    n, slot = _row_and_slot(slots)
    if n < len(obs.ego):
        w = nonnegative(row_world[n])
        i = order.observer(bank, pool, sensors.role, w, n)
        order.observe_slots(SCALAR, bank, pool, sensors, obs, w, i, n, n, slot, slot + 1)


def observe_derived(sensors: SensorBuffers, obs: Observation[Array], slots: int) -> None:
    """Write the groups made from others, with a thread for each row and slot."""
    sensors, obs = narrowed((sensors, obs))
    n, slot = _row_and_slot(slots)
    if n < len(obs.ego):
        order.observe_derived(SCALAR, sensors, obs, n, n, slot, slot + 1)


def hazards(bank: Bank, pool: Pool, sensors: SensorBuffers, of_members: Array, obs: Any) -> None:
    """Find the hazards, with a small team for each actor."""
    bank, pool, sensors, of_members, obs = narrowed((bank, pool, sensors, of_members, obs))
    placed = cuda.local.array((4, 1), f32)
    travel = cuda.local.array((ACCELERATIONS, FORECAST_MOMENTS), f32)
    closest = cuda.local.array((2, ACCELERATIONS, SPANS), f32)
    index, team = team_of(nonnegative(cuda.grid(1)), SMALL_TEAM)
    if index < len(pool.actors):
        w, i = actor_place(pool, index)
        own = of_members[index, team.place] if team.place else pool.hazards[index]
        scratch = HazardScratch(own, placed, travel, closest)
        _hazards_of(SCALAR, team, bank, pool, sensors, scratch, obs, w, i, 0)


def hazard_launches(sizes: Sizes) -> Launches:
    return [(hazards, sizes.actors * SMALL_TEAM)]


def forecasts(bank: Bank, pool: Pool, sensors: SensorBuffers, made: TableScratch, obs: Any) -> None:
    """Write the table's forecasts, with a thread for each view and body."""
    bank, pool, sensors, made = narrowed((bank, pool, sensors, made))
    course = cuda.local.array((ARCS, COURSE_FIELDS), f32)
    view, b = _row_and_slot(pool.bodies.shape[2])
    if view < (len(pool.perceived) or len(pool.worlds)):
        w, first = actor_place(pool, view) if len(pool.perceived) else (view, 0)
        spec = bank.specs[pool.worlds[w].spec]
        if b < spec.slots and first < spec.actors:
            viewers = range(first, first + 1 if len(pool.perceived) else int(spec.actors))
            out = made.forecasts[view]
            foresee(SCALAR, bank, pool, sensors, w, viewers, b, made.moments, course, out)


def manoeuvres(
    bank: Bank, pool: Pool, sensors: SensorBuffers, made: TableScratch, obs: Any
) -> None:
    """Write the manoeuvre table, with a warp for each actor, and in it a team for each offset."""
    bank, pool, sensors, made, obs = narrowed((bank, pool, sensors, made, obs))
    # Lanes that write to one place of these write the same value.
    stations = cuda.shared.array((BLOCK_WARPS, PLACE_FIELDS, STATIONS), f32)
    paths = cuda.shared.array((BLOCK_WARPS, STATIONS, 4, TABLE_SLOTS), f32)
    places = cuda.shared.array((BLOCK_WARPS, RATES, PLACE_FIELDS, MOMENT_COUNT), f32)
    own = cuda.local.array((BODY_FIELDS, 1), f32)
    poses = cuda.local.array((OWN_RATES, MOMENT_COUNT, 4, 1), f32)
    found = cuda.local.array((TABLE_COLUMNS, 1), f32)
    index, warp = team_of(nonnegative(cuda.grid(1)), WARP)
    if index < len(pool.actors):
        w, i = actor_place(pool, index)
        in_block, slot = index % BLOCK_WARPS, warp.place % TABLE_SLOTS
        team = WarpTeam(warp.place // TABLE_SLOTS, OFFSET_TEAM, TABLE_SLOTS, warp.mask)
        scratch = TableScratch(
            made.offsets,
            made.accelerations,
            made.moments,
            made.forecasts[index if len(pool.perceived) else w],
            made.course,
            own,
            stations[in_block],
            paths[in_block, :, :, slot:],
            places[in_block],
            poses,
            found,
        )
        manoeuvres_of(SCALAR, team, bank, pool, sensors, scratch, obs, w, i, slot)


def table_launches(sizes: Sizes) -> Launches:
    return [(forecasts, sizes.views * sizes.slots), (manoeuvres, sizes.actors * WARP)]


def steer(
    bank: Bank, pool: Pool, rules: Rules, row_world: Array, plans: Array, actions: Array, kind: int
) -> None:
    """Write a built-in driver's actions, with a thread for each row."""
    bank, pool, plans, actions = narrowed((bank, pool, plans, actions))
    n = nonnegative(cuda.grid(1))
    if n < len(actions):
        control(bank, pool, rules, plans, actions, kind, row_world[n], n)
