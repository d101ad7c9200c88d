"""Collision and road-edge contact. The filter and the simulator share these tests.

A contact is found at the end of a tick, or on the way there. On the way, each box slides in a
straight line with its final heading, and must be in deeper than turning has shifted its corners,
so that no contact is made up.
"""

from milemark.base.arrays import Array
from milemark.geometry import bodies as body
from milemark.geometry.bodies import BOTTOM, COS, HALF_LENGTH, HALF_WIDTH, SIN, X, Y
from milemark.geometry.grid import (
    MID_Z,
    SLOPE,
    TAG,
    Grid,
    Segments,
    row_segments,
    segment_field,
    segments_from,
    window,
)
from milemark.jit.compiler import HALF, ZERO, device_function, f32, i32
from milemark.jit.simd import (
    Vec,
    broadcast,
    count_of,
    load,
    max_of,
    maximum,
    min_of,
    minimum,
    sqrt,
    truncate,
    where,
    width,
)

SAME_LEVEL = f32(2.0)  # metres between undersides; more is an overpass
NOTHING = -1
_LAST, _NO_LINE = i32(2**31 - 1), i32(NOTHING)

Box = tuple[Vec, Vec, Vec, Vec]  # the heading's cosine and sine, half the length, half the width


@device_function
def box_of(lane_ids: Vec, bodies: Array, b: int) -> Box:
    return (
        load(lane_ids, bodies, (COS, b)),
        load(lane_ids, bodies, (SIN, b)),
        load(lane_ids, bodies, (HALF_LENGTH, b)),
        load(lane_ids, bodies, (HALF_WIDTH, b)),
    )


@device_function
def _half_extent(box: Box, x: Vec, y: Vec) -> Vec:
    """Return how far a box reaches from its centre along the axis x, y."""
    cos, sin, long, wide = box
    return long * abs(cos * x + sin * y) + wide * abs(cos * y - sin * x)


@device_function
def _gap(a: Box, b: Box, dx: Vec, dy: Vec, slide_x: Vec, slide_y: Vec) -> Vec:
    """Return the widest gap along the boxes' axes, while `b` slides to either side of dx, dy."""
    cos_a, sin_a, long_a, wide_a = a
    cos_b, sin_b, long_b, wide_b = b
    cos = abs(cos_a * cos_b + sin_a * sin_b)
    sin = abs(cos_a * sin_b - sin_a * cos_b)
    along_a = abs(dx * cos_a + dy * sin_a) - abs(slide_x * cos_a + slide_y * sin_a)
    across_a = abs(dy * cos_a - dx * sin_a) - abs(slide_y * cos_a - slide_x * sin_a)
    along_b = abs(dx * cos_b + dy * sin_b) - abs(slide_x * cos_b + slide_y * sin_b)
    across_b = abs(dy * cos_b - dx * sin_b) - abs(slide_y * cos_b - slide_x * sin_b)
    gap = along_a - (long_a + long_b * cos + wide_b * sin)
    gap = maximum(gap, across_a - (wide_a + long_b * sin + wide_b * cos))
    gap = maximum(gap, along_b - (long_b + long_a * cos + wide_a * sin))
    return maximum(gap, across_b - (wide_b + long_a * sin + wide_a * cos))


@device_function
def gap_between(a: Box, b: Box, dx: Vec, dy: Vec) -> Vec:
    """Return the widest gap along the axes of `a` and of `b`, which is at dx, dy from it."""
    return _gap(a, b, dx, dy, ZERO, ZERO)


@device_function
def _touch(a: Box, b: Box, dx: Vec, dy: Vec, move_x: Vec, move_y: Vec, swing: Vec) -> Vec:
    """Return whether `b`, now at dx, dy from `a`, touches it or did in its move relative to it."""
    slide_x, slide_y = move_x * HALF, move_y * HALF
    mid_x, mid_y = dx - slide_x, dy - slide_y
    touched = _gap(a, b, mid_x, mid_y, slide_x, slide_y) < ZERO
    if not count_of(touched):
        return touched
    distance = sqrt(move_x * move_x + move_y * move_y)
    breadth = _half_extent(a, move_y, ZERO - move_x) + _half_extent(b, move_y, ZERO - move_x)
    in_the_path = abs(dx * move_y - dy * move_x) < breadth - swing * distance
    on_the_way = in_the_path & (_gap(a, b, mid_x, mid_y, slide_x, slide_y) + swing < ZERO)
    return on_the_way | (gap_between(a, b, dx, dy) < ZERO)


@device_function
def boxes_overlap(bodies: Array, a: int, b: int, dx: float, dy: float) -> bool:
    """Return whether body `b`, if it stood at dx, dy from `a`, would overlap it."""
    same_level = abs(bodies[BOTTOM, a] - bodies[BOTTOM, b]) <= SAME_LEVEL
    gap = gap_between(box_of(0, bodies, a), box_of(0, bodies, b), dx, dy)
    return bool(same_level and gap < ZERO)


@device_function
def box_gap(bodies: Array, a: int, b: int) -> float:
    """Return the widest gap between two bodies along their axes; negative if they overlap."""
    dx, dy = bodies[X, b] - bodies[X, a], bodies[Y, b] - bodies[Y, a]
    return gap_between(box_of(0, bodies, a), box_of(0, bodies, b), dx, dy)


@device_function
def bodies_touch(lane_ids: Vec, bodies: Array, a: int, b: int) -> Vec:
    """Return whether each of a vector of bodies, from slot `b`, has touched `a` in this tick."""
    touched = _touch(
        box_of(0, bodies, a),
        box_of(lane_ids, bodies, b),
        load(lane_ids, bodies, (X, b)) - bodies[X, a],
        load(lane_ids, bodies, (Y, b)) - bodies[Y, a],
        load(lane_ids, bodies, (body.MOVE_X, b)) - bodies[body.MOVE_X, a],
        load(lane_ids, bodies, (body.MOVE_Y, b)) - bodies[body.MOVE_Y, a],
        load(lane_ids, bodies, (body.SWING, b)) + bodies[body.SWING, a],
    )
    return touched & (abs(load(lane_ids, bodies, (BOTTOM, b)) - bodies[BOTTOM, a]) <= SAME_LEVEL)


@device_function
def body_hit(lane_ids: Vec, bodies: Array, a: int, count: int, ignored: int) -> int:
    """Return the first of `count` bodies, but for `ignored`, that has touched `a`; or NOTHING."""
    x, y, own_reach = bodies[X, a], bodies[Y, a], bodies[body.REACH, a]
    hit = broadcast(lane_ids, _LAST)
    for b in range(0, count, width(lane_ids)):
        dx = load(lane_ids, bodies, (X, b)) - x
        dy = load(lane_ids, bodies, (Y, b)) - y
        reach = load(lane_ids, bodies, (body.REACH, b)) + own_reach
        near = (dx * dx + dy * dy < reach * reach) & (lane_ids + b != a) & (lane_ids + b != ignored)
        if count_of(near):
            hit = minimum(
                hit, where(near & bodies_touch(lane_ids, bodies, a, b), lane_ids + b, _LAST)
            )
    return NOTHING if min_of(hit) == _LAST else min_of(hit)


@device_function
def nearest_height(lane_ids: Vec, grids: Grid, s: int, segments: Segments) -> Vec:
    """Return the height of each of a vector of segments, where it is nearest the viewer."""
    dx, dy, ux, uy, span = segments
    beyond = minimum(maximum(dx * ux + dy * uy, ZERO - span), span)
    return (
        load(lane_ids, grids.heights, (MID_Z, s))
        - load(lane_ids, grids.heights, (SLOPE, s)) * beyond
    )


@device_function
def edge_touched(lane_ids: Vec, bodies: Array, a: int, edges: Grid, grid: int) -> int:
    """Return the highest tag of a road edge that body `a` has touched in this tick, or NOTHING."""
    x, y, box = bodies[X, a], bodies[Y, a], box_of(0, bodies, a)
    move_x, move_y = bodies[body.MOVE_X, a], bodies[body.MOVE_Y, a]
    reach = HALF * (bodies[body.RADIUS, a] + bodies[body.REACH, a])
    first_row, stop_row, first, stop = window(
        edges, grid, x - HALF * move_x, y - HALF * move_y, reach
    )
    touched = broadcast(lane_ids, _NO_LINE)
    for row in range(first_row, stop_row):
        for s in row_segments(lane_ids, edges, grid, row, first, stop):
            segments = segments_from(lane_ids, edges, s, x, y)
            dx, dy, ux, uy, span = segments
            # Nearly all fail this one of the tests, so it comes first.
            across = _half_extent(box, ZERO - uy, ux) + abs(move_y * ux - move_x * uy)
            if not count_of(abs(dy * ux - dx * uy) < across):
                continue
            flat_box = (ux, uy, span, ZERO)
            touching = _touch(box, flat_box, dx, dy, -move_x, -move_y, bodies[body.SWING, a])
            if count_of(touching):
                rise = bodies[BOTTOM, a] - nearest_height(lane_ids, edges, s, segments)
                line = truncate(segment_field(lane_ids, edges, TAG, s))
                level = abs(rise) <= SAME_LEVEL
                touched = maximum(touched, where(touching & level, line, _NO_LINE))
    return int(max_of(touched))
