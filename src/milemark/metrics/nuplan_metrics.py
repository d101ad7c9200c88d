"""How driven agents behaved among the others and on the map: the raw figures behind the score."""

import math
from functools import cached_property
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
from milemark.jit.compiler import device_function, f32, kernel, nonnegative
from milemark.jit.simd import WIDTH, Vec, count_of, full_iota, load
from milemark.scene import TIME_STEP, AgentKind, MapKind, Scene
from milemark.scene.rollouts import NEVER, Rollouts

STOPPED = 0.05  # m/s
BEHIND = math.cos(math.radians(150))  # of the bearing of what hits from the rear
AHEAD = math.cos(math.radians(30))
ACROSS = math.cos(math.radians(30))  # a lane at more of an angle to the agent marks a junction
HALF_LANE = 1.85  # metres; logs give no lane widths
LANE_REACH = 2.5  # metres within which a lane may be the agent's
TTC_TICKS = 9  # a projected contact this soon is under 0.95 s away
_TTC_SECONDS = f32(TTC_TICKS * TIME_STEP)
_NO_EDGES = build_grid(np.zeros((0, segment.SEGMENT_COLUMNS), np.float32), np.zeros(0), (1, 1))


class Conduct(NamedTuple):
    """Of E drives. Ticks count from the first of the drives."""

    agents_hit: Array  # [E], at fault
    objects_hit: Array
    near_miss: Array  # bool [E]
    outside: Array  # [E] metres: the furthest that a corner went beyond a road edge
    along: Array  # [E, ticks]: metres driven in the lane's direction; NaN after the drive
    limit: Array  # [E, ticks]: the lane's speed limit; 0 where it is unknown

    @classmethod
    def blank(cls, drives: int, ticks: int) -> "Conduct":
        return cls(
            agents_hit=np.zeros(drives, np.int64),
            objects_hit=np.zeros(drives, np.int64),
            near_miss=np.zeros(drives, bool),
            outside=np.zeros(drives),
            along=np.full((drives, ticks), np.nan),
            limit=np.zeros((drives, ticks)),
        )


class _Scratch(NamedTuple):
    log: Array  # [T, MOVING, slots]
    trail: Array  # a copy, into which one world's tracks are put at a time
    bodies: Array  # [BODY_FIELDS, slots]
    met: Array  # bool [slots]
    is_object: Array  # bool [A]: cones, barriers and the like


class Surroundings:
    """A scene in the form that its drives are judged against."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self.log = body.moving_fields(scene)
        lanes = segment.map_segments(scene, [MapKind.LANE], max_length=5.0, tolerance=0.05)
        self._lanes = build_grid(lanes, lanes[:, segment.LIMIT], (2.5, 5.0))
        self._scratch = _Scratch(
            log=self.log,
            trail=self.log.copy(),
            bodies=body.blank_bodies(scene),
            met=np.zeros(self.log.shape[2], bool),
            is_object=np.isin(scene.agents.kind, [AgentKind.OTHER, AgentKind.UNKNOWN]),
        )

    @cached_property
    def _edges(self) -> Grid:
        return edge_grid(self._scene)

    def judge(self, rollouts: Rollouts, out: Conduct, first_row: int) -> None:
        """Write the conduct of the scene's episodes to `out`, from a row on."""
        episodes = rollouts.episodes
        touches_edge = (episodes["offroad_step"] != NEVER).any()
        grids = (self._edges if touches_edge else _NO_EDGES, self._lanes)
        tracks = (rollouts.tracks, rollouts.states, rollouts.valid)
        _judge(episodes, *tracks, rollouts.start, *self._scratch, *grids, out, first_row)


@device_function
def _offset(grid: Grid, s: int, x: float, y: float) -> tuple[float, float]:
    """Return a point's squared distance from a segment, and how far it is to its left."""
    dx, dy, ux, uy, half = segments_from(0, grid, s, x, y)
    left = dx * uy - dy * ux
    beyond = max(abs(dx * ux + dy * uy) - half, f32(0))
    return beyond * beyond + left * left, left


@device_function
def _along(grid: Grid, s: int, x: float, y: float) -> float:
    """A vector's part in a segment's direction."""
    return float(segment_field(0, grid, DIR_X, s) * x + segment_field(0, grid, DIR_Y, s) * y)


@device_function
def _best_segment(
    grid: Grid, bodies: Array, a: int, x: float, y: float, reach: float, aligned: float
) -> tuple[int, bool]:
    """Return the best segment within reach and on the level, and whether any lies across `a`.

    The best is the nearest, less `aligned` metres for facing the way of `a`.
    """
    best, least, is_crossed = NOTHING, math.inf, False
    first_row, stop_row, first, stop = window(grid, 0, f32(x), f32(y), f32(reach))
    for row in range(first_row, stop_row):
        for s in row_segments(0, grid, 0, row, first, stop):
            squared = _offset(grid, s, x, y)[0]
            if squared > reach * reach:
                continue
            if abs(grid.heights[MID_Z, s] - bodies[body.BOTTOM, a]) <= SAME_LEVEL:
                facing = _along(grid, s, bodies[body.COS, a], bodies[body.SIN, a])
                is_crossed |= abs(facing) < ACROSS
                cost = math.sqrt(squared) - aligned * facing
                if cost < least:
                    best, least = s, cost
    return best, is_crossed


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
        s, _ = _best_segment(edges, bodies, a, x, y, 2 * bodies[body.RADIUS, a], 0.0)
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
    return math.sqrt(bodies[body.VX, a] ** 2 + bodies[body.VY, a] ** 2)


@device_function
def _bearing(bodies: Array, a: int, b: int) -> float:
    dx, dy = bodies[body.X, b] - bodies[body.X, a], bodies[body.Y, b] - bodies[body.Y, a]
    ahead = dx * bodies[body.COS, a] + dy * bodies[body.SIN, a]
    return ahead / max(math.sqrt(dx * dx + dy * dy), 1e-6)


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
def _may_meet(iota: Vec, bodies: Array, a: int, b: int) -> Vec:
    """Return whether each of a vector of bodies could touch `a` now, or within TTC_TICKS."""
    closing = abs(load(iota, bodies, (body.VX, b)) - bodies[body.VX, a])
    closing = closing + abs(load(iota, bodies, (body.VY, b)) - bodies[body.VY, a])
    reach = load(iota, bodies, (body.REACH, b)) + bodies[body.REACH, a] + closing * _TTC_SECONDS
    dx = load(iota, bodies, (body.X, b)) - bodies[body.X, a]
    dy = load(iota, bodies, (body.Y, b)) - bodies[body.Y, a]
    return dx * dx + dy * dy < reach * reach


@device_function
def _meet(
    bodies: Array, a: int, b: int, in_lane: bool, in_junction: bool, may_skip: bool
) -> tuple[bool, bool, bool]:
    """Return whether `a` touches `b`, whether that is its fault, and whether it nearly does."""
    bearing, moving = _bearing(bodies, a, b), _speed(bodies, a) > STOPPED
    if bodies_touch(0, bodies, a, b):
        other_is_stopped = _speed(bodies, b) <= STOPPED
        ran_into = bearing > BEHIND and (_hit_with_front(bodies, a, b) or not in_lane)
        return True, moving and (other_is_stopped or ran_into), False
    looks_sideways = in_junction or not in_lane
    if moving and not may_skip and bearing > (BEHIND if looks_sideways else AHEAD):
        for ticks in range(1, TTC_TICKS + 1):
            if _overlap_in(bodies, a, b, ticks):
                return False, False, True
    return False, False, False


@device_function
def _put_tracks(trail: Array, tracks: Array, states: Array, valid: Array, world: int) -> None:
    for track in range(len(tracks)):
        if tracks[track, 0] == world:
            slot = nonnegative(tracks[track, 1])
            for step in range(len(trail)):
                for field in range(body.MOVING):
                    trail[step, field, slot] = states[track, step, field]
                if not valid[track, step]:
                    trail[step, body.X, slot] = body.ABSENT


@device_function
def _put_back(trail: Array, tracks: Array, log: Array, world: int) -> None:
    for track in range(len(tracks)):
        if tracks[track, 0] == world:
            slot = nonnegative(tracks[track, 1])
            for step in range(len(trail)):
                for field in range(body.MOVING):
                    trail[step, field, slot] = log[step, field, slot]


@kernel
def _judge(
    episodes: Array,
    tracks: Array,
    states: Array,
    valid: Array,
    start: int,
    log: Array,
    trail: Array,
    bodies: Array,
    met: Array,
    is_object: Array,
    edges: Grid,
    lanes: Grid,
    out: Conduct,
    first_row: int,
) -> None:
    """Follow each episode through its whole drive. Each other agent can be hit once."""
    iota = full_iota()
    for number in range(len(episodes)):
        episode, row = episodes[number], first_row + number
        a = nonnegative(episode.agent)
        if number == 0 or episodes[number - 1].world != episode.world:
            _put_tracks(trail, tracks, states, valid, episode.world)
        for b in range(len(met)):
            met[b] = b == a
            bodies[body.X, b] = body.ABSENT
        for step in range(start, episode.last_step + 1):
            move_bodies(bodies, trail, step)
            if NEVER < episode.offroad_step <= step:
                out.outside[row] = max(out.outside[row], _beyond_edge(edges, bodies, a))
            x, y = bodies[body.X, a], bodies[body.Y, a]
            lane, in_junction = _best_segment(lanes, bodies, a, x, y, LANE_REACH, LANE_REACH)
            out.along[row, step - start] = 0
            if lane != NOTHING:
                forward = _along(lanes, lane, bodies[body.VX, a], bodies[body.VY, a])
                out.along[row, step - start] = forward * TIME_STEP * (step > start)
                out.limit[row, step - start] = segment_field(0, lanes, TAG, lane)
            in_lane = _within_lane(lanes, lane, bodies, a)
            for first in range(0, len(met), WIDTH):
                if not count_of(_may_meet(iota, bodies, a, first) & (iota + first != a)):
                    continue
                for b in range(first, first + WIDTH):
                    if met[b] or not _may_meet(0, bodies, a, b):
                        continue
                    is_known = out.near_miss[row]
                    met[b], at_fault, nearly = _meet(bodies, a, b, in_lane, in_junction, is_known)
                    out.near_miss[row] |= at_fault or nearly
                    out.objects_hit[row] += at_fault and is_object[b]
                    out.agents_hit[row] += at_fault and not is_object[b]
        if number + 1 == len(episodes) or episodes[number + 1].world != episode.world:
            _put_back(trail, tracks, log, episode.world)
