"""Gridlocks: rings of standing cars, each of which has the next in its way."""

from milemark.base.arrays import Array
from milemark.geometry.bodies import HELD_BY, RECENCY
from milemark.jit.compiler import ZERO, device_function, f32, nonnegative
from milemark.sim.memory.tables import Hazard

LONG_STANDING = f32(0.6)  # the recency of a car that has stood for 2 s
CLOSE = f32(10.0)  # metres between bumpers
LONGEST_RING = 8


@device_function
def note_blocker(lead: Hazard, bodies: Array, a: int) -> None:
    """Note whom body `a` has been standing behind, if anyone."""
    is_held = lead.urgency > ZERO and lead.gap < CLOSE and bodies[RECENCY, a] < LONG_STANDING
    bodies[HELD_BY, a] = f32(lead.slot + 1) if is_held else ZERO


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
