"""Where others are along an actor's route, now and at some moments ahead.

Everyone is placed by their arc along the route and their offset from it. The forecast knows only
the present and the recent past: each keeps their acceleration and their rate of turning for a
while, and then goes straight on.
"""

from typing import NamedTuple

from milemark.base.arrays import Array
from milemark.geometry import bodies as body
from milemark.jit.compiler import HALF, ONE, TWO, ZERO, device_function, f32, i32, nonnegative
from milemark.jit.simd import (
    Vec,
    broadcast,
    gather,
    maximum,
    minimum,
    where,
)
from milemark.routes import points
from milemark.routes.points import FIELDS, SPACING, point_at
from milemark.sim.frames import FAR, LARGEST_TURN, along_arc, clip, turn_back
from milemark.sim.memory.tables import Actor

WINDOW = 24  # route points against which others are placed; their spacing grows with speed
MERGING = f32(20.0)  # metres within which an actor is taken to come back near its route
STANDING = f32(0.4)  # m/s
STEADY_SECONDS, TURN_SECONDS = f32(2.5), f32(3.0)
YAW_NOISE = f32(0.015)  # rad/s

Window = tuple[int, int, int]  # first, stop and stride, in a flat route


class RelativePlace(NamedTuple):
    """Where another body is, in metres from an actor."""

    ahead: Vec  # along the route
    aside: Vec  # to the left of the actor's own line
    long: Vec  # how far apart the centres are when the boxes touch: along the route
    wide: Vec  # and across it


@device_function
def route_window(route: Array, actor: Actor) -> tuple[Window, float]:
    """The route points to place others against, and the metres ahead that they cover."""
    stride = 1 if actor.speed < f32(5.0) else 2 if actor.speed < f32(16.0) else 3
    first = point_at(len(route) // FIELDS, actor.arc - TWO * SPACING * f32(stride))
    stop = min(first + WINDOW * stride * FIELDS, len(route))
    return (first, stop, stride * FIELDS), f32((WINDOW - 3) * stride) * SPACING


@device_function
def place_on_route(
    lane_ids: Vec, route: Array, window: Window, actor: Actor, x: Vec, y: Vec
) -> tuple[Vec, Vec, Vec]:
    """Positions as metres ahead of an actor and left of its line, and their nearest points."""
    nearest, place = broadcast(lane_ids, FAR), broadcast(lane_ids, i32(0))
    for point in range(window[0], window[1], window[2]):
        dx, dy = x - route[nonnegative(point) + points.X], y - route[nonnegative(point) + points.Y]
        squared = dx * dx + dy * dy
        place = where(squared < nearest, i32(point), place)
        nearest = minimum(squared, nearest)
    dx, dy = x - gather(route, points.X, place), y - gather(route, points.Y, place)
    along, left = turn_back(
        dx, dy, gather(route, points.COS, place), gather(route, points.SIN, place)
    )
    ahead = gather(route, points.ARC, place) + along - actor.arc
    merged = minimum(maximum(ahead * (ONE / MERGING), ZERO), ONE)
    own_line = merged * (clip(actor.offset) - actor.offset) + actor.offset
    return ahead, left - own_line, place


@device_function
def reaches(bodies: Array, a: int, b: int, rel_cos: Vec, rel_sin: Vec) -> tuple[Vec, Vec]:
    """How far apart two centres are when their boxes touch: along the route, and across it."""
    long, wide = bodies[body.HALF_LENGTH, b], bodies[body.HALF_WIDTH, b]
    along = abs(rel_cos) * long + abs(rel_sin) * wide + bodies[body.HALF_LENGTH, a]
    return along, abs(rel_sin) * long + abs(rel_cos) * wide + bodies[body.HALF_WIDTH, a]


@device_function
def _course(bodies: Array, b: int, seconds: Vec) -> tuple[Vec, Vec, Vec, Vec]:
    """Where a moving body will be, and the cosine and sine of its heading then."""
    speed = bodies[body.SPEED, b]
    acceleration = min(max(bodies[body.ACCELERATION, b], f32(-5.0)), f32(2.5))
    lasts = min(STEADY_SECONDS, speed / -acceleration if acceleration < ZERO else FAR)
    changing = minimum(seconds, lasts)
    travel = seconds * speed + changing * acceleration * (seconds - changing * HALF)
    yaw_rate = bodies[body.YAW_RATE, b] * bodies[body.IS_VEHICLE, b]
    yaw_rate -= min(max(yaw_rate, -YAW_NOISE), YAW_NOISE)
    pace = max(speed, f32(3.0))
    curved = minimum(travel, pace * min(TURN_SECONDS, LARGEST_TURN / max(abs(yaw_rate), f32(1e-6))))
    ahead, left, turn_cos, turn_sin = along_arc(curved, curved * (yaw_rate / pace))
    ahead, left = ahead + (travel - curved) * turn_cos, left + (travel - curved) * turn_sin
    dx, dy = turn_back(ahead, left, bodies[body.VX, b] / speed, -bodies[body.VY, b] / speed)
    cos, sin = turn_back(turn_cos, turn_sin, bodies[body.COS, b], -bodies[body.SIN, b])
    return dx + bodies[body.X, b], dy + bodies[body.Y, b], cos, sin


@device_function
def place_to_come(
    lane_ids: Vec,
    route: Array,
    window: Window,
    actor: Actor,
    bodies: Array,
    a: int,
    b: int,
    now: RelativePlace,
    seconds: Vec,
) -> RelativePlace:
    """Return where body `b` will be in so many seconds, from where body `a` is now."""
    if bodies[body.SPEED, b] < STANDING:
        ahead, aside = broadcast(lane_ids, now.ahead), broadcast(lane_ids, now.aside)
        return RelativePlace(
            ahead, aside, broadcast(lane_ids, now.long), broadcast(lane_ids, now.wide)
        )
    x, y, cos, sin = _course(bodies, b, seconds)
    ahead, aside, point = place_on_route(lane_ids, route, window, actor, x, y)
    rel_cos, rel_sin = turn_back(
        cos, sin, gather(route, points.COS, point), gather(route, points.SIN, point)
    )
    long, wide = reaches(bodies, a, b, rel_cos, rel_sin)
    return RelativePlace(ahead, aside, long, wide)
