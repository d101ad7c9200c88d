"""The goal task: reach the end of one's own log before the scene ends."""

import math

from milemark.base.arrays import Array
from milemark.filters.controlled import GOAL_RADIUS
from milemark.geometry.bodies import BOTTOM, COS, MOVE_X, MOVE_Y, SIN, X, Y
from milemark.jit.compiler import HALF, ONE, ZERO, device_function, f32
from milemark.sim.frames import DT, length, turn_back
from milemark.sim.memory.tables import Actor, Bank, Spec, World
from milemark.sim.tasks import lights

AT_GOAL = f32(GOAL_RADIUS)
HALF_LINE = f32(lights.HALF_LINE)
SAME_LINE = f32(1.0)  # metres: stop points this close are one line with several lights
RIGHT_TURN = f32(0.5)  # the tangent of the goal's bearing from a line, at least


@device_function
def time_left(world: World, spec: Spec) -> float:
    return f32(spec.last_tick - world.tick) * DT


@device_function
def goal_distance(actor: Actor) -> float:
    return length(actor.goal_x - actor.x, actor.goal_y - actor.y)


@device_function
def potential(actor: Actor) -> float:
    """Return the function of the goal's distance whose rise in a step is the `progress` term."""
    return -f32(math.sqrt(goal_distance(actor)))


@device_function
def aim_at_goal(actor: Actor) -> None:
    actor.waits = goal_distance(actor) <= AT_GOAL
    actor.potential = potential(actor)


@device_function
def has_arrived(actor: Actor, out_of_time: bool) -> bool:
    return goal_distance(actor) <= AT_GOAL and (out_of_time or not actor.waits)


@device_function
def runs_red(bank: Bank, world: World, spec: Spec, actor: Actor, bodies: Array, a: int) -> bool:
    """Return whether the centre has just crossed a stop line at which no light allows it."""
    crossed = allowed = False
    for number in range(spec.lights):
        light = bank.lights[spec.first_light + number]
        cos, sin = light.cos, light.sin
        beyond, aside = turn_back(bodies[X, a] - light.x, bodies[Y, a] - light.y, cos, sin)
        is_level = abs(light.z - bodies[BOTTOM, a]) < lights.OTHER_LEVEL
        if (
            is_level
            and abs(aside) < HALF_LINE
            and bodies[COS, a] * cos + bodies[SIN, a] * sin > HALF
        ):
            moved = bodies[MOVE_X, a] * cos + bodies[MOVE_Y, a] * sin
            phase = lights.phase_of(bank, world, spec, number)
            forbids = phase & lights.ENFORCED != 0
            if phase & lights.TURN_ON_RED:
                ahead, left = turn_back(actor.goal_x - light.x, actor.goal_y - light.y, cos, sin)
                forbids = -left < RIGHT_TURN * ahead
            crossed |= forbids and ZERO <= beyond < moved
            allowed |= not forbids and -SAME_LINE < beyond < moved + SAME_LINE
    return crossed and not allowed


@device_function
def write_reward_terms(actor: Actor, terms: Array) -> None:
    """Write a step's terms, in the order of `GoalReward`."""
    touching = actor.collision or actor.offroad
    terms[0] = ONE if actor.terminated and not touching else ZERO
    terms[1] = -ONE if touching else ZERO
    terms[2] = potential(actor) - actor.potential
    terms[3] = -actor.accel_action * actor.accel_action
    terms[4] = -ONE if actor.red_light else ZERO
    actor.potential = potential(actor)
