"""The intelligent driver model, and the driver that uses it to follow a route lawfully."""

import math

from milemark.base.arrays import Array
from milemark.geometry.bodies import HALF_LENGTH
from milemark.jit.compiler import HALF, ONE, TWO, ZERO, device_function, f32
from milemark.routes.points import BEND_SPEED, NO_LINE
from milemark.sim.dynamics import MAX_BRAKING, acceleration_action
from milemark.sim.frames import DT, FAR
from milemark.sim.memory.tables import Actor, ActorSpec, Bank, Hazard, Spec, World
from milemark.sim.observe.hazards import CROSSING, LEAD, SECOND_CROSSING
from milemark.sim.steering import route_steer
from milemark.sim.tasks import route as task

# Acceleration and comfortable braking in m/s2, the standing gap in metres, the headway in seconds.
Manner = tuple[float, float, float, float]
ON_ROUTE = (f32(1.8), f32(2.2), f32(2.0), f32(1.1))
EASING_OFF = f32(2.5)  # m/s2: the most that it brakes for being over its desired speed
CREEP = f32(3.0)  # m/s: the least that it counts on, in judging when it would reach a conflict
MARGIN = f32(1.0)  # seconds that it leaves to someone who crosses its route


@device_function
def idm(manner: Manner, speed: float, desired: float, gap: float, lead_speed: float) -> float:
    """The intelligent driver model's acceleration, in m/s2."""
    acceleration, braking, standing_gap, headway = manner
    free = speed / desired
    closing = (speed - lead_speed) / (TWO * f32(math.sqrt(acceleration * braking)))
    crowding = (standing_gap + max(speed * (headway + closing), ZERO)) / max(gap, f32(0.01))
    return acceleration * (ONE - free * free * free * free - crowding * crowding)


@device_function
def _gives_way(other: Hazard, speed: float, half_length: float) -> bool:
    """Whether to wait for someone who will cross: first come first served, if one can stop."""
    if other.urgency == ZERO or other.conflict_gap < -HALF * half_length:
        return False
    arrives = max(other.conflict_gap, ZERO) / max(speed, CREEP)
    can_stop = task.braking_needed(speed - other.conflict_speed, other.conflict_gap) < MAX_BRAKING
    return can_stop and other.enters < arrives + MARGIN and other.leaves > arrives - MARGIN


@device_function
def _behind(speed: float, gap: float, lead_speed: float) -> float:
    return idm(ON_ROUTE, speed, FAR, gap, lead_speed)


@device_function
def without_reversing(acceleration: float, actor: Actor, ticks: int) -> float:
    """The action for this acceleration along the route, which brakes only to a standstill."""
    return acceleration_action(
        max(acceleration, -actor.coming_speed * actor.way / (f32(ticks) * DT)) * actor.way
    )


@device_function
def _free_road(route: Array, actor: Actor, cruising: float) -> float:
    desired = min(cruising, task.field_at(route, actor.arc, BEND_SPEED))
    speed = max(task.pace_of(actor), ZERO)
    return max(idm(ON_ROUTE, speed, max(desired, f32(0.01)), FAR, ZERO), -EASING_OFF)


@device_function
def idm_acceleration(
    route: Array, actor: Actor, hazards: Array, phase: int, half_length: float, cruising: float
) -> float:
    """The m/s2 of a driver who wants `cruising` m/s, and heeds others, signs and the next light."""
    speed, acceleration = max(task.pace_of(actor), ZERO), _free_road(route, actor, cruising)
    gap = task.stopping_gap(phase, actor, half_length)
    if gap < NO_LINE:
        acceleration = min(acceleration, _behind(speed, gap + ON_ROUTE[2], ZERO))
    lead = hazards[LEAD]
    if lead.urgency > ZERO:
        acceleration = min(acceleration, _behind(speed, lead.gap, lead.along_speed))
    for slot in (CROSSING, SECOND_CROSSING):
        other = hazards[slot]
        if _gives_way(other, speed, half_length):
            pace = max(other.conflict_speed, ZERO)
            room = other.conflict_gap - pace * other.enters * HALF
            acceleration = min(acceleration, _behind(speed, max(room, ONE), pace))
    return acceleration


@device_function
def idm_actions(
    bank: Bank,
    world: World,
    spec: Spec,
    actor_spec: ActorSpec,
    actor: Actor,
    bodies: Array,
    route: Array,
    hazards: Array,
    ticks: int,
    blind: bool,
) -> tuple[float, float]:
    """Follow the route at the desired speed. Unless `blind`, heed lights, signs and others."""
    cruising = task.lawful_speed(route, actor, actor.arc) * actor_spec.speed_factor
    if blind:
        acceleration = _free_road(route, actor, cruising)
    else:
        phase, half_length = (
            task.light_ahead(bank, world, spec, actor),
            bodies[HALF_LENGTH, actor_spec.slot],
        )
        acceleration = idm_acceleration(route, actor, hazards, phase, half_length, cruising)
    accel_action = without_reversing(acceleration, actor, ticks)
    return accel_action, route_steer(
        route, actor, bodies, actor_spec.slot, f32(ticks) * DT, actor_spec.lane_offset
    )
