"""The groups that list the nearest of something: partners, road segments and lights.

Each is chosen once for a row, into thread `t`'s scratch, and then written slot by slot. A search
starts at the reach that sufficed in the last step, and widens until it has enough.
"""

from milemark.base.arrays import Array
from milemark.geometry import bodies as body
from milemark.geometry import grid
from milemark.geometry.grid import FIELDS, Grid, row_segments, segments_from, window
from milemark.jit.compiler import HALF, ONE, TWO, ZERO, device_function, f32, nonnegative
from milemark.jit.simd import (
    WIDTH,
    Vec,
    gather,
    load,
    maximum,
    minimum,
    spot,
    store_rows,
    where,
    width,
    zero_rows,
)
from milemark.scene import MapKind
from milemark.sim.frames import Pose, clip, length, pose_of, to_frame, turn_back
from milemark.sim.memory import tables
from milemark.sim.memory.tables import SEGMENT_LENGTH, Actor, Bank, Spec, World
from milemark.sim.observe.ego import PER_HALF_LENGTH, PER_HALF_WIDTH, PER_SPEED
from milemark.sim.observe.nearest import (
    BEYOND,
    admit,
    distance_of,
    in_order,
    is_full,
    keep_nearest,
    key_of,
    take_nearest,
)
from milemark.sim.observe.sensors import Sensors
from milemark.sim.tasks import lights

PARTNERS, ROAD, LIGHTS = range(3)  # groups of Sensors.chosen and Sensors.found
MARGIN = f32(0.02)  # metres, for rounding
HALF_SEGMENT = f32(SEGMENT_LENGTH / 2)
ONE_MINUS_EPS = f32(1 - 2e-6)  # keeps rounding from taking a value past 1
EDGE = f32(-MapKind.ROAD_EDGE)  # as a tag


@device_function
def choose_partners(
    iota: Vec,
    spec: Spec,
    actor: Actor,
    bodies: Array,
    a: int,
    sensors: Sensors,
    t: int,
    wanted: int,
) -> None:
    """Choose the other bodies whose centres are nearest, in order."""
    lists, radius = sensors.lists, sensors.radius
    x, y = bodies[body.X, a], bodies[body.Y, a]
    reach = min(actor.partner_reach, radius)
    count, limit, searching = 0, BEYOND, True
    while searching:
        count, limit = 0, key_of(reach * reach, radius)
        for b in range(0, spec.slots, width(iota)):
            dx, dy = load(iota, bodies, (body.X, b)) - x, load(iota, bodies, (body.Y, b)) - y
            keys = key_of(dx * dx + dy * dy, radius)
            count = admit(lists, t, count, keys, iota + b, (keys <= limit) & (iota + b != a))
            if is_full(lists, count):
                count, limit = keep_nearest(iota, lists, t, count, wanted, limit)
        searching = count < wanted and reach < radius
        reach = radius
    if count > wanted + width(iota):  # a few too many are quicker to rank than to cut
        count, limit = keep_nearest(iota, lists, t, count, wanted, limit)
    in_order(iota, lists, t, count, sensors.chosen[t, PARTNERS])
    sensors.found[t, PARTNERS] = min(count, wanted)
    last = nonnegative(where(count >= wanted, sensors.chosen[t, PARTNERS, wanted - 1], a))
    furthest = length(bodies[body.X, last] - x, bodies[body.Y, last] - y)
    closing = (abs(actor.speed) + f32(10)) * sensors.step_seconds
    actor.partner_reach = where(count >= wanted, furthest + closing, radius)


@device_function
def _squared_distances(iota: Vec, grids: Grid, s: int, x: float, y: float) -> Vec:
    """Return the squared distances from x, y to a vector of segments, starting at `s`."""
    dx, dy, ux, uy, half = segments_from(iota, grids, s, x, y)
    beyond = maximum(abs(dx * ux + dy * uy) - half, ZERO)
    across = dy * ux - dx * uy
    return beyond * beyond + across * across


@device_function
def choose_road(
    iota: Vec, grids: Grid, spec: Spec, actor: Actor, sensors: Sensors, t: int, wanted: int
) -> None:
    """Choose the road segments whose closest points are nearest, in no order."""
    lists, radius, x, y = sensors.lists, sensors.radius, actor.x, actor.y
    g = nonnegative(spec.first_grid + tables.ROAD)
    reach = min(actor.road_reach, radius)
    count, limit, searching = 0, BEYOND, True
    while searching:
        count, limit = 0, key_of(reach * reach, radius)
        first_row, stop_row, first_column, stop_column = window(grids, g, x, y, reach)
        for row in range(first_row, stop_row):
            for s in row_segments(iota, grids, g, row, first_column, stop_column):
                keys = key_of(_squared_distances(iota, grids, s, x, y), radius)
                count = admit(lists, t, count, keys, iota + spot(iota, s, FIELDS), keys <= limit)
                if is_full(lists, count):
                    count, limit = keep_nearest(iota, lists, t, count, wanted, limit)
        searching = count < wanted and reach < radius
        reach = min(TWO * reach, radius)
    limit = take_nearest(iota, lists, t, count, wanted, limit, sensors.chosen[t, ROAD])
    next_move = (abs(actor.speed) + ONE) * sensors.step_seconds
    actor.road_reach = distance_of(limit, radius) + next_move + MARGIN
    sensors.found[t, ROAD] = min(count, wanted)


@device_function
def choose_lights(
    bank: Bank,
    world: World,
    spec: Spec,
    bodies: Array,
    a: int,
    sensors: Sensors,
    t: int,
    wanted: int,
) -> None:
    """Choose the nearest lights that are lit, ahead, and within 60 degrees of the agent's way."""
    radius = sensors.radius
    count, limit = 0, key_of(radius * radius, radius)
    for number in range(spec.lights):
        light = bank.lights[nonnegative(spec.first_light + number)]
        dx, dy = light.x - bodies[body.X, a], light.y - bodies[body.Y, a]
        if (
            to_frame(bodies, a, light.cos, light.sin)[0] > HALF
            and to_frame(bodies, a, dx, dy)[0] > ZERO
            and lights.phase_of(bank, world, spec, number) & lights.LOGGED != lights.DARK
        ):
            key = key_of(dx * dx + dy * dy, radius)
            count = admit(sensors.lists, t, count, key, number, key <= limit)
            if count > wanted:
                count, limit = keep_nearest(0, sensors.lists, t, count, wanted, limit)
    in_order(0, sensors.lists, t, count, sensors.chosen[t, LIGHTS])
    sensors.found[t, LIGHTS] = count


@device_function
def filled_slots(
    iota: Vec, out: Array, mask: Array, n: int, found: int, first: int, stop: int
) -> range:
    """Set the mask of some slots and zero the empty ones, which come last. Returns the others."""
    stop = min(stop, mask.shape[1])
    filled, row = max(min(found, stop), first), mask[n]
    for slot in range(first, filled):
        row[nonnegative(slot)] = True
    for slot in range(filled, stop):
        row[nonnegative(slot)] = False
    if filled < stop:
        zero_rows(iota, out, (n, filled, stop))
    return range(first, filled)


@device_function
def _relative(me: Pose, other: Pose, reach: float) -> Pose:
    """Return a pose within `reach` in the frame of `me`, with its position over `reach`."""
    cos, sin = me[2] * ONE_MINUS_EPS, me[3] * ONE_MINUS_EPS
    x, y = turn_back(other[0] - me[0], other[1] - me[1], cos / reach, sin / reach)
    facing, slant = turn_back(other[2], other[3], cos, sin)
    return x, y, facing, slant


@device_function
def write_partner(out: Array, me: Pose, bodies: Array, b: int, radius: float) -> None:
    out[0], out[1], out[2], out[3] = _relative(me, pose_of(bodies, b), radius)
    vx, vy = turn_back(bodies[body.VX, b], bodies[body.VY, b], me[2] * PER_SPEED, me[3] * PER_SPEED)
    out[4], out[5] = clip(vx), clip(vy)
    out[6] = minimum(bodies[body.HALF_LENGTH, b] * PER_HALF_LENGTH, ONE)
    out[7] = minimum(bodies[body.HALF_WIDTH, b] * PER_HALF_WIDTH, ONE)
    out[8] = bodies[body.IS_VEHICLE, b]


@device_function
def write_segments(
    out: Array, n: int, slot: int, me: Pose, blocks: Array, spots: Vec, radius: float
) -> None:
    """Write a vector of segments, or one, into the slots from `slot` on."""
    middle = gather(blocks, grid.MID_X * WIDTH, spots), gather(blocks, grid.MID_Y * WIDTH, spots)
    way = gather(blocks, grid.DIR_X * WIDTH, spots), gather(blocks, grid.DIR_Y * WIDTH, spots)
    x, y, cos, sin = _relative(me, middle + way, radius + HALF_SEGMENT)
    span = gather(blocks, grid.HALF_SPAN * WIDTH, spots) * (ONE_MINUS_EPS / HALF_SEGMENT)
    tag = gather(blocks, grid.TAG * WIDTH, spots)
    edge, lane = where(tag == EDGE, ONE, ZERO), where(tag >= ZERO, ONE, ZERO)
    limit = minimum(maximum(tag, ZERO) * PER_SPEED, ONE)
    store_rows(out, (n, slot), x, (y, cos, sin, span, edge, lane, limit))


@device_function
def write_light(
    out: Array, me: Pose, bank: Bank, world: World, spec: Spec, number: int, radius: float
) -> None:
    light = bank.lights[spec.first_light + number]
    out[0], out[1], out[2], out[3] = _relative(me, (light.x, light.y, light.cos, light.sin), radius)
    logged = lights.phase_of(bank, world, spec, number) & lights.LOGGED
    for colour in range(3):
        out[4 + colour] = f32(logged == lights.RED + colour)
