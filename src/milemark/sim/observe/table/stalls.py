"""The forecast for one who stands: will it move on with the traffic, or is it a stall?"""

from milemark.base.arrays import Array
from milemark.geometry import bodies as body
from milemark.jit.compiler import ZERO, device_function, f32, nonnegative
from milemark.routes import points
from milemark.routes.points import IN_JUNCTION, SPACING
from milemark.sim.frames import seen_from, to_frame
from milemark.sim.observe.passes import Viewer
from milemark.sim.tasks import lights
from milemark.sim.tasks.law import place_of
from milemark.sim.tasks.route import SAME_WAY, field_at

STANDING = f32(0.5)  # m/s
PARKED_OFFSET = f32(1.0)  # metres from the route, of one that has never moved
QUEUE_GAP, QUEUE_ASIDE = f32(10.0), f32(1.6)  # metres to the next in a queue: ahead, and aside
QUEUE = 3  # so many in a row are a queue, whatever they wait for
JUNCTION_POINTS, LINE_METRES = 7, f32(20.0)  # ahead, within which either is a reason to wait
SHORT_STOP, LONG_WAIT = f32(2.5), f32(10.0)  # seconds: with no reason to wait, and with one
NOBODY = -1


@device_function
def _next_in_line(bodies: Array, slots: int, a: int, b: int) -> int:
    """Return the nearest road user just ahead of body `b`, other than `a`; or NOBODY."""
    found, nearest = NOBODY, bodies[body.HALF_LENGTH, b] + QUEUE_GAP
    for other in range(slots):
        ahead, left = seen_from(bodies, b, bodies[body.X, other], bodies[body.Y, other])
        is_alive = bodies[body.IS_VEHICLE, other] + bodies[body.RECENCY, other] > ZERO
        tail = ahead - bodies[body.HALF_LENGTH, other]
        if other != a and is_alive and ahead > ZERO and tail < nearest and abs(left) < QUEUE_ASIDE:
            found, nearest = other, tail
    return found


@device_function
def _has_reason_to_wait(me: Viewer, arc: float) -> bool:
    """Return whether a stop line or a junction lies just beyond an arc of the route."""
    is_near = False
    for line in (points.LIGHT_ARC, points.SIGN_ARC):
        is_near |= field_at(me.route, arc - SPACING, line) < arc + LINE_METRES
    for point in range(JUNCTION_POINTS):
        is_near |= field_at(me.route, arc + f32(point) * SPACING, points.CROSSING) > IN_JUNCTION
    return is_near


@device_function
def is_stall(me: Viewer, phase: int, b: int) -> bool:
    """Return whether a standing body is forecast to stay. `phase` is that of the next light."""
    actor, bodies = me.actor, me.bodies
    has_moved = bodies[body.RECENCY, b] > ZERO
    has_stayed = not has_moved or bodies[body.STOOD, b] >= SHORT_STOP
    ahead, offset, _, _ = place_of(me.route, actor, bodies, me.a, b)
    _, _, cos, sin = points.pose_at(me.route, actor.arc + ahead)
    is_traffic = bodies[body.IS_VEHICLE, b] != ZERO and to_frame(bodies, b, cos, sin)[0] > SAME_WAY
    if not (is_traffic and has_stayed) or (abs(offset) > PARKED_OFFSET and not has_moved):
        return has_stayed
    if lights.shown_colour(phase) in (lights.RED, lights.AMBER):
        return False
    head = nonnegative(b)
    for place in range(1, QUEUE + 1):
        following = _next_in_line(bodies, me.spec.slots, me.a, head)
        if following == NOBODY:
            break
        head = nonnegative(following)
        if place == QUEUE - 1 or bodies[body.SPEED, head] > STANDING:
            return False
    head_arc = actor.arc + place_of(me.route, actor, bodies, me.a, head)[0]
    return actor.waited >= LONG_WAIT or not _has_reason_to_wait(me, head_arc)
