"""Where to wait at a junction whose far side is blocked, so as to block nobody else.

A gridlock needs every one of its cars to stand in the next one's way.
"""

from milemark.base.arrays import Array
from milemark.gated.layout import ConflictZone, Rooms
from milemark.geometry import bodies as body
from milemark.jit.compiler import HALF, ONE, ZERO, device_function, f32, nonnegative
from milemark.sim.frames import FAR
from milemark.sim.memory.tables import Actor, Hazard
from milemark.sim.tasks.route import SAME_WAY, braking_needed

SLOW, SLOW_ONCOMING = f32(3.0), f32(8.0)  # m/s
SOON, LINGERING = f32(3.0), f32(1.0)  # seconds: a blocker is in the way by then, and still is then
MOVING_ON = f32(2.0)  # seconds for which a blocker is taken to keep its speed along the route
ITS_REACH = f32(15.0)  # metres from the route, within which a vehicle's path is kept clear
LATE_BRAKING = f32(5.0)  # m/s2: a driver who would need more drives into that path
PATH_GAP, BLOCKER_GAP = f32(1.0), f32(8.0)  # metres left before a path, and a car across the route


@device_function
def _is_blocker(other: Hazard, bodies: Array) -> bool:
    """Whether another is a slow or oncoming vehicle that will be in the way for a while."""
    b = nonnegative(other.slot)
    is_driven = other.is_vehicle and bodies[body.RECENCY, b] > ZERO
    may_stop = bodies[body.SPEED, b] < (SLOW_ONCOMING if other.rel_cos < -HALF else SLOW)
    return is_driven and may_stop and other.enters < SOON and other.leaves > LINGERING


@device_function
def open_room(other: Hazard, bodies: Array) -> float:
    """Metres of an actor's route that another leaves open for the next seconds; or FAR."""
    if other.is_ahead and other.conflict_gap > -ONE and _is_blocker(other, bodies):
        return other.conflict_gap + MOVING_ON * max(other.conflict_speed, ZERO)
    return FAR


@device_function
def room_before_path(actor: Actor, rooms: Rooms, cut: ConflictZone) -> float:
    """Metres to where an actor should wait before a path that it could not clear; or FAR."""
    is_used = cut.its_gap < ITS_REACH and not cut.faces_red
    can_stop = braking_needed(actor.speed, cut.gap + HALF) < LATE_BRAKING
    if is_used and can_stop and rooms.open_room < cut.clear_gap:
        return cut.gap - PATH_GAP
    return FAR


@device_function
def room_before_blocker(lead: Hazard, entered: ConflictZone, bodies: Array) -> float:
    """Metres to where an actor, who is in nobody's path, should wait for a car across its route."""
    is_across = lead.urgency > ZERO and lead.rel_cos < SAME_WAY
    if is_across and entered.urgency == ZERO and _is_blocker(lead, bodies):
        return lead.gap - BLOCKER_GAP
    return FAR
