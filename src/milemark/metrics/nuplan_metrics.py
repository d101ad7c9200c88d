"""How one agent behaved among the others and on the map: the raw figures behind the score."""

import math
from typing import NamedTuple

import numpy as np

from milemark.base.arrays import Array
from milemark.geometry import bodies as body
from milemark.geometry import segments as segment
from milemark.geometry.contact import NOTHING, SAME_LEVEL, bodies_touch, boxes_overlap, edge_touched
from milemark.geometry.grid import (
    DIR_X,
    DIR_Y,
    MID_Z,
    TAG,
    Grid,
    build_grid,
    row_segments,
    segment_field,
    segments_from,
    window,
)
from milemark.geometry.log_contacts import edge_grid, move_bodies
from milemark.jit.compiler import compiled, device_function, f32
from milemark.scene import TIME_STEP, AgentKind, MapKind, Scene

STOPPED = 0.05  # m/s
BEHIND = math.cos(math.radians(150))  # of the bearing of what hits from the rear
AHEAD = math.cos(math.radians(30))
HALF_LANE = 1.85  # metres; logs give no lane widths
LANE_REACH = 2.5  # metres within which a lane may be the agent's
TTC_TICKS = 9  # a projected contact this soon is under 0.95 s away


class Surroundings(NamedTuple):
    bodies: Array  # [BODY_FIELDS, slots], as room to work in
    is_object: Array  # bool [A]: cones, barriers and the like
    edges: Grid
    lanes: Grid  # tagged with their speed limit


class Conduct(NamedTuple):
    agents_hit: int  # at fault
    objects_hit: int
    near_miss: bool
    outside: float  # metres: the furthest that a corner went beyond a road edge
    against: Array  # [ticks]: metres driven against the lane's direction
    limit: Array  # [ticks]: the lane's speed limit; 0 where it is unknown


def surroundings(scene: Scene) -> Surroundings:
    lanes = segment.map_segments(scene, [MapKind.LANE], max_length=5.0, tolerance=0.05)
    is_object = np.isin(scene.agents.kind, [AgentKind.OTHER, AgentKind.UNKNOWN])
    return Surroundings(
        body.blank_bodies(scene),
        is_object,
        edge_grid(scene),
        build_grid(lanes, lanes[:, segment.LIMIT], (5.0, 5.0)),
    )


@device_function
def _offset(grid: Grid, s: int, x: float, y: float) -> tuple[float, float]:
    """A point's distance from a segment, and how far it is to the segment's left."""
    dx, dy, ux, uy, half = segments_from(0, grid, s, x, y)
    left = dx * uy - dy * ux
    return math.hypot(max(abs(dx * ux + dy * uy) - half, 0.0), left), left


@device_function
def _along(grid: Grid, s: int, x: float, y: float) -> float:
    """A vector's part in a segment's direction."""
    return float(segment_field(0, grid, DIR_X, s) * x + segment_field(0, grid, DIR_Y, s) * y)


@device_function
def _best_segment(
    grid: Grid, bodies: Array, a: int, x: float, y: float, reach: float, aligned: float
) -> int:
    """The segment within reach and on the level that is nearest, less `aligned` metres for
    facing it.
    """
    best, least = NOTHING, math.inf
    first_row, stop_row, first, stop = window(grid, 0, f32(x), f32(y), f32(reach))
    for row in range(first_row, stop_row):
        for s in row_segments(0, grid, 0, row, first, stop):
            distance = _offset(grid, s, x, y)[0]
            facing = _along(grid, s, bodies[body.COS, a], bodies[body.SIN, a])
            level = abs(grid.heights[MID_Z, s] - bodies[body.BOTTOM, a]) <= SAME_LEVEL
            if distance <= reach and level and distance - aligned * facing < least:
                best, least = s, distance - aligned * facing
    return best


@device_function
def _corner(bodies: Array, a: int, number: int) -> tuple[float, float]:
    along = bodies[body.HALF_LENGTH, a] * (1 - 2 * (number // 2))
    left = bodies[body.HALF_WIDTH, a] * (1 - 2 * (number % 2))
    cos, sin = bodies[body.COS, a], bodies[body.SIN, a]
    return bodies[body.X, a] + along * cos - left * sin, bodies[
        body.Y, a
    ] + along * sin + left * cos


@device_function
def _beyond_edge(edges: Grid, bodies: Array, a: int) -> float:
    """The road lies to the left of its edges."""
    depth = 0.0
    for number in range(4 if edge_touched(0, bodies, a, edges, 0) != NOTHING else 0):
        x, y = _corner(bodies, a, number)
        s = _best_segment(edges, bodies, a, x, y, 2 * bodies[body.RADIUS, a], 0.0)
        if s != NOTHING:
            depth = max(depth, -_offset(edges, s, x, y)[1])
    return depth


@device_function
def _within_lane(lanes: Grid, lane: int, bodies: Array, a: int) -> bool:
    if lane == NOTHING:
        return False
    aside = _offset(lanes, lane, bodies[body.X, a], bodies[body.Y, a])[1]
    return abs(aside) + bodies[body.HALF_WIDTH, a] <= HALF_LANE


@device_function
def _speed(bodies: Array, a: int) -> float:
    return math.hypot(bodies[body.VX, a], bodies[body.VY, a])


@device_function
def _bearing(bodies: Array, a: int, b: int) -> float:
    dx, dy = bodies[body.X, b] - bodies[body.X, a], bodies[body.Y, b] - bodies[body.Y, a]
    return (dx * bodies[body.COS, a] + dy * bodies[body.SIN, a]) / max(math.hypot(dx, dy), 1e-6)


@device_function
def _hit_with_front(bodies: Array, a: int, b: int) -> bool:
    """Whether `a`'s front bumper, a box of no length, is in `b`."""
    half = bodies[body.HALF_LENGTH, a]
    dx = bodies[body.X, b] - bodies[body.X, a] - half * bodies[body.COS, a]
    dy = bodies[body.Y, b] - bodies[body.Y, a] - half * bodies[body.SIN, a]
    bodies[body.HALF_LENGTH, a] = 0
    hit = boxes_overlap(bodies, a, b, dx, dy)
    bodies[body.HALF_LENGTH, a] = half
    return hit


@device_function
def _overlap_in(bodies: Array, a: int, b: int, ticks: int) -> bool:
    """If both keep their velocity."""
    dx = (
        bodies[body.X, b]
        - bodies[body.X, a]
        + (bodies[body.VX, b] - bodies[body.VX, a]) * ticks * TIME_STEP
    )
    dy = (
        bodies[body.Y, b]
        - bodies[body.Y, a]
        + (bodies[body.VY, b] - bodies[body.VY, a]) * ticks * TIME_STEP
    )
    return boxes_overlap(bodies, a, b, dx, dy)


@device_function
def _may_meet(bodies: Array, a: int, b: int) -> bool:
    """Whether two bodies are near enough to touch now, or within TTC_TICKS."""
    closing = abs(bodies[body.VX, a] - bodies[body.VX, b]) + abs(
        bodies[body.VY, a] - bodies[body.VY, b]
    )
    reach = bodies[body.REACH, a] + bodies[body.REACH, b] + closing * TTC_TICKS * TIME_STEP
    dx, dy = bodies[body.X, b] - bodies[body.X, a], bodies[body.Y, b] - bodies[body.Y, a]
    return bool(dx * dx + dy * dy < reach * reach)


@compiled
def conduct(trail: Array, a: int, around: Surroundings) -> Conduct:
    """Over the ticks of `trail` [ticks, MOVING, slots]. Each other agent can be hit once."""
    bodies, is_object, edges, lanes = around
    met, hits = np.zeros(len(is_object), np.bool_), np.zeros(2, np.int64)
    against, limit = np.zeros(len(trail)), np.zeros(len(trail))
    near_miss, outside = False, 0.0
    met[a] = True
    bodies[body.X] = body.ABSENT
    for tick in range(len(trail)):
        move_bodies(bodies, trail, tick)
        outside = max(outside, _beyond_edge(edges, bodies, a))
        lane = _best_segment(
            lanes, bodies, a, bodies[body.X, a], bodies[body.Y, a], LANE_REACH, LANE_REACH
        )
        if lane != NOTHING:
            forward = _along(lanes, lane, bodies[body.VX, a], bodies[body.VY, a])
            against[tick] = max(-forward * TIME_STEP, 0.0)
            limit[tick] = segment_field(0, lanes, TAG, lane)
        moving = _speed(bodies, a) > STOPPED
        in_lane = _within_lane(lanes, lane, bodies, a)
        for b in range(len(met)):
            if met[b] or bodies[body.X, b] == body.ABSENT:
                continue
            if not _may_meet(bodies, a, b):
                continue
            bearing = _bearing(bodies, a, b)
            if bodies_touch(0, bodies, a, b):
                met[b] = True
                other_is_stopped = _speed(bodies, b) <= STOPPED
                ran_into = bearing > BEHIND and (_hit_with_front(bodies, a, b) or not in_lane)
                if moving and (other_is_stopped or ran_into):
                    hits[int(is_object[b])] += 1
            elif moving and bearing > (AHEAD if in_lane else BEHIND):
                for ticks in range(1, 0 if near_miss else TTC_TICKS + 1):
                    near_miss |= _overlap_in(bodies, a, b, ticks)
    return Conduct(hits[0], hits[1], near_miss or hits.sum() > 0, outside, against, limit)
