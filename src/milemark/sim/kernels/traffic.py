"""Those who are not driven: replay, IDM followers, and the record of where everyone was.

A follower keeps to its logged path and is never ahead of its log. Within that, the intelligent
driver model sets its speed, so it brakes for what is in its way and then catches up.
"""

import math

from milemark.base.arrays import Array
from milemark.geometry import bodies as body
from milemark.geometry.bodies import ABSENT, MOVING
from milemark.geometry.contact import SAME_LEVEL
from milemark.jit.compiler import ONE, TWO, ZERO, device_function, f32
from milemark.jit.simd import Vec, load, store, where, width
from milemark.sim import tables
from milemark.sim.kernels.frames import DT, FAR, length, to_frame, turn_back
from milemark.sim.tables import (
    PATH_ARC,
    PATH_COS,
    PATH_SIN,
    PATH_X,
    PATH_Y,
    Layout,
    Library,
    Traffic,
)

IDM_ACCELERATION, IDM_BRAKING, HARDEST_BRAKING = f32(2.0), f32(2.0), f32(8.0)  # m/s2
IDM_GAP, IDM_HEADWAY = f32(1.0), f32(1.0)  # metres, seconds
IDM_HASTE = f32(1.3)  # its desired speed over its logged speed there, so that it can catch up
IDM_CRAWL = f32(5.0)  # m/s: the least desired speed
IDM_SIGHT = f32(60.0)  # metres


@device_function
def replay(
    iota: Vec, library: Library, layout: Layout, traffic: Traffic, w: int, t: int, threads: int
) -> None:
    """Put a world's replayed agents where their logs are now."""
    first, count = layout.worlds[w, tables.FIRST_SLOT], layout.worlds[w, tables.SLOTS]
    now = layout.worlds[w, tables.FIRST_LOG] + traffic.tick[w] * MOVING * count
    for agent in range(t * width(iota), count, threads * width(iota)):
        replayed = load(iota, traffic.replayed, (first + agent,)) != 0
        for field in range(MOVING):
            at, logged = (
                (field, first + agent),
                load(iota, library.log, (now + field * count + agent,)),
            )
            store(traffic.bodies, at, where(replayed, logged, load(iota, traffic.bodies, at)))


@device_function
def record(iota: Vec, layout: Layout, traffic: Traffic, w: int, t: int, threads: int) -> None:
    first, count = layout.worlds[w, tables.FIRST_SLOT], layout.worlds[w, tables.SLOTS]
    now = layout.worlds[w, tables.FIRST_TRAIL] + traffic.tick[w] * MOVING * count
    for field in range(MOVING if len(traffic.trail) else 0):
        for agent in range(t * width(iota), count, threads * width(iota)):
            store(
                traffic.trail,
                (now + field * count + agent,),
                load(iota, traffic.bodies, (field, first + agent)),
            )


@device_function
def logged_pace(paths: Array, point: int, last: int) -> float:
    """The speed along the path from one point to the next."""
    point = min(point, last - 1)
    return (paths[PATH_ARC, point + 1] - paths[PATH_ARC, point]) / DT


@device_function
def point_behind(paths: Array, first: int, stop: int, arc: float) -> int:
    """The last path point before `stop` that is not beyond `arc`."""
    point = first
    while point + 1 < stop and paths[PATH_ARC, point + 1] <= arc:
        point += 1
    return point


@device_function
def gap_to(
    paths: Array, bodies: Array, a: int, b: int, here: int, last: int, arc: float
) -> tuple[float, float]:
    """The room along `a`'s path up to body `b`, or FAR if it is not in the way; and its speed."""
    least, nearest = FAR, here
    for point in range(here, last + 1):
        dx, dy = bodies[body.X, b] - paths[PATH_X, point], bodies[body.Y, b] - paths[PATH_Y, point]
        if dx * dx + dy * dy < least:
            least, nearest = dx * dx + dy * dy, point
    cos, sin = paths[PATH_COS, nearest], paths[PATH_SIN, nearest]
    dx, dy = bodies[body.X, b] - paths[PATH_X, nearest], bodies[body.Y, b] - paths[PATH_Y, nearest]
    along, aside = turn_back(dx, dy, cos, sin)
    facing, slant = turn_back(bodies[body.COS, b], bodies[body.SIN, b], cos, sin)
    long, wide = bodies[body.HALF_LENGTH, b], bodies[body.HALF_WIDTH, b]
    ahead = paths[PATH_ARC, nearest] + along - arc
    gap = ahead - bodies[body.HALF_LENGTH, a] - long * abs(facing) - wide * abs(slant)
    in_the_way = (
        (ahead > ZERO)
        & (abs(aside) < bodies[body.HALF_WIDTH, a] + long * abs(slant) + wide * abs(facing))
        & (abs(bodies[body.BOTTOM, b] - paths[tables.PATH_BOTTOM, nearest]) <= SAME_LEVEL)
        & (arc + gap < paths[PATH_ARC, last])
    )
    return gap if in_the_way else FAR, bodies[body.VX, b] * cos + bodies[body.VY, b] * sin


@device_function
def choose_pace(library: Library, layout: Layout, traffic: Traffic, f: int) -> None:
    """Before anyone moves in this tick."""
    paths, bodies, followers = library.paths, traffic.bodies, layout.followers
    w, a, first = (
        followers[f, tables.WORLD],
        followers[f, tables.SLOT],
        followers[f, tables.FIRST_PATH],
    )
    if bodies[body.X, a] != ABSENT:
        last, arc, pace = first + followers[f, tables.LAST_LOGGED], traffic.arc[f], traffic.pace[f]
        here = point_behind(paths, first, min(first + traffic.tick[w], last) + 1, arc)
        gap, their_pace = FAR, ZERO
        for agent in range(layout.worlds[w, tables.SLOTS]):
            b = layout.worlds[w, tables.FIRST_SLOT] + agent
            dx, dy = bodies[body.X, b] - bodies[body.X, a], bodies[body.Y, b] - bodies[body.Y, a]
            if length(dx, dy) < IDM_SIGHT and to_frame(bodies, a, dx, dy)[0] > ZERO:
                room, speed = gap_to(paths, bodies, a, b, here, last, arc)
                if room < gap:
                    gap, their_pace = room, speed
        free = pace / max(IDM_HASTE * logged_pace(paths, here, last), IDM_CRAWL)
        closing = (pace - their_pace) / (TWO * f32(math.sqrt(IDM_ACCELERATION * IDM_BRAKING)))
        crowding = (IDM_GAP + max(pace * (IDM_HEADWAY + closing), ZERO)) / max(gap, f32(0.01))
        change = IDM_ACCELERATION * (ONE - free * free * free * free - crowding * crowding)
        traffic.pace[f] = max(pace + max(change, -HARDEST_BRAKING) * DT, ZERO)


@device_function
def follow(library: Library, layout: Layout, traffic: Traffic, f: int) -> None:
    """Move a follower on. It replays until it first appears, and leaves where its log ends."""
    paths, bodies, followers = library.paths, traffic.bodies, layout.followers
    a, first = followers[f, tables.SLOT], followers[f, tables.FIRST_PATH]
    tick, last = traffic.tick[followers[f, tables.WORLD]], first + followers[f, tables.LAST_LOGGED]
    now = min(first + tick, last)
    if traffic.replayed[a]:
        traffic.replayed[a] = paths[tables.PATH_VALID, first + tick] == ZERO
        traffic.arc[f], traffic.pace[f] = paths[PATH_ARC, now], logged_pace(paths, now, last)
    elif first + tick > last and traffic.arc[f] >= paths[PATH_ARC, last]:
        bodies[body.X, a] = ABSENT
    else:
        arc = min(traffic.arc[f] + traffic.pace[f] * DT, paths[PATH_ARC, now])
        pace = (arc - traffic.arc[f]) / DT
        point = point_behind(paths, first, now + 1, arc)
        after = min(point + 1, last)
        share = (arc - paths[PATH_ARC, point]) / max(
            paths[PATH_ARC, after] - paths[PATH_ARC, point], f32(1e-6)
        )
        for field in range(body.SIN + 1):  # a path and a body begin with the same five fields
            bodies[field, a] = (
                paths[field, point] + (paths[field, after] - paths[field, point]) * share
            )
        norm = max(length(bodies[body.COS, a], bodies[body.SIN, a]), f32(1e-6))
        cos, sin = bodies[body.COS, a] / norm, bodies[body.SIN, a] / norm
        bodies[body.COS, a], bodies[body.SIN, a] = cos, sin
        bodies[body.VX, a], bodies[body.VY, a] = pace * cos, pace * sin
        traffic.arc[f], traffic.pace[f] = arc, pace
