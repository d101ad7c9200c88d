"""Collision and road-edge contact. The filter and the simulator share these tests."""

from milemark.arrays import Array
from milemark.geometry.bodies import BOTTOM, COS, HALF_LENGTH, HALF_WIDTH, RADIUS, SIN, X, Y
from milemark.geometry.grid import Grid, row_segments, window
from milemark.geometry.jit import ZERO, f32, i32, shared
from milemark.geometry.segments import DIR_X, DIR_Y, HALF_SPAN, LINE, MID_X, MID_Y, MID_Z, SLOPE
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
_LAST = i32(2**31 - 1)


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
def box_touches(ramp: Pack, bodies: Array, a: int, segments: Array, s: int) -> Pack:
    """Whether the segments from `s` on touch `a` in the plane: three separating axes."""
    dx, dy = (
        load(ramp, segments, (MID_X, s)) - bodies[X, a],
        load(ramp, segments, (MID_Y, s)) - bodies[Y, a],
    )
    ux, uy = load(ramp, segments, (DIR_X, s)), load(ramp, segments, (DIR_Y, s))
    span = load(ramp, segments, (HALF_SPAN, s))
    cos_a, sin_a, long, wide = (
        bodies[COS, a],
        bodies[SIN, a],
        bodies[HALF_LENGTH, a],
        bodies[HALF_WIDTH, a],
    )
    cos, sin = abs(cos_a * ux + sin_a * uy), abs(cos_a * uy - sin_a * ux)
    return (
        (abs(dy * ux - dx * uy) <= long * sin + wide * cos)
        & (abs(dx * cos_a + dy * sin_a) <= long + span * cos)
        & (abs(dy * cos_a - dx * sin_a) <= wide + span * sin)
    )


@shared
def on_level(ramp: Pack, bodies: Array, a: int, segments: Array, s: int) -> Pack:
    """By each segment's height where it is nearest the box's centre."""
    dx, dy = (
        bodies[X, a] - load(ramp, segments, (MID_X, s)),
        bodies[Y, a] - load(ramp, segments, (MID_Y, s)),
    )
    span = load(ramp, segments, (HALF_SPAN, s))
    along = dx * load(ramp, segments, (DIR_X, s)) + dy * load(ramp, segments, (DIR_Y, s))
    rise = load(ramp, segments, (SLOPE, s)) * least(most(along, ZERO - span), span)
    return abs(bodies[BOTTOM, a] - load(ramp, segments, (MID_Z, s)) - rise) <= SAME_LEVEL


@shared
def edge_touched(ramp: Pack, bodies: Array, a: int, edges: Grid, grid: int) -> int:
    """The highest map index of a road edge that body `a` touches, or NOTHING."""
    touched, segments = spread(ramp, i32(NOTHING)), edges.segments
    first_row, stop_row, first, stop = window(
        edges, grid, bodies[X, a], bodies[Y, a], bodies[RADIUS, a]
    )
    for row in range(first_row, stop_row):
        begin, end = row_segments(edges, grid, row, first, stop)
        for s in range(begin, end, width(ramp)):
            touching = (ramp + s < end) & box_touches(ramp, bodies, a, segments, s)
            if count_of(touching):
                line = truncate(load(ramp, segments, (LINE, s)))
                touched = most(
                    touched,
                    pick(touching & on_level(ramp, bodies, a, segments, s), line, i32(NOTHING)),
                )
    return most_of(touched)
