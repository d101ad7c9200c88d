"""The `ceilings` group: the greatest acceleration action that each of some rules allows.

A ceiling of 1 allows everything. The simulator does not enforce them: a policy reads them, and
learns how far to heed each.
"""

import math

from milemark.base.arrays import Array
from milemark.gated.clearance import clear_room
from milemark.gated.layout import CEILING_SLOTS, Cut, Rooms
from milemark.jit.compiler import HALF, ONE, TWO, ZERO, device_function, f32
from milemark.jit.simd import Vec
from milemark.routes.points import BEND_SPEED
from milemark.sim.dynamics import acceleration_action, curvature_limit
from milemark.sim.frames import FAR
from milemark.sim.memory.tables import Actor, Hazard
from milemark.sim.observe.hazards import IN_THE_WAY
from milemark.sim.tasks import lights
from milemark.sim.tasks.route import SAME_WAY, can_stop_at_amber, field_at, line_gap

BEND, LIGHT, LEAD, CONTACT, GIVING_WAY, KEEPING_CLEAR = range(len(CEILING_SLOTS))
HOLDING = f32(-0.15)  # the action that keeps a car at rest, with a margin
TOO_FAST = f32(1.3)  # times the speed for a bend
RED_BRAKING = f32(4.0)  # m/s2
YIELD_BRAKING, YIELD_GAP, MOST_YIELDING = f32(2.8), f32(0.3), f32(-0.7)  # m/s2, metres, an action
SAFE_BRAKING, SAFE_GAP = f32(4.0), f32(0.9)  # m/s2 and metres, behind the lead
GONE_BY = f32(0.7)  # of the time to reach it: one who has crossed the route by then is no danger
LAST_BRAKING, SPEEDING_UP = f32(5.0), f32(2.0)  # m/s2, before a contact; in the step before that
SPARE_ARC, LONGEST_ARC = f32(0.3), f32(12.0)  # metres. Further on, the route leaves the arc


@device_function
def _to_stop_within(gap: float, braking: float, speed: float, seconds: float) -> float:
    """The action for a step of these seconds, after which such braking still stops within `gap`."""
    room = gap - speed * seconds
    wanted = f32(math.sqrt(TWO * braking * max(room, ZERO)))
    push = acceleration_action((wanted - speed) / seconds)
    return push if room > ZERO else min(push, HOLDING)


@device_function
def _bend_ceiling(route: Array, actor: Actor, speed: float) -> float:
    """Allow what reaches the fastest speed for the bend, or the dead end, in half a second."""
    fastest = TOO_FAST * field_at(route, actor.arc + speed * HALF, BEND_SPEED)
    push = acceleration_action((fastest - speed) / HALF)
    return push if fastest > ZERO else min(push, HOLDING)


@device_function
def _light_ceiling(
    phase: int, actor: Actor, half_length: float, speed: float, seconds: float
) -> float:
    colour, gap = lights.shown_colour(phase), line_gap(actor, actor.light_arc, half_length)
    if phase & lights.YIELD:
        return ONE
    if colour == lights.RED:
        return _to_stop_within(gap + HALF, RED_BRAKING, speed, seconds)
    if colour == lights.AMBER and can_stop_at_amber(actor, gap, half_length):
        return _to_stop_within(gap + HALF, YIELD_BRAKING, speed, seconds)
    return ONE


@device_function
def _to_wait_within(gap: float, speed: float, seconds: float) -> float:
    return max(_to_stop_within(gap, YIELD_BRAKING, speed, seconds), MOST_YIELDING)


@device_function
def safe_room(other: Hazard, its_acceleration: float, speed: float) -> float:
    """Metres to where someone in an actor's way would stop, if they braked hard now; or FAR."""
    if not other.is_ahead or other.gap <= -ONE:
        return FAR
    if other.side_gap > (ZERO if other.gap > TWO else IN_THE_WAY):  # from afar, it can still steer
        return FAR
    if other.facing < SAME_WAY and other.leaves * max(speed, TWO) < GONE_BY * other.gap:
        return FAR
    its_braking = max(-its_acceleration, SAFE_BRAKING)
    return other.gap + other.along_speed * abs(other.along_speed) / (TWO * its_braking)


@device_function
def contact_ceiling(
    iota: Vec,
    stations: Array,
    seconds: float,
    bodies: Array,
    a: int,
    slots: int,
    actor: Actor,
    pursuit: float,
) -> float:
    """The ceiling for an actor whose steering lies between its last action and `pursuit`."""
    speed = max(actor.speed, ZERO)
    fastest = speed + SPEEDING_UP * seconds
    reach = fastest * (seconds + fastest * (HALF / LAST_BRAKING)) + SPARE_ARC
    curvature = HALF * (actor.steer + pursuit) * curvature_limit(speed)
    course = (fastest, curvature, min(reach, LONGEST_ARC))
    room = clear_room(iota, stations, bodies, a, slots, course)
    return _to_stop_within(room - HALF * (fastest - speed) * seconds, LAST_BRAKING, speed, seconds)


@device_function
def observe_ceilings(
    route: Array,
    actor: Actor,
    rooms: Rooms,
    priority: Cut,
    phase: int,
    half_length: float,
    seconds: float,
    out: Array,
) -> None:
    """Write one row's ceilings but CONTACT, for a step of these seconds."""
    speed = max(actor.speed, ZERO)
    out[BEND] = _bend_ceiling(route, actor, speed)
    out[LIGHT] = _light_ceiling(phase, actor, half_length, speed, seconds)
    before_priority = priority.gap - YIELD_GAP if priority.urgency > ZERO else FAR
    out[GIVING_WAY] = _to_wait_within(before_priority, speed, seconds)
    out[KEEPING_CLEAR] = _to_wait_within(rooms.waiting_room, speed, seconds)
    out[LEAD] = _to_stop_within(rooms.safe_room - SAFE_GAP, SAFE_BRAKING, speed, seconds)
