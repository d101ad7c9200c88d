"""Small geometry that the other pieces share."""

import math

from milemark.base.arrays import Array
from milemark.geometry.bodies import COS, SIN, X, Y
from milemark.jit.compiler import ONE, device_function, f32, nonnegative
from milemark.jit.simd import maximum, minimum
from milemark.scene import TIME_STEP
from milemark.sim.tables import SLOT, WORLD, Layout, State

DT = f32(TIME_STEP)
FAR = f32(1e30)


@device_function
def clip(value: float) -> float:
    return minimum(maximum(value, -ONE), ONE)


@device_function
def length(x: float, y: float) -> float:
    return f32(math.sqrt(x * x + y * y))


@device_function
def turn_back(x: float, y: float, cos: float, sin: float) -> tuple[float, float]:
    """A world vector as forward and left of a heading."""
    return x * cos + y * sin, y * cos - x * sin


@device_function
def to_frame(bodies: Array, a: int, x: float, y: float) -> tuple[float, float]:
    return turn_back(x, y, bodies[COS, a], bodies[SIN, a])


@device_function
def place_of(layout: Layout, n: int) -> tuple[int, int]:
    """A row's world and slot."""
    return nonnegative(layout.rows[n, WORLD]), nonnegative(layout.rows[n, SLOT])


@device_function
def to_goal(state: State, bodies: Array, n: int, a: int) -> tuple[float, float]:
    """The world vector from row `n`, whose body is `a`."""
    return state.goal_x[n] - bodies[X, a], state.goal_y[n] - bodies[Y, a]
