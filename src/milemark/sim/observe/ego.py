"""The `ego` group: what an agent knows of itself, and of its goal or its route."""

import math

from milemark.base.arrays import Array
from milemark.geometry import bodies as body
from milemark.jit.compiler import ONE, TWO, ZERO, device_function, f32
from milemark.routes import points
from milemark.sim import observation
from milemark.sim.dynamics import acceleration_action, steer_action
from milemark.sim.frames import clip, seen_from, to_frame
from milemark.sim.memory.tables import Actor
from milemark.sim.steering import route_steer
from milemark.sim.tasks.goal import goal_distance
from milemark.sim.tasks.route import field_at, pace_of

PER_SPEED = f32(1 / observation.SPEED)
PER_HALF_LENGTH, PER_HALF_WIDTH = f32(2 / observation.LENGTH), f32(2 / observation.WIDTH)
PER_LOG_DISTANCE = f32(1 / observation.LOG_DISTANCE)
PER_SECOND = f32(1 / observation.SECONDS)
PER_MARGIN = f32(1 / observation.MARGIN)
PER_ASIDE = f32(1 / observation.ASIDE)
PER_ACCELERATION = f32(1 / observation.ACCELERATION)


@device_function
def _observe_own(actor: Actor, bodies: Array, a: int, out: Array) -> None:
    out[0] = clip(actor.speed * PER_SPEED)
    out[1] = min(bodies[body.HALF_LENGTH, a] * PER_HALF_LENGTH, ONE)
    out[2] = min(bodies[body.HALF_WIDTH, a] * PER_HALF_WIDTH, ONE)


@device_function
def observe_goal_ego(actor: Actor, bodies: Array, a: int, seconds: float, out: Array) -> None:
    """Write the columns of GOAL_EGO, with `seconds` left in the scene."""
    _observe_own(actor, bodies, a, out)
    ahead, left = seen_from(bodies, a, actor.goal_x, actor.goal_y)
    distance = max(goal_distance(actor), f32(0.01))
    out[3], out[4] = clip(ahead / distance), clip(left / distance)
    out[5] = min(f32(math.log(ONE + distance)) * PER_LOG_DISTANCE, ONE)
    out[6] = steer_action(ahead, left, bodies[body.HALF_LENGTH, a], actor.speed)
    out[7] = min(seconds * PER_SECOND, ONE)
    out[8] = acceleration_action(TWO * (distance - actor.speed * seconds) / (seconds * seconds))


@device_function
def observe_route_ego(
    route: Array, actor: Actor, bodies: Array, a: int, step_seconds: float, out: Array
) -> None:
    """Write the columns of ROUTE_EGO."""
    _observe_own(actor, bodies, a, out)
    cos, sin = field_at(route, actor.arc, points.COS), field_at(route, actor.arc, points.SIN)
    _, route_left = to_frame(bodies, a, cos, sin)
    out[3] = clip(actor.offset * PER_ASIDE)
    out[4] = clip(-route_left * actor.way)
    out[5] = min(actor.desired_speed * PER_SPEED, ONE) * actor.way
    out[6] = route_steer(route, actor, bodies, a, step_seconds, ZERO)
    out[7] = clip((field_at(route, actor.arc, points.BEND_SPEED) - pace_of(actor)) * PER_MARGIN)
    out[8] = clip((actor.allowed_speed - pace_of(actor)) * PER_MARGIN)
    out[9] = f32(actor.speed_limit > ZERO)
    out[10] = clip(bodies[body.ACCELERATION, a] * PER_ACCELERATION)
    out[11] = actor.steer
