"""A route as a table of evenly spaced points, and finding one's place along it."""

import math

import numpy as np

from milemark.base.arrays import Array
from milemark.geometry.contact import SAME_LEVEL
from milemark.geometry.grid import MID_Z, Grid, row_segments, segments_from, window
from milemark.jit.compiler import ONE, ZERO, compiled, device_function, f32, nonnegative

# The fields of a point. A route is a flat float32 array of points.
X, Y, Z, COS, SIN = range(5)
ARC = 5  # metres from the route's start
LIMIT = 6  # m/s; 0 where it is unknown
BEND_SPEED = 7  # m/s: leaves room to slow for the bends ahead, and to stop at a road edge across it
LEFT_ROOM, RIGHT_ROOM = 8, 9  # metres to a road edge, up to MAX_ROOM
LIGHT_ARC, LIGHT = 10, 11  # of the first light at or after this point, and its number
SIGN_ARC = 12  # likewise, of a stop sign
# How near, from 0 to 1, a lane is that crosses the route or joins it; and one that runs against it.
CROSSING, ONCOMING = 13, 14
LIMIT_AHEAD = 15  # m/s: the limit, or less to slow for a lower one; TOP_SPEED where there is none
LEFT_BORDER, RIGHT_BORDER = 16, 17  # metres to where an oncoming lane begins, or NO_LINE
# What the human did at this place, which the law goes by. No observation shows these.
HUMAN_SPEED = 18  # m/s: the highest
HUMAN_AT_SIGN = 19  # m/s: the lowest just before the sign of SIGN_ARC, if the log passes it
HUMAN_WRONG_WAY = 20  # 1 where the log is in an oncoming lane, or goes backwards
FIELDS = 21

SPACING = f32(2.0)  # metres
NO_LINE = f32(1e9)  # as an arc
MAX_ROOM = 5.0  # metres
CORNERING, SLOWING = 2.8, 1.6  # m/s2: sideways in a bend, and braking for one
TOP_SPEED = 40.0  # m/s
BEND_SIGHT = 60  # points
BLOCKED = 0.25  # metres of room or less, at which a road edge lies across the route
NARROW = 1.0  # metres of room or less, at which a car's side meets that edge
EDGE_GAP = 4.0  # metres before there at which a car's centre stops
LANE_REACH = 4.0  # metres at which another lane's nearness is 0
PARALLEL, AGAINST = 0.9, -0.5  # cosines between the route and another lane
HALF_LANE = 1.75  # metres
SHARED_LANE, FURTHEST_LANE = 2.0, 6.5  # metres: oncoming lanes between these have a border
IN_JUNCTION = 0.5  # the nearness of a crossing lane


@device_function
def _measure_room(edges: Grid, point: Array) -> None:
    x, y = point[X], point[Y]
    point[LEFT_ROOM] = point[RIGHT_ROOM] = MAX_ROOM
    first_row, stop_row, first_column, stop_column = window(edges, 0, x, y, f32(MAX_ROOM))
    for row in range(first_row, stop_row):
        for s in row_segments(0, edges, 0, row, first_column, stop_column):
            dx, dy, ux, uy, half = segments_from(0, edges, s, x, y)
            beyond = min(max(dx * ux + dy * uy, -half), half)
            dx, dy = dx - beyond * ux, dy - beyond * uy
            ahead = dx * point[COS] + dy * point[SIN]
            left = dy * point[COS] - dx * point[SIN]
            if abs(ahead) <= SPACING and abs(edges.heights[MID_Z, s] - point[Z]) <= SAME_LEVEL:
                side = LEFT_ROOM if left > 0 else RIGHT_ROOM
                point[side] = min(point[side], abs(left))


@device_function
def _measure_conflicts(lanes: Grid, point: Array) -> None:
    x, y = point[X], point[Y]
    first_row, stop_row, first_column, stop_column = window(lanes, 0, x, y, f32(LANE_REACH))
    for row in range(first_row, stop_row):
        for s in row_segments(0, lanes, 0, row, first_column, stop_column):
            dx, dy, ux, uy, _ = segments_from(0, lanes, s, x, y)
            alignment = ux * point[COS] + uy * point[SIN]
            if alignment < PARALLEL and abs(lanes.heights[MID_Z, s] - point[Z]) <= SAME_LEVEL:
                field = ONCOMING if alignment < AGAINST else CROSSING
                point[field] = max(point[field], 1 - math.hypot(dx, dy) / LANE_REACH)


@device_function
def _measure_borders(lanes: Grid, point: Array) -> None:
    """Find where an oncoming lane begins on each side. Inside a junction none does."""
    x, y = point[X], point[Y]
    point[LEFT_BORDER] = point[RIGHT_BORDER] = NO_LINE
    if point[CROSSING] > IN_JUNCTION:
        return
    first_row, stop_row, first_column, stop_column = window(lanes, 0, x, y, f32(FURTHEST_LANE))
    for row in range(first_row, stop_row):
        for s in row_segments(0, lanes, 0, row, first_column, stop_column):
            dx, dy, ux, uy, _ = segments_from(0, lanes, s, x, y)
            left = dy * point[COS] - dx * point[SIN]
            if (
                ux * point[COS] + uy * point[SIN] < -PARALLEL
                and abs(dx * point[COS] + dy * point[SIN]) <= SPACING / 2
                and SHARED_LANE < abs(left) < FURTHEST_LANE
                and abs(lanes.heights[MID_Z, s] - point[Z]) <= SAME_LEVEL
            ):
                side = LEFT_BORDER if left > 0 else RIGHT_BORDER
                point[side] = min(point[side], max(abs(left) - HALF_LANE, abs(left) / 2))


@device_function
def _resample(path: Array) -> Array:
    arc = np.zeros(len(path))
    for i in range(1, len(path)):
        arc[i] = arc[i - 1] + math.hypot(path[i, 0] - path[i - 1, 0], path[i, 1] - path[i - 1, 1])
    table = np.zeros((int(arc[-1] / SPACING) + 1, FIELDS), np.float32)
    i = 0
    for k in range(len(table)):
        table[k, ARC] = k * SPACING
        while i < len(path) - 2 and arc[i + 1] < table[k, ARC]:
            i += 1
        share = (table[k, ARC] - arc[i]) / max(arc[i + 1] - arc[i], 1e-9)
        for axis in range(3):
            table[k, axis] = (1 - share) * path[i, axis] + share * path[i + 1, axis]
        table[k, LIMIT] = path[i, 3]
    return table


@compiled
def route_table(path: Array, edges: Grid, lanes: Grid) -> Array:
    """The points [n, FIELDS] along `path` [m, 4] of x, y, z and speed limit, without stop lines."""
    table = _resample(path)
    last = len(table) - 1
    for k in range(len(table)):
        dx = table[min(k + 1, last), X] - table[max(k - 1, 0), X]
        dy = table[min(k + 1, last), Y] - table[max(k - 1, 0), Y]
        heading = math.atan2(dy, dx)
        table[k, COS], table[k, SIN] = math.cos(heading), math.sin(heading)
        table[k, LIGHT_ARC] = table[k, SIGN_ARC] = NO_LINE
        _measure_room(edges, table[k])
        _measure_conflicts(lanes, table[k])
        _measure_borders(lanes, table[k])

    squared_limit = TOP_SPEED**2
    for k in range(last, -1, -1):
        here = table[k, LIMIT] if table[k, LIMIT] > 0 else TOP_SPEED
        squared_limit = min(squared_limit + 2 * SLOWING * SPACING, here**2)
        table[k, LIMIT_AHEAD] = math.sqrt(squared_limit)
    squared_speed = np.empty(len(table))
    for k in range(len(table)):
        after, before = table[min(k + 1, last)], table[max(k - 1, 0)]
        turn = math.hypot(after[COS] - before[COS], after[SIN] - before[SIN])
        squared_speed[k] = CORNERING * 2 * SPACING / max(turn, 1e-6)
    is_blocked = False  # a road edge lies across the route, here or at the end of a narrowing
    for k in range(last, -1, -1):
        room = min(table[k, LEFT_ROOM], table[k, RIGHT_ROOM])
        is_blocked = room <= (NARROW if is_blocked else BLOCKED)
        if is_blocked:
            squared_speed[k] = -2 * SLOWING * EDGE_GAP
    for k in range(len(table)):
        slowest = TOP_SPEED**2
        for ahead in range(min(BEND_SIGHT, len(table) - k)):
            slowest = min(slowest, squared_speed[k + ahead] + 2 * SLOWING * SPACING * ahead)
        table[k, BEND_SPEED] = math.sqrt(max(slowest, 0.0))
    return table


@device_function
def point_at(count: int, arc: float) -> int:
    """Where the nearest point to `arc` begins, in a flat route of `count` points."""
    return nonnegative(min(max(int(arc / SPACING + f32(0.5)), 0), count - 1) * FIELDS)


@device_function
def _squared_distance(route: Array, point: int, x: float, y: float) -> float:
    dx, dy = x - route[point + X], y - route[point + Y]
    return dx * dx + dy * dy


@device_function
def locate(route: Array, arc: float, x: float, y: float) -> tuple[float, float]:
    """A position's arc and its offset to the left of a flat route, searching from `arc`."""
    point = point_at(len(route) // FIELDS, arc)
    nearest = _squared_distance(route, point, x, y)
    for step in (FIELDS, -FIELDS):
        while 0 <= point + step < len(route):
            squared = _squared_distance(route, nonnegative(point + step), x, y)
            if squared >= nearest:
                break
            point, nearest = nonnegative(point + step), squared
    dx, dy = x - route[point + X], y - route[point + Y]
    cos, sin = route[point + COS], route[point + SIN]
    return route[point + ARC] + dx * cos + dy * sin, dy * cos - dx * sin


@device_function
def position_at(route: Array, arc: float) -> tuple[float, float]:
    """The x and y at `arc` along a flat route, which goes on straight at both ends."""
    point = point_at(len(route) // FIELDS, arc)
    beyond = arc - route[point + ARC]
    x = route[point + X] + beyond * route[point + COS]
    return x, route[point + Y] + beyond * route[point + SIN]


@device_function
def pose_at(route: Array, arc: float) -> tuple[float, float, float, float]:
    """Return x, y, and the direction's cosine and sine, interpolated between the route's points."""
    before = min(max(int(arc / SPACING), 0), len(route) // FIELDS - 2)
    at = route[nonnegative(before * FIELDS) :]
    share = (arc - at[ARC]) / SPACING
    inside = min(max(share, ZERO), ONE)
    cos = at[COS] + (at[FIELDS + COS] - at[COS]) * inside
    sin = at[SIN] + (at[FIELDS + SIN] - at[SIN]) * inside
    norm = max(f32(math.sqrt(cos * cos + sin * sin)), f32(1e-6))
    x, y = at[X] + (at[FIELDS + X] - at[X]) * share, at[Y] + (at[FIELDS + Y] - at[Y]) * share
    return x, y, cos / norm, sin / norm


@compiled
def arcs_along(route: Array, xy: Array, valid: Array) -> Array:
    """The arc [T] of a log's positions [T, 2]. It holds still where they are not valid."""
    arcs = np.zeros(len(xy), np.float32)
    arc = ZERO
    for step in range(len(xy)):
        if valid[step]:
            arc, _ = locate(route, arc, xy[step, 0], xy[step, 1])
        arcs[step] = arc
    return arcs


def route_line(route: Array, metres: float) -> Array:
    """The x and y [n, 2] of the first so many metres of a flat route."""
    return route.reshape(-1, FIELDS)[: int(max(metres, 0) / SPACING) + 1, [X, Y]]
