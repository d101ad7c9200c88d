"""Replaying logs, keeping track of how everyone moves, and recording where everyone was.

Each function takes a share of one world's bodies: thread `t` of `threads` takes every so many
vectors of them.
"""

from milemark.base.arrays import Array
from milemark.geometry import bodies as body
from milemark.geometry.bodies import ABSENT, FIXED, MOVING
from milemark.jit.compiler import ONE, ZERO, device_function, f32
from milemark.jit.simd import Vec, broadcast, load, maximum, minimum, sqrt, store, where, width
from milemark.sim.frames import DT
from milemark.sim.memory.tables import Bank, Pool, Spec, World

# The share of each tick's own value in the running estimates. Logs are noisy.
ACCELERATION_GAIN, YAW_RATE_GAIN = f32(0.35), f32(0.3)
MAX_CHANGE = f32(8.0)  # m/s2: more than this in one tick is noise
MAX_YAW_RATE = f32(1.2)  # rad/s, likewise
CURVE_METRES = f32(2.0)  # over which the curvature is averaged, at the least
MOVING_SPEED = f32(0.5)  # m/s
FADING, FAINTEST = f32(0.975), f32(1e-3)  # of the recency: in a tick, and its least
LOST_TICKS = f32(10.0)  # after so long an absence, a body appears anew
OLD = f32(1e4)  # ticks: the age of a body that was absent only briefly
WARM_UP = 6  # ticks before a start from which the estimates are made


@device_function
def vectors_of(lane_ids: Vec, spec: Spec, t: int, threads: int) -> range:
    return range(t * width(lane_ids), spec.slots, threads * width(lane_ids))


@device_function
def load_bodies(lane_ids: Vec, bank: Bank, spec: Spec, bodies: Array, b: int) -> None:
    """Give one vector of bodies their sizes. They are absent, and will replay if there is a log."""
    for field in range(body.BODY_FIELDS):
        store(bodies, (field, b), broadcast(lane_ids, ZERO))
    for field in range(FIXED):
        size = load(lane_ids, bank.sizes, (spec.first_size + field * spec.slots + b,))
        store(bodies, (body.HALF_LENGTH + field, b), size)
    store(bodies, (body.X, b), broadcast(lane_ids, ABSENT))
    store(bodies, (body.AGE, b), broadcast(lane_ids, -LOST_TICKS))
    store(bodies, (body.REPLAYED, b), broadcast(lane_ids, ZERO if spec.is_generated else ONE))


@device_function
def replay(lane_ids: Vec, bank: Bank, pool: Pool, w: int, tick: int, b: int) -> None:
    """Begin a tick for one vector of bodies: those that replay go where their logs are."""
    spec, bodies = bank.specs[pool.worlds[w].spec], pool.bodies[w]
    body.remember_poses(lane_ids, bodies, b)
    if not spec.is_generated:
        replayed = load(lane_ids, bodies, (body.REPLAYED, b)) != ZERO
        now = spec.first_log + tick * MOVING * spec.slots + b
        for field in range(MOVING):
            logged = load(lane_ids, bank.log, (now + field * spec.slots,))
            store(bodies, (field, b), where(replayed, logged, load(lane_ids, bodies, (field, b))))
        slot = pool.worlds[w].overridden - 1
        if b <= slot < b + width(lane_ids) and bodies[body.REPLAYED, slot] != ZERO:
            for field in range(MOVING):
                bodies[field, slot] = pool.overrides[w, tick, field]


@device_function
def _blend(estimate: Vec, value: Vec, bound: float, gain: float) -> Vec:
    return estimate + (minimum(maximum(value, -bound), bound) - estimate) * gain


@device_function
def _track_path(
    lane_ids: Vec, bodies: Array, b: int, continuous: Vec, turn: Vec, speed: Vec
) -> None:
    """Update the estimates that outlast a stop: the curvature, and how lately a body has moved."""
    curvature, metres = load(lane_ids, bodies, (body.CURVATURE, b)), speed * DT
    curvature = curvature + (turn - curvature * metres) / maximum(metres * f32(3), CURVE_METRES)
    recency = load(lane_ids, bodies, (body.RECENCY, b))
    recency = where(recency > ZERO, maximum(recency * FADING, FAINTEST), ZERO)
    recency = where(speed > MOVING_SPEED, ONE, where(continuous, recency, ZERO))
    store(bodies, (body.CURVATURE, b), where(continuous, curvature, ZERO))
    store(bodies, (body.RECENCY, b), recency)
    stood = load(lane_ids, bodies, (body.STOOD, b)) + DT
    store(bodies, (body.STOOD, b), where(speed > MOVING_SPEED, ZERO, stood))


@device_function
def _count_age(lane_ids: Vec, bodies: Array, b: int, continuous: Vec) -> None:
    age = load(lane_ids, bodies, (body.AGE, b))
    on_return = where((age < ZERO) & (age > -LOST_TICKS), OLD, ZERO)
    is_there = load(lane_ids, bodies, (body.X, b)) < ABSENT
    aged = where(continuous, age + ONE, on_return)
    store(bodies, (body.AGE, b), where(is_there, aged, minimum(age, ZERO) - ONE))


@device_function
def track_motion(lane_ids: Vec, spec: Spec, bodies: Array, b: int) -> None:
    """End a tick for one vector of bodies: measure their moves, and update the estimates."""
    continuous, turn = body.measure_moves(lane_ids, bodies, b)
    _count_age(lane_ids, bodies, b, continuous)
    if spec.has_routes:
        vx, vy = load(lane_ids, bodies, (body.VX, b)), load(lane_ids, bodies, (body.VY, b))
        speed = sqrt(vx * vx + vy * vy)
        change = (speed - load(lane_ids, bodies, (body.SPEED, b))) * (ONE / DT)
        acceleration = load(lane_ids, bodies, (body.ACCELERATION, b))
        acceleration = _blend(acceleration, change, MAX_CHANGE, ACCELERATION_GAIN)
        yaw_rate = load(lane_ids, bodies, (body.YAW_RATE, b))
        yaw_rate = _blend(yaw_rate, turn * (ONE / DT), MAX_YAW_RATE, YAW_RATE_GAIN)
        store(bodies, (body.SPEED, b), speed)
        store(bodies, (body.ACCELERATION, b), where(continuous, acceleration, ZERO))
        store(bodies, (body.YAW_RATE, b), where(continuous, yaw_rate, ZERO))
        _track_path(lane_ids, bodies, b, continuous, turn, speed)


@device_function
def record(
    lane_ids: Vec, trajectory: Array, world: World, spec: Spec, bodies: Array, b: int
) -> None:
    """Keep where one vector of bodies is at this tick, if the simulator records."""
    now = world.first_trajectory + world.tick * MOVING * spec.slots + b
    for field in range(MOVING if len(trajectory) else 0):
        store(trajectory, (now + field * spec.slots,), load(lane_ids, bodies, (field, b)))
