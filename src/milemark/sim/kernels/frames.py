"""Small geometry that the other pieces share."""

import math

from milemark.arrays import Array
from milemark.geometry.bodies import COS, SIN, X, Y
from milemark.geometry.jit import ONE, f32, natural, shared
from milemark.geometry.simd import least, most
from milemark.scene import TIME_STEP
from milemark.sim.tables import SLOT, WORLD, Layout, State

DT = f32(TIME_STEP)
FAR = f32(1e30)


@shared
def clip(value: float) -> float:
    return least(most(value, -ONE), ONE)


@shared
def length(x: float, y: float) -> float:
    return f32(math.sqrt(x * x + y * y))


@shared
def turn_back(x: float, y: float, cos: float, sin: float) -> tuple[float, float]:
    """A world vector as forward and left of a heading."""
    return x * cos + y * sin, y * cos - x * sin


@shared
def to_frame(bodies: Array, a: int, x: float, y: float) -> tuple[float, float]:
    return turn_back(x, y, bodies[COS, a], bodies[SIN, a])


@shared
def place_of(layout: Layout, n: int) -> tuple[int, int]:
    """A row's world and slot."""
    return natural(layout.rows[n, WORLD]), natural(layout.rows[n, SLOT])


@shared
def to_goal(state: State, bodies: Array, n: int, a: int) -> tuple[float, float]:
    """The world vector from row `n`, whose body is `a`."""
    return state.goal_x[n] - bodies[X, a], state.goal_y[n] - bodies[Y, a]
