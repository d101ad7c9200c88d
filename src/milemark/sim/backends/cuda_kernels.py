"""The CUDA kernels, as plain functions. They run the same stages as `cpu_kernels.py` does."""

from collections.abc import Callable
from typing import Any

import numpy as np

from milemark.base.arrays import Array
from milemark.jit.compiler import nonnegative
from milemark.jit.narrowing import narrowed
from milemark.sim.backends.warps import Teams, team_mask, team_of
from milemark.sim.controllers import control
from milemark.sim.memory.tables import Bank, Pool, Rules, Stepping
from milemark.sim.observation import TABLE_SLOTS, Observation
from milemark.sim.observe import order
from milemark.sim.observe.hazard_pass import hazards_of
from milemark.sim.observe.passes import for_one_actor
from milemark.sim.observe.sensors import Sensors
from milemark.sim.observe.table.writing import manoeuvres_of
from milemark.sim.results import Feedback
from milemark.sim.tick import Share, world_stepper

vars(np).setdefault("row_stack", np.vstack)  # gone from NumPy 2.5, and numba-cuda looks for it

from numba import cuda as _cuda  # noqa: E402

cuda: Any = _cuda
SCALAR = 0  # in place of `iota`: a CUDA thread takes one number at a time


@cuda.jit(device=True)  # type: ignore[untyped-decorator]
def _barrier(share: Share) -> None:
    cuda.syncwarp(team_mask(cuda.threadIdx.x, share))


@cuda.jit(device=True)  # type: ignore[untyped-decorator]
def _row_and_slot(slots: int) -> tuple[int, int]:
    thread = nonnegative(cuda.grid(1))
    n = nonnegative(thread // nonnegative(slots))
    return n, nonnegative(thread - n * slots)


def for_each_actor(observe: Callable[..., None], threads: int) -> Callable[..., None]:
    """Return the body of the kernel of a pass, in which each actor has so many threads."""

    one_actor = for_one_actor(observe)

    @cuda.jit(device=True, inline=True)  # type: ignore[untyped-decorator]
    def each_actor(bank: Bank, pool: Pool, sensors: Sensors, scratch: Any, obs: Any) -> None:
        bank, pool, sensors, scratch, obs = narrowed((bank, pool, sensors, scratch, obs))
        index, share = _row_and_slot(threads)
        if index < len(pool.actors):
            w = nonnegative(pool.actors[index].world)
            i = nonnegative(index - pool.worlds[w].first_actor)
            one_actor(
                SCALAR, bank, pool, sensors, scratch, obs, w, i, index * threads + share, share
            )

    return each_actor


_step_world = world_stepper(_barrier)
_hazards = for_each_actor(hazards_of, 1)
_manoeuvres = for_each_actor(manoeuvres_of, TABLE_SLOTS)


def advance(
    bank: Bank,
    pool: Pool,
    rules: Rules,
    stepping: Stepping,
    feedback: Feedback[Array],
    teams: Teams,
) -> None:
    """Step and reset the worlds, with a team of threads for each."""
    bank, pool, stepping, feedback = narrowed((bank, pool, stepping, feedback))
    place, share = team_of(teams, nonnegative(cuda.grid(1)))
    if place < len(teams.worlds):
        w = nonnegative(teams.worlds[place])
        _step_world(SCALAR, bank, pool, rules, stepping, feedback, w, share)


def perceive(bank: Bank, pool: Pool, sensors: Sensors) -> None:
    """Find whom each actor sees and its allowed speed, with a thread for each actor."""
    bank, pool, sensors = narrowed((bank, pool, sensors))
    t = nonnegative(cuda.grid(1))
    if t < len(pool.actors):
        w = nonnegative(pool.actors[t].world)
        order.perceive(SCALAR, bank, pool, sensors, w, nonnegative(t - pool.worlds[w].first_actor))


def observe_rows(
    bank: Bank, pool: Pool, sensors: Sensors, obs: Observation[Array], row_world: Array
) -> None:
    """Write each row's whole groups, with a thread for each row."""
    bank, pool, sensors, obs = narrowed((bank, pool, sensors, obs))
    n = nonnegative(cuda.grid(1))
    if n < len(obs.ego):
        w = nonnegative(row_world[n])
        i = order.observer(bank, pool, sensors.role, w, n)
        order.observe_row(SCALAR, bank, pool, sensors, obs, w, i, n, n)


def observe_slots(
    bank: Bank, pool: Pool, sensors: Sensors, obs: Observation[Array], row_world: Array, slots: int
) -> None:
    """Write the groups that go by slot, with a thread for each row and slot."""
    bank, pool, sensors, obs = narrowed((bank, pool, sensors, obs))
    n, slot = _row_and_slot(slots)
    if n < len(obs.ego):
        w = nonnegative(row_world[n])
        i = order.observer(bank, pool, sensors.role, w, n)
        order.observe_slots(SCALAR, bank, pool, sensors, obs, w, i, n, n, slot, slot + 1)


def observe_derived(sensors: Sensors, obs: Observation[Array], slots: int) -> None:
    """Write the groups made from others, with a thread for each row and slot."""
    sensors, obs = narrowed((sensors, obs))
    n, slot = _row_and_slot(slots)
    if n < len(obs.ego):
        order.observe_derived(SCALAR, sensors, obs, n, n, slot, slot + 1)


def hazards(bank: Bank, pool: Pool, sensors: Sensors, scratch: int, obs: Any) -> None:
    """Find the hazards, with a thread for each actor."""
    _hazards(bank, pool, sensors, scratch, obs)


def manoeuvres(bank: Bank, pool: Pool, sensors: Sensors, scratch: Any, obs: Any) -> None:
    """Write the manoeuvre table, with a thread for each actor and offset."""
    _manoeuvres(bank, pool, sensors, scratch, obs)


def steer(
    bank: Bank, pool: Pool, rules: Rules, row_world: Array, plans: Array, actions: Array, kind: int
) -> None:
    """Write a built-in driver's actions, with a thread for each row."""
    bank, pool, plans, actions = narrowed((bank, pool, plans, actions))
    n = nonnegative(cuda.grid(1))
    if n < len(actions):
        control(bank, pool, rules, plans, actions, kind, row_world[n], n)
