"""What a row's rays can meet: the road edges and bodies in sight, listed once for all its rays.

Each member of a team lists its share of them, apart for each side of the agent. It casts the rays
at its lists whenever one is full, and at the end.
"""

from milemark.base.arrays import Array
from milemark.geometry import bodies as body
from milemark.geometry.contact import SAME_LEVEL
from milemark.geometry.grid import MID_Z, Grid, Segments, row_segments, segments_from, window
from milemark.jit.compiler import ONE, ZERO, device_function, f32, nonnegative
from milemark.jit.simd import Vec, count_of, load, store_where, where, width
from milemark.jit.teams import Team, share_of
from milemark.sim.frames import to_frame, turn_back
from milemark.sim.memory import tables
from milemark.sim.memory.tables import Spec
from milemark.sim.observe.rays import (
    LEFT,
    RIGHT,
    TINY,
    Counts,
    cast_at_boxes,
    cast_at_walls,
    clear_hits,
)
from milemark.sim.observe.sensors import RayScratch, Sensors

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
def _is_full(iota: Vec, lists: Array, counts: Counts) -> bool:
    return max(counts[RIGHT], counts[LEFT]) + width(iota) > lists.shape[2]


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
    iota: Vec,
    team: Team,
    grids: Grid,
    g: int,
    bodies: Array,
    a: int,
    sensors: Sensors,
    scratch: RayScratch,
) -> None:
    x, y, bottom = bodies[body.X, a], bodies[body.Y, a], bodies[body.BOTTOM, a]
    walls, counts = scratch.walls, (0, 0)
    first_row, stop_row, first_column, stop_column = window(grids, g, x, y, sensors.ray_range)
    for row in range(first_row, stop_row):
        for s in share_of(team, row_segments(iota, grids, g, row, first_column, stop_column)):
            segments = segments_from(iota, grids, s, x, y)
            dx, dy, ux, uy, half = segments
            rise = load(iota, grids.heights, (MID_Z, s)) - bottom
            visible = _in_sight(sensors.ray_range, dx, dy, half + SEAM, rise)
            aside = to_frame(bodies, a, dx, dy)[1]
            extent = abs(to_frame(bodies, a, ux, uy)[1]) * half
            counts = _add(walls, counts, _wall_fields(bodies, a, segments), visible, aside, extent)
            if _is_full(iota, walls, counts):
                cast_at_walls(iota, sensors, scratch, counts)
                counts = (0, 0)
    cast_at_walls(iota, sensors, scratch, counts)


@device_function
def _box_fields(iota: Vec, bodies: Array, a: int, b: int, dx: Vec, dy: Vec) -> tuple[Vec, ...]:
    cos, sin = load(iota, bodies, (body.COS, b)), load(iota, bodies, (body.SIN, b))
    centre = turn_back(dx, dy, cos, sin)
    heading = turn_back(bodies[body.COS, a], bodies[body.SIN, a], cos, sin)
    size = load(iota, bodies, (body.HALF_LENGTH, b)), load(iota, bodies, (body.HALF_WIDTH, b))
    vx = bodies[body.VX, a] - load(iota, bodies, (body.VX, b))
    vy = bodies[body.VY, a] - load(iota, bodies, (body.VY, b))
    return centre + heading + size + to_frame(bodies, a, vx, vy)


@device_function
def _cast_at_bodies(
    iota: Vec, team: Team, bodies: Array, a: int, slots: int, sensors: Sensors, scratch: RayScratch
) -> None:
    boxes, counts = scratch.boxes, (0, 0)
    for b in share_of(team, range(0, slots, width(iota))):
        dx = load(iota, bodies, (body.X, b)) - bodies[body.X, a]
        dy = load(iota, bodies, (body.Y, b)) - bodies[body.Y, a]
        rise = load(iota, bodies, (body.BOTTOM, b)) - bodies[body.BOTTOM, a]
        radius = load(iota, bodies, (body.RADIUS, b))
        visible = _in_sight(sensors.ray_range, dx, dy, radius, rise) & (iota + b != a)
        if not count_of(visible):
            continue
        fields = _box_fields(iota, bodies, a, b, dx, dy)
        counts = _add(boxes, counts, fields, visible, to_frame(bodies, a, dx, dy)[1], radius)
        if _is_full(iota, boxes, counts):
            cast_at_boxes(iota, sensors, scratch, counts)
            counts = (0, 0)
    cast_at_boxes(iota, sensors, scratch, counts)


@device_function
def cast_rays(
    iota: Vec,
    team: Team,
    grids: Grid,
    spec: Spec,
    bodies: Array,
    a: int,
    sensors: Sensors,
    scratch: RayScratch,
) -> None:
    """Write into `scratch.hits` what body `a`'s rays meet among this member's share."""
    for ray in range(0, sensors.rays, width(iota)):
        clear_hits(iota, scratch.hits, ray)
    edges = nonnegative(spec.first_grid + tables.WALLS)
    _cast_at_edges(iota, team, grids, edges, bodies, a, sensors, scratch)
    _cast_at_bodies(iota, team, bodies, a, spec.slots, sensors, scratch)
