"""Writing the ego's observation and one slot of each list. `observation.py` names the columns."""

import math

from milemark.base.arrays import Array
from milemark.geometry import bodies as body
from milemark.geometry import grid
from milemark.jit.compiler import ONE, TWO, ZERO, device_function, f32
from milemark.jit.simd import WIDTH, Vec, gather, maximum, minimum, store_rows, where, zero_rows
from milemark.scene import MapKind
from milemark.sim import tables
from milemark.sim.kernels.dynamics import acceleration_action, steer_action
from milemark.sim.kernels.frames import DT, clip, length, place_of, to_frame, to_goal, turn_back
from milemark.sim.tables import SEGMENT_LENGTH, Layout, Library, Seen, State, Traffic

PER_SPEED = f32(1 / 40)  # m/s
PER_HALF_LENGTH, PER_HALF_WIDTH = f32(2 / 25), f32(2 / 5)  # metres
PER_LOG_DISTANCE = f32(1 / 7)  # of log(1 + metres)
PER_SECOND = f32(1 / 20)
HALF_SEGMENT = f32(SEGMENT_LENGTH / 2)
ONE_MINUS_EPS = f32(1 - 2e-6)
EDGE = f32(-MapKind.ROAD_EDGE)  # as a tag

Pose = tuple[float, float, float, float]


@device_function
def pose_of(bodies: Array, a: int) -> Pose:
    return bodies[body.X, a], bodies[body.Y, a], bodies[body.COS, a], bodies[body.SIN, a]


@device_function
def time_left(layout: Layout, traffic: Traffic, w: int) -> float:
    return f32(layout.worlds[w, tables.LAST_TICK] - traffic.tick[w]) * DT


@device_function
def observe_ego(layout: Layout, traffic: Traffic, state: State, seen: Seen, n: int) -> None:
    (w, a), bodies, out = place_of(layout, n), traffic.bodies, seen.ego[n]
    speed, seconds = state.speed[n], time_left(layout, traffic, w)
    dx, dy = to_goal(state, bodies, n, a)
    ahead, left = to_frame(bodies, a, dx, dy)
    distance = max(length(dx, dy), f32(0.01))
    out[0] = clip(speed * PER_SPEED)
    out[1] = min(bodies[body.HALF_LENGTH, a] * PER_HALF_LENGTH, ONE)
    out[2] = min(bodies[body.HALF_WIDTH, a] * PER_HALF_WIDTH, ONE)
    out[3], out[4] = clip(ahead / distance), clip(left / distance)
    out[5] = min(f32(math.log(ONE + distance)) * PER_LOG_DISTANCE, ONE)
    out[6] = steer_action(ahead, left, bodies[body.HALF_LENGTH, a], speed)
    out[7] = min(seconds * PER_SECOND, ONE)
    out[8] = acceleration_action(TWO * (distance - speed * seconds) / (seconds * seconds))


@device_function
def filled_slots(
    iota: Vec, out: Array, mask: Array, n: int, found: int, first: int, stop: int
) -> range:
    """Set the mask of some slots and zero the empty ones, which come last. Returns the others."""
    stop = min(stop, mask.shape[1])
    filled, row = max(min(found, stop), first), mask[n]
    for slot in range(first, stop):
        row[slot] = slot < filled
    if filled < stop:
        zero_rows(iota, out, (n, filled, stop))
    return range(first, filled)


@device_function
def relative(me: Pose, other: Pose, reach: float) -> Pose:
    """`other` is within `reach`. SHY keeps rounding from taking a value past 1."""
    x, y = turn_back(
        other[0] - me[0],
        other[1] - me[1],
        me[2] * ONE_MINUS_EPS / reach,
        me[3] * ONE_MINUS_EPS / reach,
    )
    cos, sin = turn_back(other[2], other[3], me[2] * ONE_MINUS_EPS, me[3] * ONE_MINUS_EPS)
    return x, y, cos, sin


@device_function
def write_pose(out: Array, n: int, slot: int, me: Pose, other: Pose, reach: float) -> None:
    out[n, slot, 0], out[n, slot, 1], out[n, slot, 2], out[n, slot, 3] = relative(me, other, reach)


@device_function
def write_partner(
    out: Array, n: int, slot: int, me: Pose, bodies: Array, b: int, radius: float
) -> None:
    write_pose(out, n, slot, me, pose_of(bodies, b), radius)
    vx, vy = turn_back(bodies[body.VX, b], bodies[body.VY, b], me[2] * PER_SPEED, me[3] * PER_SPEED)
    out[n, slot, 4], out[n, slot, 5] = clip(vx), clip(vy)
    out[n, slot, 6] = minimum(bodies[body.HALF_LENGTH, b] * PER_HALF_LENGTH, ONE)
    out[n, slot, 7] = minimum(bodies[body.HALF_WIDTH, b] * PER_HALF_WIDTH, ONE)
    out[n, slot, 8] = bodies[body.IS_VEHICLE, b]


@device_function
def write_segments(
    out: Array, n: int, slot: int, me: Pose, blocks: Array, spots: Vec, radius: float
) -> None:
    middle = gather(blocks, grid.MID_X * WIDTH, spots), gather(blocks, grid.MID_Y * WIDTH, spots)
    way = gather(blocks, grid.DIR_X * WIDTH, spots), gather(blocks, grid.DIR_Y * WIDTH, spots)
    x, y, cos, sin = relative(me, middle + way, radius + HALF_SEGMENT)
    half, tag = (
        gather(blocks, grid.HALF_SPAN * WIDTH, spots),
        gather(blocks, grid.TAG * WIDTH, spots),
    )
    edge, lane = where(tag == EDGE, ONE, ZERO), where(tag >= ZERO, ONE, ZERO)
    limit = minimum(maximum(tag, ZERO) * PER_SPEED, ONE)
    store_rows(
        out, (n, slot), x, (y, cos, sin, half * (ONE_MINUS_EPS / HALF_SEGMENT), edge, lane, limit)
    )


@device_function
def write_light(
    out: Array,
    n: int,
    slot: int,
    me: Pose,
    library: Library,
    layout: Layout,
    w: int,
    tick: int,
    light: int,
    radius: float,
) -> None:
    table, i = library.lights, layout.worlds[w, tables.FIRST_LIGHT] + light
    pose = (
        table[tables.LIGHT_X, i],
        table[tables.LIGHT_Y, i],
        table[tables.LIGHT_COS, i],
        table[tables.LIGHT_SIN, i],
    )
    write_pose(out, n, slot, me, pose, radius)
    phase = library.phases[
        layout.worlds[w, tables.FIRST_PHASE] + tick * layout.worlds[w, tables.LIGHTS] + light
    ]
    for colour in range(3):
        out[n, slot, 4 + colour] = f32(phase == tables.RED + colour)
