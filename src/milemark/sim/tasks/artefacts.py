"""Contacts that are the log's fault: a logged agent appears where nobody could have avoided it."""

from milemark.base.arrays import Array
from milemark.geometry import bodies as body
from milemark.geometry.contact import NOTHING, bodies_touch, body_hit
from milemark.jit.compiler import TWO, ZERO, device_function, f32, nonnegative
from milemark.jit.simd import Vec
from milemark.sim.dynamics import MAX_BRAKING, REACTION_SECONDS
from milemark.sim.frames import DT
from milemark.sim.memory.tables import HISTORY, NEVER, PAST_SPEED, Actor, Spec, World


@device_function
def _came_too_late(world: World, history: Array, age: int) -> bool:
    """Return whether a body that appeared `age` ticks ago did so within the stopping distance."""
    if age >= min(world.tick - world.first_tick, HISTORY):
        return False
    metres = ZERO
    for back in range(age):
        metres += history[PAST_SPEED, (world.tick - back) & (HISTORY - 1)] * DT
    speed = history[PAST_SPEED, (world.tick - age) & (HISTORY - 1)]
    stopping = speed * (REACTION_SECONDS + speed / (TWO * MAX_BRAKING))
    return f32(age) * DT <= REACTION_SECONDS or metres < stopping


@device_function
def real_contact(
    iota: Vec, world: World, spec: Spec, actor: Actor, history: Array, bodies: Array, a: int
) -> int:
    """Return the body that `a` has touched in this tick, or NOTHING. An artefact is only noted."""
    history[PAST_SPEED, world.tick & (HISTORY - 1)] = abs(actor.speed)
    if actor.artefact != NEVER and not bodies_touch(0, bodies, a, nonnegative(actor.artefact)):
        actor.artefact = NEVER
    other = body_hit(iota, bodies, a, spec.slots, actor.artefact)
    if other == NOTHING or spec.is_generated:
        return other
    if not _came_too_late(world, history, int(bodies[body.AGE, nonnegative(other)])):
        return other
    actor.artefact = other
    if actor.artefact_tick == NEVER:
        actor.artefact_tick = world.tick
    return NOTHING
