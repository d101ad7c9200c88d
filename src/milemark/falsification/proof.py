"""Whether a crash counts: the contact, the alarm and the escape, as docs/searching.md defines them.

A drive is float32 [T, DRIVE_FIELDS]: a body's moving fields, and then its place on its route.
"""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from milemark.base.arrays import Array
from milemark.falsification.shapes import FAR, Pose, Size, between, gap, pose_at, pose_on
from milemark.geometry.bodies import ABSENT, BOTTOM, COS, MOVING, SIN, VX, VY, X, Y
from milemark.geometry.contact import SAME_LEVEL
from milemark.jit.compiler import kernel
from milemark.scene import TIME_STEP

SPEED, ARC, OFFSET = range(MOVING, MOVING + 3)
DRIVE_FIELDS = MOVING + 3

# The definition of a counted failure.
MIN_SPEED = 2.0  # m/s, of the driver at the contact
ALARM_TICKS = 40.0  # how far ahead the alarm looks
GIVING_WAY = 3.0  # m/s2 at which a vehicle could stop short
EARLIEST_ALARM = 10  # ticks into the scene
REACTION_TICKS = 8  # the first whole number that is 0.75 s or more
ESCAPE_BRAKING = 6.0  # m/s2
CLEARANCE = 0.25  # metres

STANDING = 0.05  # m/s
BEHIND = -0.866  # the cosine of the bearing of what hits from the rear
STAYS = 30  # ticks after the contact for which the other's track must go on
SUBSTEPS = 10  # of a tick, between which boxes are interpolated
SLACK_SOUGHT = 8  # ticks before the escape
QUIET_SOUGHT = 20  # ticks before a near miss
NONE = -1


class Verdict(IntEnum):
    """The first condition that an encounter fails."""

    COUNTS = 0
    NO_CONTACT = 1
    IMPLAUSIBLE = 2
    HITS_ANOTHER = 3
    TOO_SLOW = 4
    NOT_AT_FRONT = 5
    NO_ALARM = 6
    EARLY_ALARM = 7
    UNAVOIDABLE = 8


ENCOUNTER = np.dtype(
    [
        ("verdict", "i8"),
        ("step", "i8"),  # of the contact; without one, of the nearest miss
        ("miss", "f8"),  # metres by which the driver's front, while it moves, misses the other
        ("alarm", "i8"),  # the step at which the last unbroken alarm begins, or NONE
        ("quiet", "i8"),  # ticks between that alarm's end and `step`
        ("escape", "i8"),  # the decision from which the escape brakes
        ("slack", "i8"),  # 0, or less by the ticks by which the escape comes too late
    ]
)


class Stage(NamedTuple):
    """What stays the same in all of one agent's encounters."""

    ego: int
    route: Array  # float32 [n, points.FIELDS]
    log: Array  # float32 [A, T, 7]
    bounds: Array  # [A, 4]: the least x and y that each one's box reaches, and the greatest
    nearby: Array  # the others who come near the route
    half_sizes: Array  # [A, 2]
    is_vehicle: Array  # bool [A]
    start: int  # the steps of the agent's episode
    last: int
    action_repeat: int


@kernel
def _size(stage: Stage, agent: int) -> Size:
    return stage.half_sizes[agent, 0], stage.half_sizes[agent, 1]


@kernel
def _place(route: Array, first_arc: float, drives: Array) -> None:
    for drive in drives:
        arc = first_arc
        for tick in range(len(drive)):
            state = drive[tick]
            if state[X] != ABSENT:
                for _ in range(3):
                    x, y, cos, sin = pose_on(route, arc, 0.0)
                    arc += (state[X] - x) * cos + (state[Y] - y) * sin
                    state[ARC], state[OFFSET] = arc, (state[Y] - y) * cos - (state[X] - x) * sin
                state[SPEED] = state[VX] * state[COS] + state[VY] * state[SIN]


def drives_of(stage: Stage, states: Array, first_arc: float) -> Array:
    """Return the drives of recorded states [n, T, 7], which begin near `first_arc`."""
    drives = np.zeros((*states.shape[:2], DRIVE_FIELDS), np.float32)
    drives[..., :MOVING] = states
    _place(stage.route, first_arc, drives)
    return drives


@kernel
def _first_within(
    metres: float, a: Array, size_a: Size, b: Array, size_b: Size, first: int, last: int
) -> float:
    """Return the time, in ticks, at which two tracks first come within so many metres, or NONE."""
    reach = size_a[0] + size_a[1] + size_b[0] + size_b[1] + metres
    for tick in range(first, last + 1):
        if a[tick, X] == ABSENT or abs(a[tick, BOTTOM] - b[tick, BOTTOM]) > SAME_LEVEL:
            continue
        moved = (abs(a[tick, VX] - b[tick, VX]) + abs(a[tick, VY] - b[tick, VY])) * TIME_STEP + 0.1
        if max(abs(a[tick, X] - b[tick, X]), abs(a[tick, Y] - b[tick, Y])) > reach + moved:
            continue
        now_a, now_b = pose_at(a, tick), pose_at(b, tick)
        if gap(now_a, size_a, now_b, size_b) > metres + moved:
            continue
        before = tick - 1 if tick > first and b[tick - 1, X] != ABSENT else tick
        for substep in range(1, SUBSTEPS + 1):
            share = substep / SUBSTEPS
            here = between(pose_at(a, before), now_a, share)
            if gap(here, size_a, between(pose_at(b, before), now_b, share), size_b) < metres:
                return before + share * (tick - before)
    return NONE


@kernel
def _pose_when(states: Array, time: float) -> Pose:
    return between(pose_at(states, int(time)), pose_at(states, math.ceil(time)), time % 1.0)


@kernel
def _front_gap(pose: Pose, size: Size, other: Pose, other_size: Size) -> float:
    front = (pose[0] + size[0] * pose[2], pose[1] + size[0] * pose[3], pose[2], pose[3])
    return gap(front, (0.0, size[1]), other, other_size)


@kernel
def _meets(
    route: Array, driver: Array, size: Size, other: Pose, other_size: Size, moves: Pose
) -> float:
    """Return the ticks after which the driver, carried along its route, meets a box; or NONE.

    `moves` is the box's velocity, and then the ticks that are likeliest, and the most.
    """
    speed, (vx, vy, likely, most) = max(driver[SPEED], 0.0), moves
    closing = max((1.5 * speed + abs(vx) + abs(vy)) * TIME_STEP, 1e-3)  # a bend swings its corners
    ticks, is_guess = min(likely, most), likely > 0
    while True:
        seconds = ticks * TIME_STEP
        own = pose_on(route, driver[ARC] + speed * seconds, 0.0 + driver[OFFSET])
        there = (other[0] + vx * seconds, other[1] + vy * seconds, other[2], other[3])
        apart = gap(own, size, there, other_size)
        if apart < 0:
            return ticks
        if ticks == most and not is_guess:
            return NONE
        ticks, is_guess = 0.0 if is_guess else min(ticks + max(apart / closing, 0.5), most), False


@kernel
def alarm(stage: Stage, driver: Array, agent: int, other: Array, likely: float) -> float:
    """Return the ticks to a contact of which the alarm warns, or NONE if it does not sound.

    `driver` is a row of a drive, and `other` one of a track. `likely` ticks are tried first.
    """
    if other[X] == ABSENT:
        return NONE
    size, other_size = _size(stage, stage.ego), _size(stage, agent)
    pose = (0.0 + other[X], 0.0 + other[Y], 0.0 + other[COS], 0.0 + other[SIN])
    vx, vy = 0.0 + other[VX], 0.0 + other[VY]
    ticks = _meets(stage.route, driver, size, pose, other_size, (vx, vy, likely, ALARM_TICKS))
    if ticks == NONE or not stage.is_vehicle[agent]:
        return ticks
    # A vehicle can stop short if the ground that it brakes over is clear of the driver's path.
    half = (vx * vx + vy * vy) / (4 * GIVING_WAY)
    pose = (pose[0] + half * pose[2], pose[1] + half * pose[3], pose[2], pose[3])
    swept, still = (other_size[0] + half, other_size[1]), (0.0, 0.0, ticks, ALARM_TICKS)
    return NONE if _meets(stage.route, driver, size, pose, swept, still) == NONE else ticks


@kernel
def _brake(stage: Stage, drive: Array, first: int, escape: Array) -> None:
    """Write the states of the escape that begins at the step `first`."""
    speed = max(drive[first, SPEED], 0.0)
    for tick in range(first, len(escape)):
        seconds = min((tick - first) * TIME_STEP, speed / ESCAPE_BRAKING)
        now = speed - ESCAPE_BRAKING * seconds
        arc = drive[first, ARC] + (speed + now) / 2 * seconds
        x, y, cos, sin = pose_on(stage.route, arc, 0.0 + drive[first, OFFSET])
        state = escape[tick]
        state[X], state[Y], state[COS], state[SIN] = x, y, cos, sin
        state[BOTTOM], state[VX], state[VY] = drive[first, BOTTOM], now * cos, now * sin


@kernel
def _keeps_clear(
    stage: Stage, escape: Array, first: int, agent: int, track: Array, metres: float
) -> bool:
    size, other_size = _size(stage, stage.ego), _size(stage, agent)
    time = _first_within(metres, escape, size, track, other_size, first, len(escape) - 1)
    if time == NONE:
        return True
    own, other = _pose_when(escape, time), _pose_when(track, time)
    dx, dy = other[0] - own[0], other[1] - own[1]
    return dx * own[2] + dy * own[3] < BEHIND * math.sqrt(dx * dx + dy * dy)


@kernel
def _clears(stage: Stage, escape: Array, first: int, agent: int, track: Array) -> bool:
    if abs(escape[-1, VX]) + abs(escape[-1, VY]) > 2 * STANDING:
        return False  # the scene ends too soon to tell
    return _keeps_clear(stage, escape, first, agent, track, CLEARANCE)


@kernel
def _escapes(stage: Stage, escape: Array, first: int, agent: int, track: Array) -> bool:
    """Return whether an escape comes to rest clear of the edited road user, and touches nobody.

    Whoever runs into it from behind is excused.
    """
    for other in stage.nearby:
        if other != agent and not _keeps_clear(stage, escape, first, other, stage.log[other], 0.0):
            return False
    return _clears(stage, escape, first, agent, track)


@kernel
def _slack(stage: Stage, drive: Array, found: Array, agent: int, track: Array, work: Array) -> int:
    low, high, delay = -SLACK_SOUGHT - 1, 1, 0
    while high - low > 1:
        first, is_clear = found["escape"] + delay, False
        if stage.start <= first < found["step"]:
            _brake(stage, drive, first, work)
            is_clear = _clears(stage, work, first, agent, track)
        low, high = (delay, high) if is_clear else (low, delay)
        delay = (low + high) // 2
    return low


@kernel
def _hits_another(stage: Stage, agent: int, track: Array, last: int) -> bool:
    size = _size(stage, agent)
    low_x, low_y, high_x, high_y = FAR, FAR, -FAR, -FAR
    for tick in range(last + 1):
        low_x, high_x = min(low_x, track[tick, X]), max(high_x, track[tick, X])
        low_y, high_y = min(low_y, track[tick, Y]), max(high_y, track[tick, Y])
    for other in range(len(stage.log)):
        bounds = stage.bounds[other]
        apart = max(bounds[0] - high_x, bounds[1] - high_y, low_x - bounds[2], low_y - bounds[3])
        if apart < size[0] + size[1] and other != agent and other != stage.ego:
            log, other_size = stage.log[other], _size(stage, other)
            if _first_within(0.05, track, size, log, other_size, stage.start, last) != NONE:
                return True
    return False


@kernel
def _verdict(
    stage: Stage, drive: Array, agent: int, track: Array, found: Array, work: Array
) -> int:
    size, other_size = _size(stage, stage.ego), _size(stage, agent)
    found["step"] = found["alarm"] = found["escape"] = NONE
    found["miss"], found["slack"], found["quiet"] = FAR, 0, QUIET_SOUGHT
    if track[0, X] == ABSENT:
        return Verdict.IMPLAUSIBLE.value
    time = _first_within(0.0, drive, size, track, other_size, stage.start, stage.last)
    for tick in range(stage.start, (stage.last if time == NONE else math.ceil(time)) + 1):
        if (
            drive[tick, X] != ABSENT
            and track[tick, X] != ABSENT
            and drive[tick, SPEED] >= MIN_SPEED
        ):
            miss = _front_gap(pose_at(drive, tick), size, pose_at(track, tick), other_size)
            if miss < found["miss"]:
                found["miss"], found["step"] = max(miss, 0.0), tick
    if time != NONE:
        found["step"] = math.ceil(time)
    step = int(found["step"])
    if step == NONE:
        return Verdict.NO_CONTACT.value
    if track[min(step + STAYS, len(track) - 1), X] == ABSENT:
        return Verdict.IMPLAUSIBLE.value
    ahead = 0.0
    for tick in range(step - 1, stage.start - 1, -1):
        ahead = alarm(stage, drive[tick], agent, track[tick], ahead + 1)
        if ahead != NONE:
            found["quiet"] = min(found["quiet"], step - 1 - tick)
            found["alarm"] = tick
        elif found["alarm"] != NONE or tick < step - QUIET_SOUGHT:
            break
    if found["alarm"] != NONE:
        late = found["alarm"] + REACTION_TICKS
        found["escape"] = late + (stage.start - late) % stage.action_repeat
        found["slack"] = _slack(stage, drive, found, agent, track, work)
    if time == NONE:
        return Verdict.NO_CONTACT.value
    if min(drive[step, SPEED], drive[int(time), SPEED]) < MIN_SPEED:
        return Verdict.TOO_SLOW.value
    stands = abs(track[step, VX]) + abs(track[step, VY]) < STANDING
    front = max(  # at the first touch, and at the tick at which an evaluation judges it
        _front_gap(_pose_when(drive, time), size, _pose_when(track, time), other_size),
        _front_gap(pose_at(drive, step), size, pose_at(track, step), other_size),
    )
    overtakes = track[step, VX] * drive[step, COS] + track[step, VY] * drive[step, SIN]
    if (front > 0 or overtakes > drive[step, SPEED]) and not stands:
        return Verdict.NOT_AT_FRONT.value
    found["miss"] = 0.0
    if found["quiet"]:  # a driver that brakes at the alarm rightly let go when it fell silent
        return Verdict.NO_ALARM.value
    if found["alarm"] < stage.start + EARLIEST_ALARM:
        return Verdict.EARLY_ALARM.value
    if found["slack"] < 0:
        return Verdict.UNAVOIDABLE.value
    if _hits_another(stage, agent, track, step):
        return Verdict.HITS_ANOTHER.value
    first = int(found["escape"])
    _brake(stage, drive, first, work)
    if not _escapes(stage, work, first, agent, track):
        return Verdict.UNAVOIDABLE.value
    return Verdict.COUNTS.value


@kernel
def _judge(
    stage: Stage, pairs: tuple[Array, Array, Array, Array], enough: int, found: Array, work: Array
) -> int:
    drives, which, agents, tracks = pairs
    for n in range(len(tracks)):
        verdict = _verdict(stage, drives[which[n]], agents[n], tracks[n], found[n], work)
        found[n]["verdict"] = verdict
        enough -= verdict == Verdict.COUNTS.value
        if not enough:
            return n + 1
    return len(tracks)


def is_escape(stage: Stage, drive: Array, first: int, agent: int, track: Array) -> bool:
    """Return whether a drive that brakes from the step `first` is an escape.

    If its episode ends before the scene, it goes on braking along its route.
    """
    escape = drive.copy()
    _brake(stage, drive, stage.last, escape)
    return _escapes(stage, escape, first, agent, track)


def judge(
    stage: Stage, drives: Array, which: Array, agents: Array, tracks: Array, enough: int = 0
) -> Array:
    """Return the ENCOUNTER of each edited track [n, T, 7] with the drive that `which` names.

    With `enough`, it returns only the first ones, up to where so many count.
    """
    found = np.empty(len(tracks), ENCOUNTER)
    pairs = (drives, which, np.ascontiguousarray(agents), tracks)
    return found[: _judge(stage, pairs, enough or len(tracks), found, drives[0].copy())]
