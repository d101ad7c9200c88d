"""The ray observation. Rays start at the box's centre, in the agent's frame.

They are cast at the lists that are made below, one for each side of the agent. A
function that is given a `ray` takes one vector of rays, from that one on.
"""

from milemark.base.arrays import Array
from milemark.geometry import bodies as body
from milemark.geometry.contact import SAME_LEVEL
from milemark.geometry.grid import MID_Z, Grid, Segments, row_segments, segments_from, window
from milemark.jit.compiler import ONE, ZERO, device_function, f32, nonnegative
from milemark.jit.simd import (
    Vec,
    broadcast,
    count_of,
    load,
    maximum,
    minimum,
    store,
    store_where,
    where,
    width,
)
from milemark.jit.teams import Team, greatest, least, share_of
from milemark.sim.frames import FAR, clip, to_frame, turn_back
from milemark.sim.memory import tables
from milemark.sim.memory.tables import Spec
from milemark.sim.observation import RAY_GAP, Observation
from milemark.sim.observe.sensors import RayScratch, SensorBuffers

TO_EDGE, TO_AGENT, CLOSING = range(3)  # rows of RayScratch.hits
RIGHT, LEFT = range(2)
# A wall is a road edge's segment d + k u, with k from -h to h. A ray r meets its line at the
# distance (d x u) / (r x u), where k = (d x r) / (r x u). So that no ray needs a division, the
# wall is listed as its middle d / (h (d x u)) and its way u / (d x u).
MIDDLE_X, MIDDLE_Y, WAY_X, WAY_Y = range(4)
# A box is listed with its centre and the agent's heading in its own frame, its half sizes, and the
# agent's velocity relative to it in the agent's frame.
CENTRE_X, CENTRE_Y, COS, SIN, HALF_LENGTH, HALF_WIDTH, CLOSING_X, CLOSING_Y = range(8)
GAP_SCALE = f32(RAY_GAP)
TINY = f32(1e-6)

Counts = tuple[int, int]  # of the lists on the right and on the left


@device_function
def _directions(lane_ids: Vec, sensors: SensorBuffers, ray: int) -> tuple[Vec, Vec]:
    return load(lane_ids, sensors.ray_direction, (0, ray)), load(
        lane_ids, sensors.ray_direction, (1, ray)
    )


@device_function
def _sides_of(lane_ids: Vec, sensors: SensorBuffers, ray: int) -> range:
    """Return the sides to which some rays point. The first half of all points to the right."""
    half = sensors.rays >> 1
    return range(RIGHT if ray < half else LEFT, LEFT + 1 if ray + width(lane_ids) > half else LEFT)


@device_function
def clear_hits(lane_ids: Vec, hits: Array, ray: int) -> None:
    store(hits, (TO_EDGE, ray), broadcast(lane_ids, ONE / FAR))
    store(hits, (TO_AGENT, ray), broadcast(lane_ids, FAR))
    store(hits, (CLOSING, ray), broadcast(lane_ids, ZERO))


@device_function
def _meet_walls(
    lane_ids: Vec, sensors: SensorBuffers, scratch: RayScratch, counts: Counts, ray: int
) -> None:
    """Raise the rays' hits on edges, which are one over the distance, by the listed walls."""
    rx, ry = _directions(lane_ids, sensors, ray)
    nearest = load(lane_ids, scratch.hits, (TO_EDGE, ray))
    for side in _sides_of(lane_ids, sensors, ray):
        walls = scratch.walls[side]
        for number in range(counts[LEFT] if side == LEFT else counts[RIGHT]):
            k = nonnegative(number)
            inverse = rx * walls[WAY_Y, k] - ry * walls[WAY_X, k]
            is_met = abs(walls[MIDDLE_X, k] * ry - walls[MIDDLE_Y, k] * rx) < inverse
            nearest = maximum(nearest, where(is_met, inverse, ZERO))
    store(scratch.hits, (TO_EDGE, ray), nearest)


@device_function
def _slab(centre: float, direction: Vec, half: float) -> tuple[Vec, Vec]:
    """Return where rays from 0 enter and leave the band `centre` +- `half` on one axis."""
    inverse = ONE / where(abs(direction) > TINY, direction, TINY)
    return centre * inverse - half * abs(inverse), centre * inverse + half * abs(inverse)


@device_function
def _meet_boxes(
    lane_ids: Vec, sensors: SensorBuffers, scratch: RayScratch, counts: Counts, ray: int
) -> None:
    """Shorten the rays' hits on agents by the listed boxes, and note the closing speeds."""
    rx, ry = _directions(lane_ids, sensors, ray)
    nearest = load(lane_ids, scratch.hits, (TO_AGENT, ray))
    closing = load(lane_ids, scratch.hits, (CLOSING, ray))
    for side in _sides_of(lane_ids, sensors, ray):
        boxes = scratch.boxes[side]
        for number in range(counts[LEFT] if side == LEFT else counts[RIGHT]):
            k = nonnegative(number)
            cos, sin = boxes[COS, k], boxes[SIN, k]
            enter_x, leave_x = _slab(boxes[CENTRE_X, k], rx * cos - ry * sin, boxes[HALF_LENGTH, k])
            enter_y, leave_y = _slab(boxes[CENTRE_Y, k], rx * sin + ry * cos, boxes[HALF_WIDTH, k])
            enter = maximum(maximum(enter_x, enter_y), ZERO)
            distance = where(enter <= minimum(leave_x, leave_y), enter, FAR)
            speed = boxes[CLOSING_X, k] * rx + boxes[CLOSING_Y, k] * ry
            closing = where(distance < nearest, speed, closing)
            nearest = minimum(distance, nearest)
    store(scratch.hits, (TO_AGENT, ray), nearest)
    store(scratch.hits, (CLOSING, ray), closing)


@device_function
def cast_at_walls(
    lane_ids: Vec, sensors: SensorBuffers, scratch: RayScratch, counts: Counts
) -> None:
    for ray in range(0, sensors.rays, width(lane_ids)):
        _meet_walls(lane_ids, sensors, scratch, counts, nonnegative(ray))


@device_function
def cast_at_boxes(
    lane_ids: Vec, sensors: SensorBuffers, scratch: RayScratch, counts: Counts
) -> None:
    for ray in range(0, sensors.rays, width(lane_ids)):
        _meet_boxes(lane_ids, sensors, scratch, counts, nonnegative(ray))


@device_function
def _nearness(distance: Vec, own: Vec, ray_range: float) -> Vec:
    gap = maximum(distance - own, ZERO)
    return where(distance <= ray_range, ONE / (gap + GAP_SCALE), ZERO)


@device_function
def _pool_hits(lane_ids: Vec, team: Team, hits: Array, ray: int) -> tuple[Vec, Vec, Vec]:
    """Return the nearest of all members' hits: metres to an edge and an agent, and its speed."""
    own = load(lane_ids, hits, (TO_AGENT, ray))
    nearest = least(team, own)
    closing = greatest(team, where(own == nearest, load(lane_ids, hits, (CLOSING, ray)), -FAR))
    return ONE / greatest(team, load(lane_ids, hits, (TO_EDGE, ray))), nearest, closing


@device_function
def _scale_hits(
    lane_ids: Vec, team: Team, bodies: Array, a: int, sensors: SensorBuffers, hits: Array, ray: int
) -> None:
    """Turn the rays' hits into what body `a` observes."""
    rx, ry = _directions(lane_ids, sensors, ray)
    own = minimum(
        bodies[body.HALF_LENGTH, a] / maximum(abs(rx), TINY),
        bodies[body.HALF_WIDTH, a] / maximum(abs(ry), TINY),
    )
    to_edge, to_agent, closing = _pool_hits(lane_ids, team, hits, ray)
    edge = _nearness(to_edge, own, sensors.ray_range)
    agent = _nearness(to_agent, own, sensors.ray_range)
    store(hits, (TO_EDGE, ray), edge * GAP_SCALE)
    store(hits, (TO_AGENT, ray), agent * GAP_SCALE)
    store(hits, (CLOSING, ray), clip(closing * agent) + ZERO)  # never -0


@device_function
def write_rays(
    lane_ids: Vec,
    team: Team,
    bodies: Array,
    a: int,
    sensors: SensorBuffers,
    hits: Array,
    obs: Observation[Array],
    n: int,
) -> None:
    """Write row `n`, whose body is `a`, once each member has cast the rays at its targets."""
    for ray in range(0, sensors.rays, width(lane_ids)):
        _scale_hits(lane_ids, team, bodies, a, sensors, hits, nonnegative(ray))
    for number in share_of(team, range(sensors.rays)):
        ray = nonnegative(number)
        for column in range(3):
            obs.rays[n, ray, column] = hits[column, ray]
        for target in range(2):
            obs.ray_mask[n, ray, target] = hits[target, ray] > ZERO


# What a row's rays can meet: the road edges and bodies in sight, listed once for all its rays. Each
# member of a team lists its share of them, apart for each side of the agent. It casts the rays at
# its lists whenever one is full, and at the end.

MAX_GRADE = f32(0.15)  # a road may climb this much per metre and still be the agent's own level
SEAM = f32(1e-3)  # metres added to a segment's ends, so that no ray slips between two
SIDE_MARGIN = f32(0.01)  # metres, for the seam and for rounding


@device_function
def _in_sight(ray_range: float, dx: Vec, dy: Vec, extent: Vec, rise: Vec) -> Vec:
    squared, reach = dx * dx + dy * dy, extent + ray_range
    climb = (abs(rise) - SAME_LEVEL) * (ONE / MAX_GRADE)  # metres that the road needs for the rest
    return (squared <= reach * reach) & (climb * abs(climb) <= squared)


@device_function
def _add(
    lists: Array, counts: Counts, fields: tuple[Vec, ...], visible: Vec, aside: Vec, extent: Vec
) -> Counts:
    """List some targets on each side that they reach, from `aside` metres to the agent's left."""
    on_right = visible & (aside < extent + SIDE_MARGIN)
    on_left = visible & (ZERO - aside < extent + SIDE_MARGIN)
    for field in range(len(fields)):
        store_where(lists, (RIGHT, field, nonnegative(counts[RIGHT])), fields[field], on_right)
        store_where(lists, (LEFT, field, nonnegative(counts[LEFT])), fields[field], on_left)
    return counts[RIGHT] + count_of(on_right), counts[LEFT] + count_of(on_left)


@device_function
def _is_full(lane_ids: Vec, lists: Array, counts: Counts) -> bool:
    return max(counts[RIGHT], counts[LEFT]) + width(lane_ids) > lists.shape[2]


@device_function
def _wall_fields(bodies: Array, a: int, segments: Segments) -> tuple[Vec, Vec, Vec, Vec]:
    dx, dy, ux, uy, half = segments
    area = dx * uy - dy * ux
    scale = ONE / where(abs(area) > TINY, area, TINY)
    shrunk = scale / (half + SEAM)
    middle = to_frame(bodies, a, dx * shrunk, dy * shrunk)
    return middle + to_frame(bodies, a, ux * scale, uy * scale)


@device_function
def _cast_at_edges(
    lane_ids: Vec,
    team: Team,
    grids: Grid,
    g: int,
    bodies: Array,
    a: int,
    sensors: SensorBuffers,
    scratch: RayScratch,
) -> None:
    x, y, bottom = bodies[body.X, a], bodies[body.Y, a], bodies[body.BOTTOM, a]
    walls, counts = scratch.walls, (0, 0)
    first_row, stop_row, first_column, stop_column = window(grids, g, x, y, sensors.ray_range)
    for row in range(first_row, stop_row):
        for s in share_of(team, row_segments(lane_ids, grids, g, row, first_column, stop_column)):
            segments = segments_from(lane_ids, grids, s, x, y)
            dx, dy, ux, uy, half = segments
            rise = load(lane_ids, grids.heights, (MID_Z, s)) - bottom
            visible = _in_sight(sensors.ray_range, dx, dy, half + SEAM, rise)
            aside = to_frame(bodies, a, dx, dy)[1]
            extent = abs(to_frame(bodies, a, ux, uy)[1]) * half
            counts = _add(walls, counts, _wall_fields(bodies, a, segments), visible, aside, extent)
            if _is_full(lane_ids, walls, counts):
                cast_at_walls(lane_ids, sensors, scratch, counts)
                counts = (0, 0)
    cast_at_walls(lane_ids, sensors, scratch, counts)


@device_function
def _box_fields(lane_ids: Vec, bodies: Array, a: int, b: int, dx: Vec, dy: Vec) -> tuple[Vec, ...]:
    cos, sin = load(lane_ids, bodies, (body.COS, b)), load(lane_ids, bodies, (body.SIN, b))
    centre = turn_back(dx, dy, cos, sin)
    heading = turn_back(bodies[body.COS, a], bodies[body.SIN, a], cos, sin)
    size = (
        load(lane_ids, bodies, (body.HALF_LENGTH, b)),
        load(lane_ids, bodies, (body.HALF_WIDTH, b)),
    )
    vx = bodies[body.VX, a] - load(lane_ids, bodies, (body.VX, b))
    vy = bodies[body.VY, a] - load(lane_ids, bodies, (body.VY, b))
    return centre + heading + size + to_frame(bodies, a, vx, vy)


@device_function
def _cast_at_bodies(
    lane_ids: Vec,
    team: Team,
    bodies: Array,
    a: int,
    slots: int,
    sensors: SensorBuffers,
    scratch: RayScratch,
) -> None:
    boxes, counts = scratch.boxes, (0, 0)
    for b in share_of(team, range(0, slots, width(lane_ids))):
        dx = load(lane_ids, bodies, (body.X, b)) - bodies[body.X, a]
        dy = load(lane_ids, bodies, (body.Y, b)) - bodies[body.Y, a]
        rise = load(lane_ids, bodies, (body.BOTTOM, b)) - bodies[body.BOTTOM, a]
        radius = load(lane_ids, bodies, (body.RADIUS, b))
        visible = _in_sight(sensors.ray_range, dx, dy, radius, rise) & (lane_ids + b != a)
        if not count_of(visible):
            continue
        fields = _box_fields(lane_ids, bodies, a, b, dx, dy)
        counts = _add(boxes, counts, fields, visible, to_frame(bodies, a, dx, dy)[1], radius)
        if _is_full(lane_ids, boxes, counts):
            cast_at_boxes(lane_ids, sensors, scratch, counts)
            counts = (0, 0)
    cast_at_boxes(lane_ids, sensors, scratch, counts)


@device_function
def cast_rays(
    lane_ids: Vec,
    team: Team,
    grids: Grid,
    spec: Spec,
    bodies: Array,
    a: int,
    sensors: SensorBuffers,
    scratch: RayScratch,
) -> None:
    """Write into `scratch.hits` what body `a`'s rays meet among this member's share."""
    for ray in range(0, sensors.rays, width(lane_ids)):
        clear_hits(lane_ids, scratch.hits, ray)
    edges = nonnegative(spec.first_grid + tables.WALLS)
    _cast_at_edges(lane_ids, team, grids, edges, bodies, a, sensors, scratch)
    _cast_at_bodies(lane_ids, team, bodies, a, spec.slots, sensors, scratch)
