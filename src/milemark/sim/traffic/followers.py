"""Followers: logged vehicles that brake for what is in their way.

A follower keeps to its logged path and is never ahead of its log. Within that, the intelligent
driver model sets its speed, so it brakes when it must and then catches up.
"""

from milemark.base.arrays import Array
from milemark.geometry import bodies as body
from milemark.geometry.bodies import ABSENT
from milemark.geometry.contact import SAME_LEVEL
from milemark.jit.compiler import ZERO, device_function, f32, i32, nonnegative
from milemark.jit.simd import (
    Vec,
    bits_of,
    broadcast,
    load,
    lowest_bit,
    min_of,
    minimum,
    sqrt,
    where,
    width,
)
from milemark.sim.frames import DT, FAR, length, seen_from, turn_back
from milemark.sim.memory import tables
from milemark.sim.memory.tables import (
    PATH_ARC,
    PATH_COS,
    PATH_SIN,
    PATH_X,
    PATH_Y,
    Actor,
    ActorSpec,
    Spec,
)
from milemark.sim.traffic.idm import idm

ON_LOG = (f32(2.0), f32(2.0), f32(1.0), f32(1.0))  # an `idm.Manner`
HARDEST_BRAKING = f32(8.0)  # m/s2
HASTE = f32(1.3)  # its desired speed over its logged speed there, so that it can catch up
CRAWL = f32(5.0)  # m/s: the least desired speed
SIGHT = f32(60.0)  # metres


@device_function
def logged_pace(paths: Array, point: int, last: int) -> float:
    """Return the speed along the path from one point to the next."""
    point = min(point, last - 1)
    return (paths[PATH_ARC, point + 1] - paths[PATH_ARC, point]) / DT


@device_function
def point_behind(paths: Array, first: int, stop: int, arc: float) -> int:
    """Return the last path point before `stop` that is not beyond `arc`; at the least `first`."""
    point = max(stop - 1, first)
    while point > first and paths[PATH_ARC, point] > arc:
        point -= 1
    return nonnegative(point)


@device_function
def _nearest_point(lane_ids: Vec, paths: Array, first: int, last: int, x: float, y: float) -> int:
    """Return the earliest of the path points from `first` to `last` that are nearest x, y."""
    least, nearest = broadcast(lane_ids, FAR), broadcast(lane_ids, i32(first))
    for point in range(first, last + 1, width(lane_ids)):
        dx, dy = (
            x - load(lane_ids, paths, (PATH_X, point)),
            y - load(lane_ids, paths, (PATH_Y, point)),
        )
        squared = where(lane_ids + point <= last, dx * dx + dy * dy, FAR)
        nearest = where(squared < least, lane_ids + point, nearest)
        least = minimum(squared, least)
    return nonnegative(min_of(where(least == min_of(least), nearest, last)))


@device_function
def gap_to(
    lane_ids: Vec, paths: Array, bodies: Array, a: int, b: int, here: int, last: int, arc: float
) -> tuple[float, float]:
    """Return the room along `a`'s path up to `b`, or FAR if it is not in the way; and its speed."""
    nearest = _nearest_point(lane_ids, paths, here, last, bodies[body.X, b], bodies[body.Y, b])
    cos, sin = paths[PATH_COS, nearest], paths[PATH_SIN, nearest]
    dx, dy = bodies[body.X, b] - paths[PATH_X, nearest], bodies[body.Y, b] - paths[PATH_Y, nearest]
    along, aside = turn_back(dx, dy, cos, sin)
    rel_cos, rel_sin = turn_back(bodies[body.COS, b], bodies[body.SIN, b], cos, sin)
    long, wide = bodies[body.HALF_LENGTH, b], bodies[body.HALF_WIDTH, b]
    ahead = paths[PATH_ARC, nearest] + along - arc
    gap = ahead - bodies[body.HALF_LENGTH, a] - long * abs(rel_cos) - wide * abs(rel_sin)
    in_the_way = (
        (ahead > ZERO)
        & (abs(aside) < bodies[body.HALF_WIDTH, a] + long * abs(rel_sin) + wide * abs(rel_cos))
        & (abs(bodies[body.BOTTOM, b] - paths[tables.PATH_BOTTOM, nearest]) <= SAME_LEVEL)
        & (arc + gap < paths[PATH_ARC, last])
    )
    return gap if in_the_way else FAR, bodies[body.VX, b] * cos + bodies[body.VY, b] * sin


@device_function
def choose_pace(
    lane_ids: Vec,
    paths: Array,
    spec: Spec,
    actor_spec: ActorSpec,
    actor: Actor,
    bodies: Array,
    tick: int,
) -> None:
    """Set a follower's speed for the coming tick, before anyone moves."""
    a, first = nonnegative(actor_spec.slot), nonnegative(actor_spec.first_path)
    if bodies[body.X, a] == ABSENT:
        return
    last = first + actor_spec.last_logged
    here = point_behind(paths, first, min(first + tick, last) + 1, actor.arc)
    gap, lead_speed = FAR, ZERO
    for slot in range(0, spec.slots, width(lane_ids)):
        x, y = load(lane_ids, bodies, (body.X, slot)), load(lane_ids, bodies, (body.Y, slot))
        ahead, left = seen_from(bodies, a, x, y)
        others = bits_of((ahead > ZERO) & (sqrt(ahead * ahead + left * left) < SIGHT))
        while others:
            b = nonnegative(slot + lowest_bit(lane_ids, others))
            room, speed = gap_to(lane_ids, paths, bodies, a, b, here, last, actor.arc)
            lead_speed = where(room < gap, speed, lead_speed)
            gap = minimum(room, gap)
            others &= others - 1
    desired = max(HASTE * logged_pace(paths, here, last), CRAWL)
    acceleration = max(idm(ON_LOG, actor.speed, desired, gap, lead_speed), -HARDEST_BRAKING)
    actor.speed = max(actor.speed + acceleration * DT, ZERO)


@device_function
def follow(paths: Array, actor_spec: ActorSpec, actor: Actor, bodies: Array, tick: int) -> None:
    """Move a follower on. It replays until it first appears, and leaves where its log ends."""
    a, first = actor_spec.slot, actor_spec.first_path
    last = first + actor_spec.last_logged
    now = min(first + tick, last)
    if bodies[body.REPLAYED, a] != ZERO:
        bodies[body.REPLAYED, a] = f32(paths[tables.PATH_VALID, first + tick] == ZERO)
        actor.arc = paths[PATH_ARC, now]
        actor.speed = logged_pace(paths, now, last)
    elif first + tick > last and actor.arc >= paths[PATH_ARC, last]:
        bodies[body.X, a] = ABSENT
    else:
        arc = min(actor.arc + actor.speed * DT, paths[PATH_ARC, now])
        actor.speed = (arc - actor.arc) / DT
        actor.arc = arc
        point = point_behind(paths, first, now + 1, arc)
        after = min(point + 1, last)
        span = max(paths[PATH_ARC, after] - paths[PATH_ARC, point], f32(1e-6))
        share = (arc - paths[PATH_ARC, point]) / span
        for field in range(body.SIN + 1):  # a path and a body begin with the same five fields
            change = paths[field, after] - paths[field, point]
            bodies[field, a] = paths[field, point] + change * share
        norm = max(length(bodies[body.COS, a], bodies[body.SIN, a]), f32(1e-6))
        bodies[body.COS, a] /= norm
        bodies[body.SIN, a] /= norm
        bodies[body.VX, a] = actor.speed * bodies[body.COS, a]
        bodies[body.VY, a] = actor.speed * bodies[body.SIN, a]
