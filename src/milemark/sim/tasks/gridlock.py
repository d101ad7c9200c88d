"""Gridlocks: rings of standing cars, each of which has the next in its way."""

from milemark.base.arrays import Array
from milemark.geometry.bodies import HALF_LENGTH, HELD_BY, RADIUS, RECENCY, X, Y
from milemark.jit.compiler import ZERO, device_function, f32, nonnegative
from milemark.sim.frames import length
from milemark.sim.memory.tables import Actor
from milemark.sim.tasks.law import place_of

LONG_STANDING = f32(0.6)  # the recency of a car that has stood for 2 s
CLOSE = f32(10.0)  # metres between bumpers
IN_THE_WAY = f32(0.4)  # metres between sides
LONGEST_RING = 8


@device_function
def note_blocker(route: Array, actor: Actor, bodies: Array, a: int, slots: int) -> None:
    """Note whom body `a` has been standing behind, if anyone."""
    bodies[HELD_BY, a], nearest = ZERO, CLOSE + bodies[HALF_LENGTH, a]
    for b in range(slots if bodies[RECENCY, a] < LONG_STANDING else 0):
        radius = bodies[RADIUS, b]
        if b != a and length(bodies[X, b] - actor.x, bodies[Y, b] - actor.y) < nearest + radius:
            ahead, offset, across, _ = place_of(route, actor, bodies, a, b)
            if ahead > ZERO and abs(offset - actor.offset) < across + IN_THE_WAY:
                bodies[HELD_BY, a], nearest = f32(b + 1), ahead - radius


@device_function
def is_in_gridlock(bodies: Array, a: int) -> bool:
    b = nonnegative(a)
    for _ in range(LONGEST_RING):
        if bodies[HELD_BY, b] == ZERO:
            return False
        b = nonnegative(int(bodies[HELD_BY, b]) - 1)
        if b == a:
            return True
    return False
