"""Actions that take effect some ticks after they are given. Until the first does, a car coasts."""

from milemark.base.arrays import Array
from milemark.jit.compiler import ZERO, device_function
from milemark.sim.dynamics import acceleration_of
from milemark.sim.frames import DT
from milemark.sim.memory.tables import HISTORY, PAST_ACCEL, PAST_STEER, Actor


@device_function
def action_given(history: Array, age: int) -> tuple[float, float]:
    """Return the action that was given for the tick `age` of an episode."""
    if age < 0:
        return ZERO, ZERO
    return history[PAST_ACCEL, age & (HISTORY - 1)], history[PAST_STEER, age & (HISTORY - 1)]


@device_function
def take_action(actor: Actor, history: Array, delay: int) -> tuple[float, float]:
    """Keep an actor's action for this tick, and return the one that takes effect in it."""
    history[PAST_ACCEL, actor.age & (HISTORY - 1)] = actor.accel_action
    history[PAST_STEER, actor.age & (HISTORY - 1)] = actor.steer
    actor.age += 1
    return action_given(history, actor.age - 1 - delay)


@device_function
def coming_speed(actor: Actor, history: Array, delay: int) -> float:
    """Return an actor's speed once all the actions that it has given have taken effect."""
    speed = actor.speed
    for age in range(actor.age - delay, actor.age):
        speed += acceleration_of(action_given(history, age)[0]) * DT
    return speed
