"""The `ceilings` group: the greatest acceleration action that each of some rules allows.

A ceiling of 1 allows everything. The simulator does not enforce them: a policy reads them, and
learns how far to heed each.
"""

import math

from milemark.base.arrays import Array
from milemark.gated.layout import CEILING_SLOTS, ConflictZone, Rooms
from milemark.geometry import bodies as body
from milemark.geometry.contact import SAME_LEVEL, Box, box_gap, gap_between
from milemark.jit.compiler import HALF, ONE, TWO, ZERO, device_function, f32, nonnegative
from milemark.jit.simd import (
    Vec,
    bits_of,
    load,
    lowest_bit,
    maximum,
    min_of,
    minimum,
    where,
    width,
)
from milemark.routes.points import BEND_SPEED
from milemark.sim.dynamics import MAX_BRAKING, REAR_AXLE, acceleration_action, curvature_limit
from milemark.sim.frames import FAR, LARGEST_TURN, along_arc, to_frame, turn_back
from milemark.sim.memory.tables import Actor, Hazard
from milemark.sim.observe.hazards import IN_THE_WAY
from milemark.sim.tasks import lights
from milemark.sim.tasks.route import SAME_WAY, can_stop_at_amber, field_at, line_gap

# How far an actor can drive on its present arc before it is in someone's way of stopping. Each
# other body claims the stretch in which it could come to rest. Whole boxes are compared, so a
# corner that swings out in a turn counts. The hazards, which measure along the route, miss that.

MARGIN = f32(0.2)  # metres between boxes
NEARING = f32(0.05)  # metres by which a gap must shrink for each metre driven, to count
REACTION, ITS_BRAKING = f32(0.3), f32(4.0)  # seconds and m/s2, with which another would stop
LONGEST_CLAIM = f32(2.0)  # seconds at its present speed
ITS_MAX_CURVATURE = f32(0.25)  # 1/m

Course = tuple[float, float, float]  # an actor's speed, which is positive, curvature and metres


@device_function
def _claim_of(speed: Vec) -> Vec:
    """Metres that someone at this speed claims ahead."""
    return speed * minimum(speed * (HALF / ITS_BRAKING) + REACTION, LONGEST_CLAIM)


@device_function
def driven_on(bodies: Array, b: int, curvature: float, metres: Vec) -> tuple[Vec, Vec, Vec, Vec]:
    """The pose of body `b` once its rear axle has gone so far on an arc."""
    turn = minimum(maximum(metres * curvature, -LARGEST_TURN), LARGEST_TURN)
    ahead, left, turn_cos, turn_sin = along_arc(metres, turn)
    axle = REAR_AXLE * bodies[body.HALF_LENGTH, b]
    cos, sin = bodies[body.COS, b], bodies[body.SIN, b]
    dx, dy = turn_back(ahead + (turn_cos - ONE) * axle, left + turn_sin * axle, cos, -sin)
    new_cos, new_sin = turn_back(turn_cos, turn_sin, cos, -sin)
    return dx + bodies[body.X, b], dy + bodies[body.Y, b], new_cos, new_sin


@device_function
def _claimed_box(bodies: Array, b: int, seconds: Vec) -> tuple[Vec, Vec, Box]:
    """The centre and the box of all that body `b` could cover from so many seconds on."""
    speed = bodies[body.SPEED, b]
    braking = minimum(seconds, speed / MAX_BRAKING)
    least = braking * (speed - braking * (HALF * MAX_BRAKING))
    most = maximum(least, _claim_of(speed))
    curvature = bodies[body.YAW_RATE, b] * bodies[body.IS_VEHICLE, b] / max(speed, ONE)
    curvature = min(max(curvature, -ITS_MAX_CURVATURE), ITS_MAX_CURVATURE)
    x, y, cos, sin = driven_on(bodies, b, curvature, (least + most) * HALF)
    half_length = (most - least) * HALF + bodies[body.HALF_LENGTH, b]
    return x, y, (cos, sin, half_length, bodies[body.HALF_WIDTH, b])


@device_function
def _room_before(
    lane_ids: Vec, stations: Array, bodies: Array, a: int, b: int, course: Course
) -> float:
    """Metres to the last station before body `a` closes in on what `b` claims; or FAR."""
    speed, curvature, reach = course
    spacing, room, gap_now = reach * stations[0], FAR, box_gap(bodies, a, b)
    half_length, half_width = bodies[body.HALF_LENGTH, a], bodies[body.HALF_WIDTH, a]
    box_now = (bodies[body.COS, a], bodies[body.SIN, a], half_length, half_width)
    for first in range(0, len(stations), width(lane_ids)):
        metres = load(lane_ids, stations, (first,)) * reach
        its_x, its_y, claimed = _claimed_box(bodies, b, metres * (ONE / speed))
        x, y, cos, sin = driven_on(bodies, a, curvature, metres)
        gap = gap_between((cos, sin, half_length, half_width), claimed, its_x - x, its_y - y)
        from_here = gap_between(
            box_now, claimed, its_x - bodies[body.X, a], its_y - bodies[body.Y, a]
        )
        closes_in = (gap < min(MARGIN, gap_now)) & (gap < from_here - metres * NEARING)
        room = min(room, min_of(where(closes_in, metres - spacing, FAR)))
    return room


@device_function
def clear_room(
    lane_ids: Vec, stations: Array, bodies: Array, a: int, slots: int, course: Course
) -> float:
    """Metres that body `a` has before the claims of its world's `slots` bodies; or FAR.

    `stations` are the evenly spaced shares of the course's length at which it is tested.
    """
    room, reach = FAR, course[2]
    for first in range(0, slots, width(lane_ids)):
        dx = load(lane_ids, bodies, (body.X, first)) - bodies[body.X, a]
        dy = load(lane_ids, bodies, (body.Y, first)) - bodies[body.Y, a]
        within = _claim_of(load(lane_ids, bodies, (body.SPEED, first)))
        within = within + load(lane_ids, bodies, (body.RADIUS, first))
        within = within + (reach + bodies[body.RADIUS, a] + MARGIN)
        rise = abs(load(lane_ids, bodies, (body.BOTTOM, first)) - bodies[body.BOTTOM, a])
        near = (
            (dx * dx + dy * dy < within * within) & (rise <= SAME_LEVEL) & (lane_ids + first != a)
        )
        near = near & (to_frame(bodies, a, dx, dy)[0] > -bodies[body.HALF_LENGTH, a])
        others = bits_of(near)
        while others:
            b = nonnegative(first + nonnegative(lowest_bit(lane_ids, others)))
            room = min(room, _room_before(lane_ids, stations, bodies, a, b, course))
            others &= others - 1
    return room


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
    accel_action = acceleration_action((wanted - speed) / seconds)
    return accel_action if room > ZERO else min(accel_action, HOLDING)


@device_function
def _bend_ceiling(route: Array, actor: Actor, speed: float) -> float:
    """Allow what reaches the fastest speed for the bend, or the dead end, in half a second."""
    fastest = TOO_FAST * field_at(route, actor.arc + speed * HALF, BEND_SPEED)
    accel_action = acceleration_action((fastest - speed) / HALF)
    return accel_action if fastest > ZERO else min(accel_action, HOLDING)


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
    if other.rel_cos < SAME_WAY and other.leaves * max(speed, TWO) < GONE_BY * other.gap:
        return FAR
    its_braking = max(-its_acceleration, SAFE_BRAKING)
    return other.gap + other.along_speed * abs(other.along_speed) / (TWO * its_braking)


@device_function
def contact_ceiling(
    lane_ids: Vec,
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
    room = clear_room(lane_ids, stations, bodies, a, slots, course)
    return _to_stop_within(room - HALF * (fastest - speed) * seconds, LAST_BRAKING, speed, seconds)


@device_function
def observe_ceilings(
    route: Array,
    actor: Actor,
    rooms: Rooms,
    priority: ConflictZone,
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
