"""Small geometry that the kernels share."""

import math

from milemark.base.arrays import Array
from milemark.geometry.bodies import COS, SIN, X, Y
from milemark.jit.compiler import HALF, ONE, device_function, f32
from milemark.jit.simd import Vec, maximum, minimum
from milemark.scene import TIME_STEP

DT = f32(TIME_STEP)
FAR = f32(1e30)
ONE_MINUS_EPS = f32(1 - 2e-6)  # keeps rounding from taking a value past 1
LARGEST_TURN = f32(1.2)  # radians, up to which `along_arc` is good to 3%

Pose = tuple[float, float, float, float]  # x, y, and the heading's cosine and sine


@device_function
def clip(value: Vec) -> Vec:
    return minimum(maximum(value, -ONE), ONE)


@device_function
def length(x: float, y: float) -> float:
    return f32(math.sqrt(x * x + y * y))


@device_function
def turn_back(x: Vec, y: Vec, cos: Vec, sin: Vec) -> tuple[Vec, Vec]:
    """Return a world vector as forward and left of a heading."""
    return x * cos + y * sin, y * cos - x * sin


@device_function
def along_arc(metres: Vec, turn: Vec) -> tuple[Vec, Vec, Vec, Vec]:
    """Return where an arc ends, forward and left of its start, and its turn's cosine and sine."""
    square = turn * turn
    forward, bent = ONE - square * f32(1 / 6), HALF - square * f32(1 / 24)
    return metres * forward, metres * turn * bent, ONE - square * bent, turn * forward


@device_function
def to_frame(bodies: Array, a: int, x: Vec, y: Vec) -> tuple[Vec, Vec]:
    """Return a world vector as forward and left of body `a`."""
    return turn_back(x, y, bodies[COS, a], bodies[SIN, a])


@device_function
def seen_from(bodies: Array, a: int, x: Vec, y: Vec) -> tuple[Vec, Vec]:
    """Return a world position as forward and left of the centre of body `a`."""
    return to_frame(bodies, a, x - bodies[X, a], y - bodies[Y, a])


@device_function
def pose_of(bodies: Array, a: int) -> Pose:
    return bodies[X, a], bodies[Y, a], bodies[COS, a], bodies[SIN, a]
