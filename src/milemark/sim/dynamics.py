"""The kinematic bicycle, and the meaning of an action."""

from milemark.base.arrays import Array
from milemark.geometry.bodies import BOTTOM, COS, HALF_LENGTH, SIN, VX, VY, X, Y
from milemark.jit.compiler import HALF, ONE, TWO, ZERO, device_function, f32
from milemark.jit.simd import (
    WIDTH,
    Vec,
    broadcast,
    first_where,
    load,
    min_of,
    minimum,
    spot,
    where,
    width,
)
from milemark.sim.frames import DT, FAR, clip, length
from milemark.sim.memory import tables

MAX_ACCELERATION, MAX_BRAKING = f32(4.0), f32(6.0)  # m/s2
MAX_CURVATURE = f32(0.3)  # 1/m
MAX_SPEED = f32(70.0)  # m/s, forward or back
MAX_LATERAL = f32(6.0)  # m/s2
REACTION_SECONDS = f32(0.75)  # of a careful driver, as in UN Regulation 157
REAR_AXLE = f32(0.6)  # behind the centre, in half lengths


@device_function
def curvature_limit(speed: float) -> float:
    """Return the curvature of an action of 1: full lock when slow, a lateral limit when fast."""
    return min(MAX_CURVATURE, MAX_LATERAL / max(speed * speed, ONE))


@device_function
def acceleration_action(acceleration: float) -> float:
    return clip(acceleration / (MAX_ACCELERATION if acceleration > ZERO else MAX_BRAKING))


@device_function
def acceleration_of(accel_action: float) -> float:
    """Return the m/s2 that an acceleration action stands for."""
    return clip(accel_action) * (MAX_ACCELERATION if accel_action > ZERO else MAX_BRAKING)


@device_function
def steer_action(ahead: float, left: float, half_length: float, speed: float) -> float:
    """Return the action whose arc takes the rear axle through a point, given from the centre."""
    ahead += REAR_AXLE * half_length
    return clip(TWO * left / max(ahead * ahead + left * left, f32(0.01)) / curvature_limit(speed))


@device_function
def path_height(lane_ids: Vec, marks: Array, first: int, stop: int, x: float, y: float) -> float:
    """Return the underside's height at the nearest of these marks."""
    best, height = broadcast(lane_ids, FAR), broadcast(lane_ids, ZERO)
    for mark in range(first, stop, width(lane_ids)):
        at = spot(lane_ids, mark, tables.MARK_FIELDS)
        dx, dy = (
            load(lane_ids, marks, (at + X * WIDTH,)) - x,
            load(lane_ids, marks, (at + Y * WIDTH,)) - y,
        )
        squared, bottom = dx * dx + dy * dy, load(lane_ids, marks, (at + BOTTOM * WIDTH,))
        best, height = minimum(squared, best), where(squared < best, bottom, height)
    return first_where(height, best == min_of(best))


@device_function
def bicycle(bodies: Array, a: int, before: float, accel_action: float, steer: float) -> float:
    """Move body `a` by one tick, its rear axle on an arc. Returns the new speed."""
    speed = min(max(before + acceleration_of(accel_action) * DT, -MAX_SPEED), MAX_SPEED)
    distance = HALF * (before + speed) * DT
    curvature = clip(steer) * curvature_limit(before)
    # Half a tick's turn is under 0.08 rad, where these series are exact in float32.
    angle = HALF * curvature * distance
    square = angle * angle
    shortening = ONE - square * (f32(1 / 6) - square * f32(1 / 120))
    turn_cos, turn_sin = ONE - square * (HALF - square * f32(1 / 24)), angle * shortening
    cos, sin = bodies[COS, a], bodies[SIN, a]
    mid_cos, mid_sin = cos * turn_cos - sin * turn_sin, sin * turn_cos + cos * turn_sin
    new_cos = mid_cos * turn_cos - mid_sin * turn_sin
    new_sin = mid_sin * turn_cos + mid_cos * turn_sin
    norm = length(new_cos, new_sin)
    new_cos, new_sin = new_cos / norm, new_sin / norm
    axle = REAR_AXLE * bodies[HALF_LENGTH, a]
    bodies[X, a] += distance * shortening * mid_cos + axle * (new_cos - cos)
    bodies[Y, a] += distance * shortening * mid_sin + axle * (new_sin - sin)
    bodies[COS, a], bodies[SIN, a] = new_cos, new_sin
    bodies[VX, a] = speed * (new_cos - axle * curvature * new_sin)
    bodies[VY, a] = speed * (new_sin + axle * curvature * new_cos)
    return speed
