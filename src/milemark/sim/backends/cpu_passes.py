"""Running a pass of the observation on the CPU, where a thread takes a world at a time."""

from collections.abc import Callable
from typing import Any

from milemark.base.arrays import Array
from milemark.jit.compiler import device_function, nonnegative
from milemark.jit.narrowing import narrowed
from milemark.jit.simd import Vec, full_lane_ids
from milemark.jit.teams import ALONE
from milemark.sim.backends.threads import NO_WORLD, Job, next_world
from milemark.sim.memory.tables import Bank, Pool
from milemark.sim.observation import Observation
from milemark.sim.observe.passes import for_one_actor
from milemark.sim.observe.sensors import SensorBuffers


def for_each_world(observe: Callable[..., None]) -> Callable[..., None]:
    """Return a CPU kernel's body, which calls `observe` for each world that its thread claims."""

    @device_function
    def each_world(
        thread: int,
        job: Job,
        bank: Bank,
        pool: Pool,
        sensors: SensorBuffers,
        scratch: Any,
        obs: Observation[Array],
    ) -> None:
        bank, pool, sensors, scratch, obs = narrowed((bank, pool, sensors, scratch, obs))
        t = nonnegative(thread)
        claimed = next_world(job, t)
        while claimed != NO_WORLD:
            observe(full_lane_ids(), bank, pool, sensors, scratch, obs, nonnegative(claimed), t)
            claimed = next_world(job, t)

    return each_world


def for_each_actor(observe: Callable[..., None]) -> Callable[..., None]:
    """Return a CPU kernel's body, which calls `observe` for each actor of the sensors' role."""
    one_actor = for_one_actor(observe)

    @device_function
    def each_actor(
        lane_ids: Vec,
        bank: Bank,
        pool: Pool,
        sensors: SensorBuffers,
        scratch: Any,
        obs: Observation[Array],
        w: int,
        t: int,
    ) -> None:
        for i in range(bank.specs[pool.worlds[w].spec].actors):
            one_actor(lane_ids, ALONE, bank, pool, sensors, scratch, obs, w, nonnegative(i), t)

    return for_each_world(each_actor)
