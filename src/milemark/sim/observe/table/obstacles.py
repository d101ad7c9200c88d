"""How far each offset's path is free of road edges and of boxes that stand still."""

from milemark.base.arrays import Array
from milemark.geometry.contact import SAME_LEVEL, Box, gap_between, nearest_height
from milemark.geometry.grid import Grid, row_segments, segments_from, window
from milemark.jit.compiler import HALF, ONE, ZERO, device_function, f32, nonnegative
from milemark.jit.simd import (
    Vec,
    bits_of,
    broadcast,
    load,
    lowest_bit,
    maximum,
    minimum,
    where,
    width,
)
from milemark.jit.teams import Team, greatest, least, share_of
from milemark.sim.frames import FAR, Pose, length, turn_back
from milemark.sim.observation import TABLE_OFFSETS
from milemark.sim.observe.table.paths import Start
from milemark.sim.observe.table.scratch import COS, METRES, SIN, TableScratch, X, Y, Z

WIDEST = f32(max(TABLE_OFFSETS) + 0.6)  # metres from the route to a path, unless it starts further
EDGE_MARGIN, BOX_MARGIN = f32(0.1), f32(0.25)  # metres that count as a contact
GIVE, LEAST_GAP = (
    f32(0.05),
    f32(0.12),
)  # metres: a gap under its margin may shrink by one, to the other
ROUNDING = f32(0.002)  # metres
EDGE_COMFORT, BOX_COMFORT = f32(0.55), f32(0.9)  # metres, under which a gap is a squeeze
SQUEEZE_METRES, SQUEEZE_SECONDS = f32(8.0), f32(2.5)  # ahead, within which a squeeze counts
OTHER_LEVEL = SAME_LEVEL + HALF


@device_function
def _pose_at(lane_ids: Vec, paths: Array, j: int) -> tuple[Vec, Vec, Vec, Vec]:
    return (
        load(lane_ids, paths, (j, X, 0)),
        load(lane_ids, paths, (j, Y, 0)),
        load(lane_ids, paths, (j, COS, 0)),
        load(lane_ids, paths, (j, SIN, 0)),
    )


@device_function
def reach_of(start: Start) -> float:
    """Return the metres from a station within which the actor's box lies, on any path."""
    return max(WIDEST, abs(start.offset)) + length(start.half_length, start.half_width)


@device_function
def _squeeze(gap: Vec, comfort: float, start: Start, metres: float) -> Vec:
    """Return from 0 to 1 how tight a gap is, so many metres on. Further on it counts for less."""
    share = metres / (SQUEEZE_METRES + SQUEEZE_SECONDS * start.speed)
    tightness = minimum(maximum(ONE - gap * (ONE / comfort), ZERO), ONE)
    return tightness * tightness * max(ONE - share * share, ZERO)


@device_function
def _gap_to_edges(
    lane_ids: Vec, grids: Grid, g: int, start: Start, scratch: TableScratch, j: int, long: float
) -> Vec:
    """Return the least gap to a road edge of a box of this half length, at a station."""
    x, y, cos, sin = _pose_at(lane_ids, scratch.paths, j)
    station = scratch.stations[X, j], scratch.stations[Y, j], scratch.stations[Z, j]
    nearest, reach = broadcast(lane_ids, FAR), reach_of(start) + EDGE_COMFORT
    first_row, stop_row, first, stop = window(grids, g, station[X], station[Y], reach)
    for row in range(first_row, stop_row):
        for s in row_segments(lane_ids, grids, g, row, first, stop):
            segments = segments_from(lane_ids, grids, s, station[X], station[Y])
            along, across = turn_back(segments[0], segments[1], segments[2], segments[3])
            beyond = maximum(abs(along) - segments[4], ZERO)
            rise = abs(nearest_height(lane_ids, grids, s, segments) - station[Z])
            near = bits_of(
                (beyond * beyond + across * across < reach * reach) & (rise <= SAME_LEVEL)
            )
            while near:
                one = nonnegative(s + lowest_bit(lane_ids, near))
                mid_x, mid_y, ux, uy, span = segments_from(0, grids, one, ZERO, ZERO)
                own = (cos, sin, long, start.half_width)
                gap = gap_between(own, (ux, uy, span, ZERO), mid_x - x, mid_y - y)
                nearest = minimum(nearest, gap)
                near &= near - 1
    return nearest


@device_function
def meet_edges(
    lane_ids: Vec, team: Team, grids: Grid, g: int, start: Start, count: int, scratch: TableScratch
) -> tuple[Vec, Vec]:
    """Return the metres to each path's last station before a road edge, and its squeeze."""
    stations = scratch.stations
    now = _gap_to_edges(lane_ids, grids, g, start, scratch, 0, start.half_length)
    margin = minimum(now - ROUNDING, EDGE_MARGIN)
    free, squeeze = broadcast(lane_ids, FAR), broadcast(lane_ids, ZERO)
    for number in share_of(team, range(1, count)):
        j, before = nonnegative(number), stations[METRES, nonnegative(number - 1)]
        long = max(start.half_length, HALF * (stations[METRES, j] - before))
        gap = _gap_to_edges(lane_ids, grids, g, start, scratch, j, long)
        free = minimum(free, where(gap < margin, before, FAR))
        squeeze = maximum(squeeze, _squeeze(gap, EDGE_COMFORT, start, before))
    return least(team, free), greatest(team, squeeze)


@device_function
def _stations_near(
    lane_ids: Vec, stations: Array, first: int, count: int, place: tuple[float, ...], reach: float
) -> int:
    """Return a bit for each of a vector of stations whose stretch lies within reach of a place."""
    x, y, bottom = place
    dx, dy = load(lane_ids, stations, (X, first)) - x, load(lane_ids, stations, (Y, first)) - y
    step = load(lane_ids, stations, (METRES, first + 1)) - load(lane_ids, stations, (METRES, first))
    within = step * HALF + reach
    is_level = abs(load(lane_ids, stations, (Z, first)) - bottom) <= OTHER_LEVEL
    return bits_of(
        (dx * dx + dy * dy < within * within) & is_level & (lane_ids + first < count - 1)
    )


@device_function
def meet_box(
    lane_ids: Vec,
    team: Team,
    start: Start,
    count: int,
    scratch: TableScratch,
    pose: Pose,
    size: tuple[float, float],
    bottom: float,
) -> tuple[Vec, Vec, Vec]:
    """Sweep the actor's box along each path, past a box with this pose and half size.

    Returns the metres until they touch, or FAR; those until they are apart again, or 0; and the
    squeeze of the paths that pass it.
    """
    stations, paths = scratch.stations, scratch.paths
    box: Box = (pose[2], pose[3], size[0], size[1])
    own = (start.cos, start.sin, start.half_length, start.half_width)
    now = gap_between(own, box, pose[0] - start.x, pose[1] - start.y)
    margin = min(max(now - GIVE, LEAST_GAP), now - ROUNDING, BOX_MARGIN)
    reach = reach_of(start) + length(size[0], size[1]) + BOX_COMFORT
    free, clear, squeeze = (
        broadcast(lane_ids, FAR),
        broadcast(lane_ids, ZERO),
        broadcast(lane_ids, ZERO),
    )
    for first in share_of(team, range(0, count - 1, width(lane_ids))):
        place = (pose[0], pose[1], bottom)
        near = _stations_near(lane_ids, stations, nonnegative(first), count, place, reach)
        while near:
            j = nonnegative(first + lowest_bit(lane_ids, near))
            near &= near - 1
            metres = stations[METRES, j]
            forth = HALF * (stations[METRES, j + 1] - metres)
            back = HALF * (metres - stations[METRES, nonnegative(max(j - 1, 0))])
            x, y, cos, sin = _pose_at(lane_ids, paths, j)
            shift, stretch = HALF * (forth - back), HALF * (forth + back)
            swept = (cos, sin, start.half_length + stretch, start.half_width)
            gap = gap_between(swept, box, pose[0] - x - cos * shift, pose[1] - y - sin * shift)
            rel_cos, rel_sin = turn_back(pose[2], pose[3], cos, sin)
            ahead, _ = turn_back(pose[0] - x, pose[1] - y, cos, sin)
            room = ahead - abs(rel_cos) * size[0] - abs(rel_sin) * size[1] - start.half_length
            room = minimum(maximum(room, -back), forth)
            free = minimum(free, where(gap < margin, room + metres, FAR))
            clear = where(gap < margin, metres + forth, clear)
            squeeze = maximum(squeeze, _squeeze(gap, BOX_COMFORT, start, metres))
    free = least(team, free)
    return free, greatest(team, clear), where(free < FAR, ZERO, greatest(team, squeeze))
