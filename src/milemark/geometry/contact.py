"""Collision and road-edge contact. The filter and the simulator share these tests."""

from milemark.arrays import Array
from milemark.geometry.bodies import BOTTOM, COS, HALF_LENGTH, HALF_WIDTH, RADIUS, SIN, X, Y
from milemark.geometry.grid import Grid, row_segments, window
from milemark.geometry.jit import f32, shared
from milemark.geometry.segments import DIR_X, DIR_Y, HALF_SPAN, LINE, MID_X, MID_Y, MID_Z, SLOPE

SAME_LEVEL = f32(2.0)  # metres between undersides; more is an overpass
NOTHING = -1


@shared
def boxes_overlap(bodies: Array, a: int, b: int) -> bool:
    """Whether two bodies on one level overlap, by the four separating axes."""
    dx, dy = bodies[b, X] - bodies[a, X], bodies[b, Y] - bodies[a, Y]
    reach = bodies[a, RADIUS] + bodies[b, RADIUS]
    overlap = False
    if dx * dx + dy * dy < reach * reach:
        cos_a, sin_a, cos_b, sin_b = bodies[a, COS], bodies[a, SIN], bodies[b, COS], bodies[b, SIN]
        long_a, wide_a = bodies[a, HALF_LENGTH], bodies[a, HALF_WIDTH]
        long_b, wide_b = bodies[b, HALF_LENGTH], bodies[b, HALF_WIDTH]
        cos, sin = abs(cos_a * cos_b + sin_a * sin_b), abs(cos_a * sin_b - sin_a * cos_b)
        overlap = (
            (abs(dx * cos_a + dy * sin_a) < long_a + long_b * cos + wide_b * sin)
            & (abs(dy * cos_a - dx * sin_a) < wide_a + long_b * sin + wide_b * cos)
            & (abs(dx * cos_b + dy * sin_b) < long_b + long_a * cos + wide_a * sin)
            & (abs(dy * cos_b - dx * sin_b) < wide_b + long_a * sin + wide_a * cos)
            & (abs(bodies[a, BOTTOM] - bodies[b, BOTTOM]) <= SAME_LEVEL)
        )
    return overlap


@shared
def box_touches_segment(bodies: Array, a: int, segments: Array, s: int) -> bool:
    """Three separating axes, then the segment's height where it is nearest the box's centre."""
    dx, dy = segments[s, MID_X] - bodies[a, X], segments[s, MID_Y] - bodies[a, Y]
    ux, uy, span = segments[s, DIR_X], segments[s, DIR_Y], segments[s, HALF_SPAN]
    cos_a, sin_a = bodies[a, COS], bodies[a, SIN]
    long, wide = bodies[a, HALF_LENGTH], bodies[a, HALF_WIDTH]
    cos, sin = abs(cos_a * ux + sin_a * uy), abs(cos_a * uy - sin_a * ux)
    touches = False
    if abs(dy * ux - dx * uy) <= long * sin + wide * cos:
        along = min(max(-(dx * ux + dy * uy), -span), span)
        height = segments[s, MID_Z] + segments[s, SLOPE] * along
        touches = (
            (abs(dx * cos_a + dy * sin_a) <= long + span * cos)
            & (abs(dy * cos_a - dx * sin_a) <= wide + span * sin)
            & (abs(bodies[a, BOTTOM] - height) <= SAME_LEVEL)
        )
    return touches


@shared
def edge_touched(bodies: Array, a: int, edges: Grid, scene: int) -> int:
    """The map index of a road edge that body `a` touches, or NOTHING."""
    touched = NOTHING
    first_row, stop_row, first, stop = window(
        edges, scene, bodies[a, X], bodies[a, Y], bodies[a, RADIUS]
    )
    for row in range(first_row, stop_row):
        begin, end = row_segments(edges, scene, row, first, stop)
        for s in range(begin, end):
            if box_touches_segment(bodies, a, edges.segments, s):
                touched = int(edges.segments[s, LINE])
    return touched
