"""The others as a driver perceives them: with noise, and without those whom vehicles hide."""

from milemark.base.arrays import Array
from milemark.geometry import bodies as body
from milemark.geometry.bodies import ABSENT
from milemark.geometry.contact import SAME_LEVEL
from milemark.jit.compiler import HALF, ONE, ZERO, device_function, f32, nonnegative
from milemark.jit.simd import Vec, count_of, load, store, width
from milemark.sim.frames import length, turn_back
from milemark.sim.memory.tables import DRIVEN, ActorSpec, Pool, Spec, World
from milemark.sim.observe.sensors import SensorBuffers
from milemark.sim.random_numbers import mixed

HIDING_RADIUS = f32(1.2)  # metres: a smaller body hides nobody
_BYTE_SUM_MEAN, _BYTE_SUM_DEVIATION = f32(510.0), f32(147.8)  # of four random bytes


@device_function
def bodies_seen(pool: Pool, actor_spec: ActorSpec, w: int, index: int) -> tuple[Array, int]:
    """Return world `w`'s bodies as its actor `pool.actors[index]` perceives them, and its slot."""
    if len(pool.perceived) and actor_spec.role == DRIVEN:
        return pool.perceived[index], nonnegative(actor_spec.slot)
    return pool.bodies[w], nonnegative(actor_spec.slot)


@device_function
def _normal(key: int) -> float:
    """Return a number that is close to standard normal, and depends on the key alone."""
    word = mixed(key)
    total = (word & 255) + ((word >> 8) & 255) + ((word >> 16) & 255) + (word >> 24)
    return (f32(total) - _BYTE_SUM_MEAN) / _BYTE_SUM_DEVIATION


@device_function
def _is_blocked(
    lane_ids: Vec, bodies: Array, slots: int, a: int, b: int, x: float, y: float
) -> bool:
    """Return whether a third body lies on the line from `a`'s centre to the point x, y of `b`."""
    half_x, half_y = HALF * (x - bodies[body.X, a]), HALF * (y - bodies[body.Y, a])
    for first in range(0, slots, width(lane_ids)):
        cos, sin = (
            load(lane_ids, bodies, (body.COS, first)),
            load(lane_ids, bodies, (body.SIN, first)),
        )
        long = load(lane_ids, bodies, (body.HALF_LENGTH, first))
        wide = load(lane_ids, bodies, (body.HALF_WIDTH, first))
        dx = (x - half_x) - load(lane_ids, bodies, (body.X, first))
        dy = (y - half_y) - load(lane_ids, bodies, (body.Y, first))
        mid_x, mid_y = turn_back(dx, dy, cos, sin)
        span_x, span_y = turn_back(half_x, half_y, cos, sin)
        crosses = (abs(mid_x) < long + abs(span_x)) & (abs(mid_y) < wide + abs(span_y))
        breadth = long * abs(span_y) + wide * abs(span_x)
        crosses = crosses & (abs(mid_x * span_y - mid_y * span_x) < breadth)
        rise = abs(load(lane_ids, bodies, (body.BOTTOM, first)) - bodies[body.BOTTOM, b])
        hides = (load(lane_ids, bodies, (body.RADIUS, first)) > HIDING_RADIUS) & (
            rise <= SAME_LEVEL
        )
        if count_of(crosses & hides & (lane_ids + first != a) & (lane_ids + first != b)):
            return True
    return False


@device_function
def _is_hidden(lane_ids: Vec, bodies: Array, slots: int, a: int, b: int) -> bool:
    """Return whether none of the corners of body `b` can be seen from the centre of `a`."""
    for corner in range(4):
        along = bodies[body.HALF_LENGTH, b] * (ONE if corner & 1 else -ONE)
        left = bodies[body.HALF_WIDTH, b] * (ONE if corner & 2 else -ONE)
        dx, dy = turn_back(along, left, bodies[body.COS, b], -bodies[body.SIN, b])
        if not _is_blocked(
            lane_ids, bodies, slots, a, b, bodies[body.X, b] + dx, bodies[body.Y, b] + dy
        ):
            return False
    return True


@device_function
def perceive_bodies(
    lane_ids: Vec,
    world: World,
    spec: Spec,
    sensors: SensorBuffers,
    bodies: Array,
    a: int,
    seen: Array,
) -> None:
    """Write a world's `bodies` into `seen`, as body `a` perceives them."""
    for field in range(body.BODY_FIELDS):
        for first in range(0, spec.slots, width(lane_ids)):
            store(seen, (field, first), load(lane_ids, bodies, (field, first)))
    moment = mixed(mixed(mixed(world.seed + spec.seed) + world.tick) + a)
    for slot in range(spec.slots):
        b = nonnegative(slot)
        if b == a or bodies[body.X, b] == ABSENT:
            continue
        if sensors.occlusion and _is_hidden(lane_ids, bodies, spec.slots, a, b):
            seen[body.X, b] = ABSENT
        elif sensors.noise > ZERO:
            key = moment + 3 * b
            seen[body.X, b] += sensors.noise * _normal(key)
            seen[body.Y, b] += sensors.noise * _normal(key + 1)
            faster = sensors.noise * _normal(key + 2)
            seen[body.VX, b] += faster * bodies[body.COS, b]
            seen[body.VY, b] += faster * bodies[body.SIN, b]
            seen[body.SPEED, b] = length(seen[body.VX, b], seen[body.VY, b])
