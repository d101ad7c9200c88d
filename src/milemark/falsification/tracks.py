"""Edits, and the tracks that they give the edited road user."""

import math
from typing import Any, NamedTuple

import numpy as np

from milemark.base.arrays import Array
from milemark.falsification.shapes import SPACING, pose_on
from milemark.geometry.bodies import ABSENT, BOTTOM, COS, MOVING, SIN, VX, VY, X, Y
from milemark.jit.compiler import kernel
from milemark.routes import points
from milemark.scene import TIME_STEP

# A road user follows a path. It sets off, may change its speed once, and may change its offset
# once. Times are seconds into the scene.
EDIT = np.dtype(
    [
        ("agent", "i8"),  # the agent whose track it replaces: a logged one, or a spare
        ("path", "i8"),  # an index into `Paths`, or STRAIGHT
        ("x", "f8"),  # where a STRAIGHT path begins
        ("y", "f8"),
        ("z", "f8"),
        ("heading", "f8"),
        ("arc", "f8"),  # metres along the path at which it is at `arc_time`
        ("arc_time", "f8"),
        ("sets_off", "f8"),  # when it starts from rest; long ago if it is already moving
        ("first_rate", "f8"),  # m/s2
        ("speed", "f8"),  # m/s that it then reaches, or AS_LOGGED
        ("change_time", "f8"),
        ("new_speed", "f8"),
        ("change_rate", "f8"),  # m/s2
        ("offset", "f8"),  # metres to the left of the path
        ("swerve_time", "f8"),
        ("swerve_seconds", "f8"),
        ("new_offset", "f8"),
    ]
)
STRAIGHT, AS_LOGGED, LONG_AGO, NEVER = -1, -1.0, -100.0, 1e3

# Human limits in m/s2, on which docs/searching.md rests.
MAX_SPEEDING_UP, MAX_BRAKING, MAX_CORNERING = 3.0, 6.0, 3.5
MAX_CURVATURE = 0.2  # 1/m
SHORTEST_SWERVE = 6.0  # metres
KERB_MARGIN = 0.1  # metres


class Paths(NamedTuple):
    """The paths that road users can take near one agent's drive."""

    table: Array  # float32 [n, points.FIELDS]: route tables, end to end
    start: Array  # [P + 1], offsets into the table
    top_speed: Array  # [n]: m/s that nobody exceeds there, for a limit or a stop sign
    logged_speed: Array  # [P, T]: of the vehicle whose log a path is matched to
    may_pass: Array  # bool [stop lines, T]: the line's light is known, and not red


@kernel
def _travel(edit: Array, logged_speed: Array, arcs: Array) -> None:
    """Fill in the metres along the path [T + 2] from the tick before the first on."""
    speed: Any = 0.0
    arcs[0] = 0.0
    for i in range(len(arcs)):
        time, before = (i - 1) * TIME_STEP, speed
        changing = min(time - edit["change_time"], TIME_STEP)
        if changing > 0 and i:
            most = edit["change_rate"] * changing
            speed += min(max(edit["new_speed"] - speed, -most), most)
        elif edit["speed"] == AS_LOGGED:
            speed = logged_speed[min(max(i - 1, 0), len(logged_speed) - 1)]
        else:
            speed = min(max(time - edit["sets_off"], 0.0) * edit["first_rate"], edit["speed"])
        if i:
            arcs[i] = arcs[i - 1] + 0.5 * (before + speed) * TIME_STEP
    place = min(max(edit["arc_time"] / TIME_STEP + 1, 0.0), len(arcs) - 1.001)
    i = int(place)
    shift = edit["arc"] - arcs[i] - (place - i) * (arcs[i + 1] - arcs[i])
    for i in range(len(arcs)):
        arcs[i] += shift


@kernel
def _follow(edit: Array, paths: Paths, half_size: Array, arcs: Array, track: Array) -> int:
    """Lay a track along its path. Return the ticks for which it is on the road, and lawful."""
    first = paths.start[edit["path"]]
    path = paths.table[first : paths.start[edit["path"] + 1]]
    ticks = len(track)
    begins = min(max(int(edit["swerve_time"] / TIME_STEP), 0), ticks) + 1
    ends = min(begins + int(edit["swerve_seconds"] / TIME_STEP), ticks + 1)
    span = max(arcs[ends] - arcs[begins], SHORTEST_SWERVE)
    if arcs[1] < 0:
        return 0
    before = now = (0.0, 0.0, 1.0, 0.0)
    offset = 0.0
    for i in range(ticks + 2):
        share = min(max((arcs[i] - arcs[begins]) / span, 0.0), 1.0)
        eased = share * share * (3 - 2 * share)
        next_offset = edit["offset"] + (edit["new_offset"] - edit["offset"]) * eased
        after = pose_on(path, arcs[i], next_offset)
        if i >= 2:
            tick, k = i - 2, int(arcs[i - 1] / SPACING + 0.5)
            if k >= len(path) - 1:
                return tick
            vx, vy = (after[0] - before[0]) / TIME_STEP / 2, (after[1] - before[1]) / TIME_STEP / 2
            speed = math.sqrt(vx * vx + vy * vy)
            cos, sin = now[2], now[3]
            if speed > 0.05:
                cos, sin = vx / speed, vy / speed
            elif tick:
                cos, sin = 0.0 + track[tick - 1, COS], 0.0 + track[tick - 1, SIN]
            reach = half_size[1] + half_size[0] * abs(cos * now[3] - sin * now[2]) + KERB_MARGIN
            room = path[k, points.LEFT_ROOM if offset > 0 else points.RIGHT_ROOM]
            if room < points.MAX_ROOM and abs(offset) + reach > room:
                return tick
            if speed > paths.top_speed[first + k] and edit["speed"] != AS_LOGGED:
                return tick
            behind = path[max(k - 1, 0)]
            crosses = arcs[i - 1] <= behind[points.LIGHT_ARC] < arcs[i]
            if crosses and not paths.may_pass[int(behind[points.LIGHT]), tick]:
                return tick
            track[tick, X], track[tick, Y], track[tick, BOTTOM] = now[0], now[1], path[k, points.Z]
            track[tick, COS], track[tick, SIN], track[tick, VX], track[tick, VY] = cos, sin, vx, vy
        before, now, offset = now, after, next_offset
    return ticks


@kernel
def _walk(edit: Array, arcs: Array, track: Array) -> int:
    cos, sin = math.cos(edit["heading"]), math.sin(edit["heading"])
    for tick in range(len(track)):
        arc, speed = arcs[tick + 1], (arcs[tick + 2] - arcs[tick]) / TIME_STEP / 2
        track[tick, X], track[tick, Y] = edit["x"] + arc * cos, edit["y"] + arc * sin
        track[tick, BOTTOM], track[tick, COS], track[tick, SIN] = edit["z"], cos, sin
        track[tick, VX], track[tick, VY] = speed * cos, speed * sin
    return len(track) if edit["sets_off"] >= 0 else 0  # or it would begin in the road


@kernel
def human_ticks(track: Array, ticks: int) -> int:
    """Return for how many of its first ticks a track keeps within human limits."""
    for tick in range(1, ticks):
        before, now = track[tick - 1], track[tick]
        ax, ay = (now[VX] - before[VX]) / TIME_STEP, (now[VY] - before[VY]) / TIME_STEP
        forward, sideways = ax * now[COS] + ay * now[SIN], ay * now[COS] - ax * now[SIN]
        turn = abs(now[SIN] * before[COS] - now[COS] * before[SIN])
        metres = math.sqrt((now[X] - before[X]) ** 2 + (now[Y] - before[Y]) ** 2)
        if not -MAX_BRAKING <= forward <= MAX_SPEEDING_UP or abs(sideways) > MAX_CORNERING:
            return tick
        if turn > MAX_CURVATURE * metres + 1e-3:
            return tick
    return ticks


@kernel
def _build(edits: Array, paths: Paths, half_sizes: Array, arcs: Array, tracks: Array) -> None:
    for n in range(len(edits)):
        edit, track = edits[n], tracks[n]
        _travel(edit, paths.logged_speed[max(edit["path"], 0)], arcs)
        if edit["path"] == STRAIGHT:
            ticks = _walk(edit, arcs, track)
        else:
            ticks = _follow(edit, paths, half_sizes[edit["agent"]], arcs, track)
        for tick in range(human_ticks(track, ticks), len(track)):
            for field in range(MOVING):
                track[tick, field] = ABSENT if field == X else 0.0


def tracks_of(edits: Array, paths: Paths, half_sizes: Array) -> Array:
    """Return the tracks of some edits, as float32 [n, T, 7] of a body's moving fields.

    A track ends, as a log does, where it would leave the road, run a red light, go too fast or
    exceed a human's accelerations. `half_sizes` [A, 2] are the agents' half lengths and widths.
    """
    steps = paths.logged_speed.shape[1]
    tracks = np.empty((len(edits), steps, MOVING), np.float32)
    _build(edits, paths, half_sizes, np.empty(steps + 2), tracks)
    return tracks


def shifted(track: Array, ticks: int) -> Array:
    """Return a track [T, 7] so many ticks later. At its ends it goes on at its velocity."""
    wanted = np.arange(len(track)) - ticks
    taken = wanted.clip(0, len(track) - 1)
    moved = track[taken]
    moved[:, X : Y + 1] += moved[:, VX:] * ((wanted - taken) * TIME_STEP)[:, None]
    return moved
