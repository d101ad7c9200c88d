"""Collision and road-edge contact. The filter and the simulator share these tests."""

from milemark.base.arrays import Array
from milemark.geometry.bodies import BOTTOM, COS, HALF_LENGTH, HALF_WIDTH, RADIUS, SIN, X, Y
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
from milemark.jit.compiler import ZERO, device_function, f32, i32
from milemark.jit.simd import (
    Vec,
    broadcast,
    count_of,
    load,
    max_of,
    maximum,
    min_of,
    minimum,
    truncate,
    where,
    width,
)

SAME_LEVEL = f32(2.0)  # metres between undersides; more is an overpass
NOTHING = -1
_LAST, _NO_LINE = i32(2**31 - 1), i32(NOTHING)


@device_function
def boxes_overlap(iota: Vec, bodies: Array, a: int, b: int, dx: Vec, dy: Vec) -> Vec:
    """Whether the bodies from `b` on, at dx and dy from `a`, overlap it: four separating axes."""
    cos_a, sin_a, long_a, wide_a = (
        bodies[COS, a],
        bodies[SIN, a],
        bodies[HALF_LENGTH, a],
        bodies[HALF_WIDTH, a],
    )
    cos_b, sin_b = load(iota, bodies, (COS, b)), load(iota, bodies, (SIN, b))
    long_b, wide_b = load(iota, bodies, (HALF_LENGTH, b)), load(iota, bodies, (HALF_WIDTH, b))
    cos, sin = abs(cos_a * cos_b + sin_a * sin_b), abs(cos_a * sin_b - sin_a * cos_b)
    return (
        (abs(dx * cos_a + dy * sin_a) < long_a + long_b * cos + wide_b * sin)
        & (abs(dy * cos_a - dx * sin_a) < wide_a + long_b * sin + wide_b * cos)
        & (abs(dx * cos_b + dy * sin_b) < long_b + long_a * cos + wide_a * sin)
        & (abs(dy * cos_b - dx * sin_b) < wide_b + long_a * sin + wide_a * cos)
        & (abs(bodies[BOTTOM, a] - load(iota, bodies, (BOTTOM, b))) <= SAME_LEVEL)
    )


@device_function
def body_hit(iota: Vec, bodies: Array, a: int, first: int, count: int) -> int:
    """Which of `count` bodies from `first` on, in whole vectors, first overlaps `a`; or NOTHING."""
    x, y, radius, hit = bodies[X, a], bodies[Y, a], bodies[RADIUS, a], broadcast(iota, _LAST)
    for b in range(first, first + count, width(iota)):
        dx, dy = load(iota, bodies, (X, b)) - x, load(iota, bodies, (Y, b)) - y
        reach = load(iota, bodies, (RADIUS, b)) + radius
        near = (dx * dx + dy * dy < reach * reach) & (iota + b != a)
        if count_of(near):
            hit = minimum(
                hit,
                where(near & boxes_overlap(iota, bodies, a, b, dx, dy), iota + b - first, _LAST),
            )
    return NOTHING if min_of(hit) == _LAST else min_of(hit)


@device_function
def box_touches(bodies: Array, a: int, segments: Segments) -> Vec:
    """Whether segments, as seen from body `a`, touch it in the plane: three separating axes."""
    dx, dy, ux, uy, span = segments
    cos_a, sin_a = bodies[COS, a], bodies[SIN, a]
    long, wide = bodies[HALF_LENGTH, a], bodies[HALF_WIDTH, a]
    cos, sin = abs(cos_a * ux + sin_a * uy), abs(cos_a * uy - sin_a * ux)
    return (
        (abs(dy * ux - dx * uy) <= long * sin + wide * cos)
        & (abs(dx * cos_a + dy * sin_a) <= long + span * cos)
        & (abs(dy * cos_a - dx * sin_a) <= wide + span * sin)
    )


@device_function
def nearest_height(iota: Vec, grids: Grid, s: int, segments: Segments) -> Vec:
    """Of the segments from `s` on, where each is nearest the point that it is seen from."""
    dx, dy, ux, uy, span = segments
    beyond = minimum(maximum(dx * ux + dy * uy, ZERO - span), span)
    return load(iota, grids.heights, (MID_Z, s)) - load(iota, grids.heights, (SLOPE, s)) * beyond


@device_function
def edge_touched(iota: Vec, bodies: Array, a: int, edges: Grid, grid: int) -> int:
    """The highest tag of a road edge that body `a` touches, or NOTHING."""
    x, y, touched = bodies[X, a], bodies[Y, a], broadcast(iota, _NO_LINE)
    first_row, stop_row, first, stop = window(edges, grid, x, y, bodies[RADIUS, a])
    for row in range(first_row, stop_row):
        for s in row_segments(iota, edges, grid, row, first, stop):
            segments = segments_from(iota, edges, s, x, y)
            touching = box_touches(bodies, a, segments)
            if count_of(touching):
                rise = bodies[BOTTOM, a] - nearest_height(iota, edges, s, segments)
                line = truncate(segment_field(iota, edges, TAG, s))
                touched = maximum(
                    touched, where(touching & (abs(rise) <= SAME_LEVEL), line, _NO_LINE)
                )
    return int(max_of(touched))
