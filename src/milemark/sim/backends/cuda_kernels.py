"""The CUDA kernels, as plain functions. They run the same stages as `cpu_kernels.py` does."""

from typing import Any

import numpy as np

from milemark.base.arrays import Array
from milemark.jit.compiler import nonnegative
from milemark.jit.narrowing import narrowed
from milemark.sim.backends.warps import Teams, team_mask, team_of
from milemark.sim.controllers import control
from milemark.sim.memory.tables import Bank, Pool, Rules, Stepping
from milemark.sim.observation import Observation
from milemark.sim.observe import order
from milemark.sim.observe.sensors import Sensors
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


_step_world = world_stepper(_barrier)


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
    """Find the hazards on routes, with a thread for each actor."""
    bank, pool, sensors = narrowed((bank, pool, sensors))
    t = nonnegative(cuda.grid(1))
    if t < len(pool.actors):
        w = nonnegative(pool.actors[t].world)
        order.perceive(
            SCALAR, bank, pool, sensors, w, nonnegative(t - pool.worlds[w].first_actor), t
        )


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


def steer(
    bank: Bank, pool: Pool, rules: Rules, row_world: Array, plans: Array, actions: Array, kind: int
) -> None:
    """Write a built-in driver's actions, with a thread for each row."""
    bank, pool, plans, actions = narrowed((bank, pool, plans, actions))
    n = nonnegative(cuda.grid(1))
    if n < len(actions):
        control(bank, pool, rules, plans, actions, kind, row_world[n], n)
