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
from milemark.jit.simd import WIDTH, Vec, count_of, full_lane_ids, load
from milemark.scene import TIME_STEP, AgentKind, Link, MapKind, Scene
from milemark.scene.rollouts import NEVER, Rollouts
from milemark.sim.dynamics import REAR_AXLE

STOPPED = 0.05  # m/s, in a contact. An agent is in reverse once it goes backwards any faster
TTC_STOPPED = 0.005  # m/s: an agent that is no faster has no time to collision
BEHIND = math.cos(math.radians(150))  # of the bearing of what hits from the rear
AHEAD = math.cos(math.radians(30))
ACROSS = math.cos(math.radians(30))  # a lane at more of an angle to the agent marks a junction
ASSUMED_HALF_LANE = 1.85  # metres; logs give no lane widths
LANE_REACH = 2.5  # metres within which a lane may be the agent's
TTC_TICKS = 9  # a projected contact this soon is under 0.95 s away
LEAD_UP_TICKS = 30  # a near miss that began this soon before an excused contact is part of it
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
    trajectory: Array  # a copy, into which one world's tracks are put at a time
    bodies: Array  # [BODY_FIELDS, slots]
    met: Array  # bool [slots]
    near_since: Array  # [slots]: the step of the first near miss with each, or NEVER
    is_object: Array  # bool [A]: cones, barriers and the like
    limits: Array  # [map lines, 2]: each lane's speed limit outside a junction, and in one


def _along_headings(states: Array) -> Array:
    """Return a copy of states [..., MOVING, n] in which each velocity lies along the heading."""
    cos, sin, vx, vy = (states[..., field, :] for field in (body.COS, body.SIN, body.VX, body.VY))
    speed = np.copysign(np.sqrt(vx * vx + vy * vy), vx * cos + vy * sin)
    turned = states.copy(order="K")
    turned[..., body.VX, :], turned[..., body.VY, :] = speed * cos, speed * sin
    return turned


def _speed_limits(scene: Scene) -> Array:
    """Return each line's own limit, and the highest of it and the lanes that it joins, as [L, 2].

    The second is unknown, or 0, if a joined lane's is.
    """
    own, links = scene.map.speed_limit, scene.map.links.reshape(-1, 3)
    before, after = links[links[:, 2] == Link.SUCCESSOR, :2].T
    lanes, joined = np.r_[before, after], own[np.r_[after, before]]
    highest = own.copy()
    np.maximum.at(highest, lanes, joined)
    highest[lanes[joined == 0]] = 0
    joins_two = np.isin(np.arange(len(own)), np.intersect1d(before, after))
    return np.column_stack([own, np.where(joins_two, highest, own)])


class Surroundings:
    """A scene in the form that its drives are judged against."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self.log = body.moving_fields(scene)
        lanes = segment.map_segments(scene, [MapKind.LANE], max_length=5.0, tolerance=0.05)
        self._lanes = build_grid(lanes, lanes[:, segment.LINE], (2.5, 5.0))
        is_object = np.isin(scene.agents.kind, [AgentKind.OTHER, AgentKind.UNKNOWN])
        log = _along_headings(self.log)
        log[:, body.VX :, np.flatnonzero(is_object)] = 0  # objects always count as standing
        self._scratch = _Scratch(
            log=log,
            trajectory=log.copy(),
            bodies=body.blank_bodies(scene),
            met=np.zeros(log.shape[2], bool),
            near_since=np.full(log.shape[2], NEVER),
            is_object=is_object,
            limits=_speed_limits(scene),
        )

    @cached_property
    def _edges(self) -> Grid:
        return edge_grid(self._scene)

    def judge(self, rollouts: Rollouts, out: Conduct, first_row: int) -> None:
        """Write the conduct of the scene's episodes to `out`, from a row on."""
        episodes = rollouts.episodes
        touches_edge = (episodes["offroad_step"] != NEVER).any()
        grids = (self._edges if touches_edge else _NO_EDGES, self._lanes)
        states = np.ascontiguousarray(_along_headings(rollouts.states[..., None])[..., 0])
        tracks = (rollouts.tracks, states, rollouts.valid)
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
def _lane_holds(lanes: Grid, lane: int, x: float, y: float) -> bool:
    """Return whether a point is in the lane of segment `lane`, or in one that continues it."""
    lane_x, lane_y = segment_field(0, lanes, DIR_X, lane), segment_field(0, lanes, DIR_Y, lane)
    aside = _offset(lanes, lane, x, y)[1]
    first_row, stop_row, first, stop = window(lanes, 0, f32(x), f32(y), f32(ASSUMED_HALF_LANE))
    for row in range(first_row, stop_row):
        for s in row_segments(0, lanes, 0, row, first, stop):
            squared, left = _offset(lanes, s, x, y)
            in_line = (
                abs(aside - left) < ASSUMED_HALF_LANE and _along(lanes, s, lane_x, lane_y) > ACROSS
            )
            on_level = abs(lanes.heights[MID_Z, s] - lanes.heights[MID_Z, lane]) <= SAME_LEVEL
            if squared <= ASSUMED_HALF_LANE * ASSUMED_HALF_LANE and in_line and on_level:
                return True
    return False


@device_function
def _within_lane(lanes: Grid, lane: int, bodies: Array, a: int) -> bool:
    """Return whether all four corners of `a` are in its lane."""
    if lane == NOTHING:
        return False
    for number in range(4):
        x, y = _corner(bodies, a, number)
        if not _lane_holds(lanes, lane, x, y):
            return False
    return True


@device_function
def _speed(bodies: Array, a: int) -> float:
    """Return the speed along the heading, which is negative in reverse."""
    return float(
        bodies[body.VX, a] * bodies[body.COS, a] + bodies[body.VY, a] * bodies[body.SIN, a]
    )


@device_function
def _seen_from(bodies: Array, a: int, b: int, half_lengths: float) -> tuple[float, float]:
    """Return the vector to `b`'s centre from the point so far in front of `a`'s."""
    ahead = half_lengths * bodies[body.HALF_LENGTH, a]
    dx = bodies[body.X, b] - bodies[body.X, a] - ahead * bodies[body.COS, a]
    dy = bodies[body.Y, b] - bodies[body.Y, a] - ahead * bodies[body.SIN, a]
    return dx, dy


@device_function
def _bearing(bodies: Array, a: int, b: int, way: float) -> float:
    """Return the cosine of `b`'s bearing from the trailing axle of `a`, which goes `way`: +-1."""
    dx, dy = _seen_from(bodies, a, b, -way * REAR_AXLE)
    ahead = way * (dx * bodies[body.COS, a] + dy * bodies[body.SIN, a])
    return float(ahead / max(math.sqrt(dx * dx + dy * dy), 1e-6))


@device_function
def _hit_with_bumper(bodies: Array, a: int, b: int, way: float) -> bool:
    """Return whether the leading bumper of `a`, a box of no length, is in `b`."""
    half = bodies[body.HALF_LENGTH, a]
    dx, dy = _seen_from(bodies, a, b, way)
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
def _may_meet(lane_ids: Vec, bodies: Array, a: int, b: int) -> Vec:
    """Return whether each of a vector of bodies could touch `a` now, or within TTC_TICKS."""
    closing = abs(load(lane_ids, bodies, (body.VX, b)) - bodies[body.VX, a])
    closing = closing + abs(load(lane_ids, bodies, (body.VY, b)) - bodies[body.VY, a])
    reach = load(lane_ids, bodies, (body.REACH, b)) + bodies[body.REACH, a] + closing * _TTC_SECONDS
    dx = load(lane_ids, bodies, (body.X, b)) - bodies[body.X, a]
    dy = load(lane_ids, bodies, (body.Y, b)) - bodies[body.Y, a]
    return dx * dx + dy * dy < reach * reach


@device_function
def _is_at_fault(bodies: Array, a: int, b: int, lanes: Grid, lane: int) -> bool:
    """Return whether `a` is to blame for touching `b`. Its front is the end that leads."""
    speed = _speed(bodies, a)
    if abs(speed) <= STOPPED:
        return False
    if abs(_speed(bodies, b)) <= STOPPED:
        return True
    way = 1.0 if speed > 0 else -1.0
    if _bearing(bodies, a, b, way) <= BEHIND:
        return False
    return _hit_with_bumper(bodies, a, b, way) or not _within_lane(lanes, lane, bodies, a)


@device_function
def _is_near_miss(bodies: Array, a: int, b: int, lanes: Grid, lane: int, in_junction: bool) -> bool:
    """Return whether `a` would touch `b` within TTC_TICKS, and has to look where `b` is."""
    speed = _speed(bodies, a)
    if -STOPPED <= speed <= TTC_STOPPED:
        return False
    bearing = _bearing(bodies, a, b, 1.0 if speed > 0 else -1.0)
    if bearing > BEHIND:
        for ticks in range(1, TTC_TICKS + 1):
            if _overlap_in(bodies, a, b, ticks):
                return bearing > AHEAD or in_junction or not _within_lane(lanes, lane, bodies, a)
    return False


@device_function
def _put_tracks(trajectory: Array, tracks: Array, states: Array, valid: Array, world: int) -> None:
    for track in range(len(tracks)):
        if tracks[track, 0] == world:
            slot = nonnegative(tracks[track, 1])
            for step in range(len(trajectory)):
                for field in range(body.MOVING):
                    trajectory[step, field, slot] = states[track, step, field]
                if not valid[track, step]:
                    trajectory[step, body.X, slot] = body.ABSENT


@device_function
def _put_back(trajectory: Array, tracks: Array, log: Array, world: int) -> None:
    for track in range(len(tracks)):
        if tracks[track, 0] == world:
            slot = nonnegative(tracks[track, 1])
            for step in range(len(trajectory)):
                for field in range(body.MOVING):
                    trajectory[step, field, slot] = log[step, field, slot]


@kernel
def _judge(
    episodes: Array,
    tracks: Array,
    states: Array,
    valid: Array,
    start: int,
    log: Array,
    trajectory: Array,
    bodies: Array,
    met: Array,
    near_since: Array,
    is_object: Array,
    limits: Array,
    edges: Grid,
    lanes: Grid,
    out: Conduct,
    first_row: int,
) -> None:
    """Follow each episode through its whole drive. Each other agent can be hit once.

    A contact before the episode's first collision is one that the simulator excused, as an
    artefact of the log. It is nobody's fault, and neither it nor its lead-up is a near miss.
    """
    lane_ids = full_lane_ids()
    for number in range(len(episodes)):
        episode, row = episodes[number], first_row + number
        a = nonnegative(episode.agent)
        if number == 0 or episodes[number - 1].world != episode.world:
            _put_tracks(trajectory, tracks, states, valid, episode.world)
        for b in range(len(met)):
            met[b], near_since[b] = b == a, NEVER
            bodies[body.X, b] = body.ABSENT
        for step in range(start, episode.last_step + 1):
            move_bodies(bodies, trajectory, step)
            if NEVER < episode.offroad_step <= step:
                out.outside[row] = max(out.outside[row], _beyond_edge(edges, bodies, a))
            x, y = bodies[body.X, a], bodies[body.Y, a]
            lane, in_junction = _best_segment(lanes, bodies, a, x, y, LANE_REACH, LANE_REACH)
            out.along[row, step - start] = 0
            if lane != NOTHING:
                forward = _along(lanes, lane, bodies[body.VX, a], bodies[body.VY, a])
                out.along[row, step - start] = forward * TIME_STEP * (step > start)
                line = int(segment_field(0, lanes, TAG, lane))
                out.limit[row, step - start] = limits[line, 1 if in_junction else 0]
            for first in range(0, len(met), WIDTH):
                if not count_of(_may_meet(lane_ids, bodies, a, first) & (lane_ids + first != a)):
                    continue
                for b in range(first, first + WIDTH):
                    if met[b] or not _may_meet(0, bodies, a, b):
                        continue
                    if not bodies_touch(0, bodies, a, b):
                        is_open = near_since[b] == NEVER
                        if is_open and _is_near_miss(bodies, a, b, lanes, lane, in_junction):
                            near_since[b] = step
                    elif NEVER < episode.collision_step <= step:
                        met[b] = True
                        if _is_at_fault(bodies, a, b, lanes, lane):
                            out.near_miss[row] = True
                            out.objects_hit[row] += is_object[b]
                            out.agents_hit[row] += not is_object[b]
                    else:
                        # Stored states are rounded, so the collision itself may show a tick early.
                        met[b] = episode.collision_step == NEVER or b != episode.hit_agent
                        if step - near_since[b] <= LEAD_UP_TICKS:
                            near_since[b] = NEVER
        for b in range(len(met)):
            out.near_miss[row] |= near_since[b] != NEVER
        if number + 1 == len(episodes) or episodes[number + 1].world != episode.world:
            _put_back(trajectory, tracks, log, episode.world)
