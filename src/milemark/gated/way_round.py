"""The way round a standing vehicle, for an actor who would otherwise wait for it for ever.

Two cars that meet nose to nose in a junction are each on the other's route. Braking and speeding up
cannot part them, so one has to leave its route for a few metres.
"""

from milemark.base.arrays import Array
from milemark.gated.ceilings import clear_room, driven_on
from milemark.geometry import bodies as body
from milemark.jit.compiler import HALF, ONE, ZERO, device_function, f32, nonnegative
from milemark.jit.simd import Vec
from milemark.routes.points import LEFT_ROOM, RIGHT_ROOM, locate
from milemark.sim.dynamics import curvature_limit
from milemark.sim.frames import FAR, clip
from milemark.sim.memory.tables import Actor, Hazard
from milemark.sim.tasks.gridlock import CLOSE, LONG_STANDING
from milemark.sim.tasks.route import SAME_WAY, field_at

CREEPING = f32(1.5)  # m/s
RECENCY_AFTER_5_S, RECENCY_AFTER_6_5_S = (
    f32(0.3),
    f32(0.2),
)  # the recency of one who has stood for 5 s, and 6.5 s
NEARBY = f32(2.0)  # metres between the circles around two bodies
LONGEST_ARC, MOST_TURN = f32(4.0), f32(0.55)  # metres and radians of an arc that must be free
FURTHEST_ASIDE, EDGE_GAP = f32(3.5), f32(0.4)  # metres from the route, and from a road edge
STEERING_STEP = f32(0.125)  # between the curvature actions that are tried
TRIES = 33  # enough to reach full lock to one side from full lock to the other


@device_function
def _stays_on_road(
    route: Array, actor: Actor, bodies: Array, a: int, curvature: float, metres: float
) -> bool:
    """Whether an actor's nose keeps near its route and off the road edges, on this arc."""
    for share in (HALF, ONE):
        x, y, cos, sin = driven_on(bodies, a, curvature, metres * share)
        nose = bodies[body.HALF_LENGTH, a]
        arc, offset = locate(route, actor.arc, x + cos * nose, y + sin * nose)
        room = field_at(route, arc, LEFT_ROOM if offset > ZERO else RIGHT_ROOM)
        if abs(offset) > min(FURTHEST_ASIDE, room - bodies[body.HALF_WIDTH, a] - EDGE_GAP):
            return False
    return True


@device_function
def _stands_across(lead: Hazard, bodies: Array) -> bool:
    """Whether the lead is a vehicle that stands close ahead, and is no part of a queue."""
    if lead.urgency == ZERO or not lead.is_vehicle:
        return False
    has_stood = bodies[body.RECENCY, nonnegative(lead.slot)] < LONG_STANDING
    return has_stood and lead.gap < CLOSE and lead.rel_cos < SAME_WAY


@device_function
def _has_its_turn(lead: Hazard, is_blocked: bool, bodies: Array, a: int, slots: int) -> bool:
    """Whether an actor has waited for long enough, and everyone nearby stands too.

    The longer of two vehicles waits for longer, so that they do not set off together.
    """
    half_length = bodies[body.HALF_LENGTH, a]
    is_shorter = is_blocked and half_length < bodies[body.HALF_LENGTH, nonnegative(lead.slot)]
    if bodies[body.RECENCY, a] >= (RECENCY_AFTER_5_S if is_shorter else RECENCY_AFTER_6_5_S):
        return False
    for b in range(slots):
        dx, dy = bodies[body.X, b] - bodies[body.X, a], bodies[body.Y, b] - bodies[body.Y, a]
        within = bodies[body.RADIUS, a] + bodies[body.RADIUS, b] + NEARBY
        if dx * dx + dy * dy < within * within and bodies[body.RECENCY, b] == ONE:
            return False
    return True


@device_function
def find_way_round(
    lane_ids: Vec,
    stations: Array,
    route: Array,
    actor: Actor,
    lead: Hazard,
    bodies: Array,
    a: int,
    slots: int,
    pursuit: float,
    contact_ceiling: float,
) -> float:
    """Return the free curvature action nearest to `pursuit`. `actor.memo` is 1 if it goes round."""
    is_blocked = _stands_across(lead, bodies)
    is_wedged = contact_ceiling <= ZERO
    is_held_up = is_blocked or is_wedged
    if not (
        actor.memo != ZERO or (is_held_up and _has_its_turn(lead, is_blocked, bodies, a, slots))
    ):
        return pursuit
    actor.memo = ZERO
    for attempt in range(TRIES):
        steps = (attempt + 1) >> 1
        wanted = pursuit + STEERING_STEP * f32(-steps if attempt & 1 else steps)
        if abs(wanted) > ONE + HALF * STEERING_STEP:
            continue
        steer = clip(wanted)
        curvature = steer * curvature_limit(actor.speed)
        metres = MOST_TURN / max(abs(curvature), MOST_TURN / LONGEST_ARC)
        if clear_room(lane_ids, stations, bodies, a, slots, (CREEPING, curvature, metres)) < FAR:
            continue
        if attempt == 0 and not is_blocked:  # the route itself is free again
            break
        if _stays_on_road(route, actor, bodies, a, curvature, metres):
            actor.memo = ONE
            return steer
    return pursuit
