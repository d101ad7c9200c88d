"""Kernel pieces for the kinematic bicycle, and the meaning of an action."""

import math

from milemark.geometry.bodies import BOTTOM, COS, HALF_LENGTH, SIN, VX, VY, X, Y
from milemark.geometry.jit import HALF, ONE, TWO, ZERO, f32, shared
from milemark.scene import TIME_STEP
from milemark.sim.tables import (
    FIRST_PATH,
    LAST_LOGGED,
    PATH_BOTTOM,
    PATH_VALID,
    PATH_X,
    PATH_Y,
    State,
    Traffic,
)

DT = f32(TIME_STEP)
MAX_ACCELERATION, MAX_BRAKING = f32(4.0), f32(6.0)  # m/s2
MAX_CURVATURE = f32(0.3)  # 1/m
MAX_LATERAL = f32(6.0)  # m/s2
REAR_AXLE = f32(0.6)  # behind the centre, in half lengths
FAR = f32(1e30)


@shared
def clip(value: float) -> float:
    return min(max(value, -ONE), ONE)


@shared
def curvature_limit(speed: float) -> float:
    """What a curvature action of 1 means: full lock when slow, a lateral limit when fast."""
    return min(MAX_CURVATURE, MAX_LATERAL / max(speed * speed, ONE))


@shared
def acceleration_action(acceleration: float) -> float:
    return clip(acceleration / (MAX_ACCELERATION if acceleration > ZERO else MAX_BRAKING))


@shared
def steer_action(ahead: float, left: float, half_length: float, speed: float) -> float:
    """The action whose arc takes the rear axle through a point given from the box's centre."""
    ahead += REAR_AXLE * half_length
    return clip(TWO * left / max(ahead * ahead + left * left, f32(0.01)) / curvature_limit(speed))


@shared
def path_height(traffic: Traffic, n: int, x: float, y: float) -> float:
    """The underside's height at the nearest logged position of row `n`."""
    first = traffic.rows[n, FIRST_PATH]
    best, nearest = FAR, first
    for point in range(first, first + traffic.rows[n, LAST_LOGGED] + 1):
        dx, dy = traffic.path[point, PATH_X] - x, traffic.path[point, PATH_Y] - y
        distance = dx * dx + dy * dy
        if distance < best and traffic.path[point, PATH_VALID] > ZERO:
            best, nearest = distance, point
    return traffic.path[nearest, PATH_BOTTOM]


@shared
def move(traffic: Traffic, state: State, n: int, push: float, steer: float) -> None:
    """One tick. The rear axle follows an arc, and the box goes with it."""
    bodies, before = traffic.bodies, state.speed[n]
    speed = before + clip(push) * (MAX_ACCELERATION if push > ZERO else MAX_BRAKING) * DT
    distance = HALF * (before + speed) * DT
    curvature = clip(steer) * curvature_limit(before)
    half_turn = HALF * curvature * distance
    turn_cos, turn_sin = f32(math.cos(half_turn)), f32(math.sin(half_turn))
    cos, sin = bodies[n, COS], bodies[n, SIN]
    mid_cos, mid_sin = cos * turn_cos - sin * turn_sin, sin * turn_cos + cos * turn_sin
    new_cos, new_sin = (
        mid_cos * turn_cos - mid_sin * turn_sin,
        mid_sin * turn_cos + mid_cos * turn_sin,
    )
    norm = f32(math.sqrt(new_cos * new_cos + new_sin * new_sin))
    new_cos, new_sin = new_cos / norm, new_sin / norm
    axle = REAR_AXLE * bodies[n, HALF_LENGTH]
    chord = distance * (ONE - half_turn * half_turn / f32(6))
    bodies[n, X] += chord * mid_cos + axle * (new_cos - cos)
    bodies[n, Y] += chord * mid_sin + axle * (new_sin - sin)
    bodies[n, COS], bodies[n, SIN] = new_cos, new_sin
    bodies[n, VX] = speed * (new_cos - axle * curvature * new_sin)
    bodies[n, VY] = speed * (new_sin + axle * curvature * new_cos)
    bodies[n, BOTTOM] = path_height(traffic, n, bodies[n, X], bodies[n, Y])
    state.speed[n] = speed
    state.tick[n] += 1
