"""The CPU kernels. Worlds are independent, so one thread takes a world through a whole step."""

from milemark.base.arrays import Array
from milemark.jit.compiler import kernel, nonnegative
from milemark.jit.narrowing import narrowed
from milemark.jit.simd import full_lane_ids
from milemark.jit.teams import ALONE
from milemark.sim.backends.threads import NO_WORLD, Job, next_world
from milemark.sim.controllers import control
from milemark.sim.memory.tables import DRIVEN, Bank, Pool, Rules, Stepping
from milemark.sim.observation import Observation
from milemark.sim.observe import order
from milemark.sim.observe.sensors import RayScratch, SensorBuffers
from milemark.sim.results import StepBuffers
from milemark.sim.tick import step_world

ALL_SLOTS = 1 << 20


@kernel
def step(
    thread: int,
    job: Job,
    bank: Bank,
    pool: Pool,
    rules: Rules,
    stepping: Stepping,
    step_buffers: StepBuffers[Array],
    sensors: SensorBuffers,
    obs: Observation[Array],
) -> None:
    bank, pool, stepping, step_buffers, sensors, obs = narrowed(
        (bank, pool, stepping, step_buffers, sensors, obs)
    )
    lane_ids, t = full_lane_ids(), nonnegative(thread)
    for_rays = RayScratch(sensors.ray_hits[t], sensors.walls[t], sensors.boxes[t])
    claimed = next_world(job, t)
    while claimed != NO_WORLD:
        w = nonnegative(claimed)
        if sensors.role == DRIVEN:
            step_world(lane_ids, bank, pool, rules, stepping, step_buffers, w, ALONE)
            spec = bank.specs[pool.worlds[w].spec]
            for i in range(spec.actors):
                order.perceive(lane_ids, bank, pool, sensors, w, nonnegative(i))
        for row in order.rows_of(pool.worlds[w], sensors.role):
            n = nonnegative(row)
            i = order.observer(bank, pool, sensors.role, w, n)
            order.observe_row(lane_ids, bank, pool, sensors, obs, w, i, n, t)
            order.observe_rays(lane_ids, ALONE, bank, pool, sensors, for_rays, obs, w, i, n)
            order.observe_slots(lane_ids, bank, pool, sensors, obs, w, i, n, t, 0, ALL_SLOTS)
            order.observe_derived(lane_ids, sensors, obs, n, t, 0, ALL_SLOTS)
        claimed = next_world(job, t)


@kernel
def steer(
    bank: Bank, pool: Pool, rules: Rules, row_world: Array, plans: Array, actions: Array, kind: int
) -> None:
    for n in range(len(actions)):
        control(bank, pool, rules, plans, actions, kind, row_world[n], n)
