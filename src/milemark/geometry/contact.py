"""Collision and road-edge contact. The filter and the simulator share these tests."""

from milemark.arrays import Array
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
from milemark.geometry.jit import ZERO, f32, i32, shared
from milemark.geometry.simd import (
    Pack,
    count_of,
    least,
    least_of,
    load,
    most,
    most_of,
    pick,
    spread,
    truncate,
    width,
)

SAME_LEVEL = f32(2.0)  # metres between undersides; more is an overpass
NOTHING = -1
_LAST, _NO_LINE = i32(2**31 - 1), i32(NOTHING)


@shared
def boxes_overlap(ramp: Pack, bodies: Array, a: int, b: int, dx: Pack, dy: Pack) -> Pack:
    """Whether the bodies from `b` on, at dx and dy from `a`, overlap it: four separating axes."""
    cos_a, sin_a, long_a, wide_a = (
        bodies[COS, a],
        bodies[SIN, a],
        bodies[HALF_LENGTH, a],
        bodies[HALF_WIDTH, a],
    )
    cos_b, sin_b = load(ramp, bodies, (COS, b)), load(ramp, bodies, (SIN, b))
    long_b, wide_b = load(ramp, bodies, (HALF_LENGTH, b)), load(ramp, bodies, (HALF_WIDTH, b))
    cos, sin = abs(cos_a * cos_b + sin_a * sin_b), abs(cos_a * sin_b - sin_a * cos_b)
    return (
        (abs(dx * cos_a + dy * sin_a) < long_a + long_b * cos + wide_b * sin)
        & (abs(dy * cos_a - dx * sin_a) < wide_a + long_b * sin + wide_b * cos)
        & (abs(dx * cos_b + dy * sin_b) < long_b + long_a * cos + wide_a * sin)
        & (abs(dy * cos_b - dx * sin_b) < wide_b + long_a * sin + wide_a * cos)
        & (abs(bodies[BOTTOM, a] - load(ramp, bodies, (BOTTOM, b))) <= SAME_LEVEL)
    )


@shared
def body_hit(ramp: Pack, bodies: Array, a: int, first: int, count: int) -> int:
    """Which of `count` bodies from `first` on, in whole packs, first overlaps `a`; or NOTHING."""
    x, y, radius, hit = bodies[X, a], bodies[Y, a], bodies[RADIUS, a], spread(ramp, _LAST)
    for b in range(first, first + count, width(ramp)):
        dx, dy = load(ramp, bodies, (X, b)) - x, load(ramp, bodies, (Y, b)) - y
        reach = load(ramp, bodies, (RADIUS, b)) + radius
        near = (dx * dx + dy * dy < reach * reach) & (ramp + b != a)
        if count_of(near):
            hit = least(
                hit, pick(near & boxes_overlap(ramp, bodies, a, b, dx, dy), ramp + b - first, _LAST)
            )
    return NOTHING if least_of(hit) == _LAST else least_of(hit)


@shared
def box_touches(bodies: Array, a: int, segments: Segments) -> Pack:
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


@shared
def nearest_height(ramp: Pack, grids: Grid, s: int, segments: Segments) -> Pack:
    """Of the segments from `s` on, where each is nearest the point that it is seen from."""
    dx, dy, ux, uy, span = segments
    beyond = least(most(dx * ux + dy * uy, ZERO - span), span)
    return load(ramp, grids.heights, (MID_Z, s)) - load(ramp, grids.heights, (SLOPE, s)) * beyond


@shared
def edge_touched(ramp: Pack, bodies: Array, a: int, edges: Grid, grid: int) -> int:
    """The highest tag of a road edge that body `a` touches, or NOTHING."""
    x, y, touched = bodies[X, a], bodies[Y, a], spread(ramp, _NO_LINE)
    first_row, stop_row, first, stop = window(edges, grid, x, y, bodies[RADIUS, a])
    for row in range(first_row, stop_row):
        for s in row_segments(ramp, edges, grid, row, first, stop):
            segments = segments_from(ramp, edges, s, x, y)
            touching = box_touches(bodies, a, segments)
            if count_of(touching):
                rise = bodies[BOTTOM, a] - nearest_height(ramp, edges, s, segments)
                line = truncate(segment_field(ramp, edges, TAG, s))
                touched = most(touched, pick(touching & (abs(rise) <= SAME_LEVEL), line, _NO_LINE))
    return int(most_of(touched))
