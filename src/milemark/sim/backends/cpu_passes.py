"""Running a pass of the observation on the CPU, where a thread takes a world at a time."""

from collections.abc import Callable
from typing import Any

from milemark.base.arrays import Array
from milemark.jit.compiler import device_function, nonnegative
from milemark.jit.narrowing import narrowed
from milemark.jit.simd import full_iota
from milemark.sim.backends.threads import NO_WORLD, Job, next_world
from milemark.sim.memory.tables import Bank, Pool
from milemark.sim.observation import Observation
from milemark.sim.observe.passes import for_one_actor
from milemark.sim.observe.sensors import Sensors


def for_each_actor(observe: Callable[..., None]) -> Callable[..., None]:
    """Return a CPU kernel's body, which calls `observe` for each actor of the sensors' role."""

    one_actor = for_one_actor(observe)

    @device_function
    def each_actor(
        thread: int,
        job: Job,
        bank: Bank,
        pool: Pool,
        sensors: Sensors,
        scratch: Any,
        obs: Observation[Array],
    ) -> None:
        bank, pool, sensors, scratch, obs = narrowed((bank, pool, sensors, scratch, obs))
        iota, t = full_iota(), nonnegative(thread)
        claimed = next_world(job, t)
        while claimed != NO_WORLD:
            w = nonnegative(claimed)
            for i in range(bank.specs[pool.worlds[w].spec].actors):
                one_actor(iota, bank, pool, sensors, scratch, obs, w, nonnegative(i), t, 0)
            claimed = next_world(job, t)

    return each_actor
