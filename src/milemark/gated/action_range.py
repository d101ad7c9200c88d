"""The range of each action that a route policy keeps to, which is part of the `ego` group.

The simulator does not enforce it. It settles what the logs hold too little of to learn from.
"""

from milemark.base.arrays import Array
from milemark.gated.layout import LEAST_PUSH, MOST_LEFT, MOST_PUSH, MOST_RIGHT
from milemark.gated.way_round import CREEPING
from milemark.jit.compiler import ONE, ZERO, device_function, f32
from milemark.sim.dynamics import MAX_BRAKING, acceleration_action
from milemark.sim.frames import DT, clip
from milemark.sim.memory.tables import Actor
from milemark.sim.traffic.idm import without_reversing

HALF_STEERING = f32(9.0)  # m/s at which a correction of pure pursuit is at most 0.5
CREEP_SECONDS, CREEP_ACCELERATION = f32(0.6), f32(1.5)  # to reach the creeping speed; m/s2 at most


@device_function
def observe_action_range(
    actor: Actor, steer: float, light_ceiling: float, ticks: int, ego: Array
) -> None:
    """Write the range around the curvature action `steer`, for a step of so many ticks.

    Braking ends at a standstill. For an actor who goes round another, each range is one value.
    """
    least_push, most_push = without_reversing(-MAX_BRAKING, actor, ticks), ONE
    haste = actor.speed / HALF_STEERING
    most_correction = ONE / (ONE + haste * haste)
    if actor.memo != ZERO:
        seconds = max(CREEP_SECONDS, f32(ticks) * DT)
        wanted = min((CREEPING - actor.speed) / seconds, CREEP_ACCELERATION)
        least_push = most_push = max(min(acceleration_action(wanted), light_ceiling), least_push)
        most_correction = ZERO
    ego[LEAST_PUSH], ego[MOST_PUSH] = least_push, most_push
    ego[MOST_LEFT], ego[MOST_RIGHT] = clip(most_correction + steer), clip(most_correction - steer)
