"""The CPU kernels. Worlds are independent, so one thread takes a world through a whole step."""

from milemark.base.arrays import Array
from milemark.jit.compiler import device_function, kernel, nonnegative
from milemark.jit.narrowing import narrowed
from milemark.jit.simd import full_iota
from milemark.sim.backends.threads import NO_WORLD, Job, next_world
from milemark.sim.controllers import control
from milemark.sim.memory.tables import DRIVEN, Bank, Pool, Rules, Stepping
from milemark.sim.observation import Observation
from milemark.sim.observe import order
from milemark.sim.observe.sensors import Sensors
from milemark.sim.results import Feedback
from milemark.sim.tick import Share, world_stepper

ALL_SLOTS = 1 << 20


@device_function
def _no_barrier(share: Share) -> None:
    pass


_step_world = world_stepper(_no_barrier)


@kernel
def step(
    thread: int,
    job: Job,
    bank: Bank,
    pool: Pool,
    rules: Rules,
    stepping: Stepping,
    feedback: Feedback[Array],
    sensors: Sensors,
    obs: Observation[Array],
) -> None:
    bank, pool, stepping, feedback, sensors, obs = narrowed(
        (bank, pool, stepping, feedback, sensors, obs)
    )
    iota, t = full_iota(), nonnegative(thread)
    claimed = next_world(job, t)
    while claimed != NO_WORLD:
        w = nonnegative(claimed)
        if sensors.role == DRIVEN:
            _step_world(iota, bank, pool, rules, stepping, feedback, w, (0, 1))
            spec = bank.specs[pool.worlds[w].spec]
            for i in range(spec.actors):
                order.perceive(iota, bank, pool, sensors, w, nonnegative(i))
        for row in order.rows_of(pool.worlds[w], sensors.role):
            n = nonnegative(row)
            i = order.observer(bank, pool, sensors.role, w, n)
            order.observe_row(iota, bank, pool, sensors, obs, w, i, n, t)
            order.observe_slots(iota, bank, pool, sensors, obs, w, i, n, t, 0, ALL_SLOTS)
            order.observe_derived(iota, sensors, obs, n, t, 0, ALL_SLOTS)
        claimed = next_world(job, t)


@kernel
def steer(
    bank: Bank, pool: Pool, rules: Rules, row_world: Array, plans: Array, actions: Array, kind: int
) -> None:
    for n in range(len(actions)):
        control(bank, pool, rules, plans, actions, kind, row_world[n], n)
