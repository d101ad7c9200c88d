"""The controller that steers a box's centre along a route, or at an offset from it.

It adds a feedback on offset and heading to the route's own curvature. The heading that it wants is
the route's at the rear axle, so a long vehicle turns in late and does not cut a corner.
"""

from milemark.base.arrays import Array
from milemark.geometry import bodies as body
from milemark.jit.compiler import HALF, ONE, TWO, ZERO, device_function, f32
from milemark.jit.simd import Vec, maximum, minimum, where
from milemark.routes.points import pose_at
from milemark.sim.dynamics import REAR_AXLE, curvature_limit
from milemark.sim.frames import clip, turn_back
from milemark.sim.memory.tables import Actor

# An error of heading is corrected within half of this distance: metres at least, and seconds.
SETTLING, SETTLING_SECONDS = f32(2.5), f32(0.75)
SETTLING_STEPS = f32(2.5)  # and decisions
APPROACH = f32(1.3)  # times that distance, within which it aims to close an offset
STEEPEST, SIDEWAYS_SPEED = f32(0.6), f32(1.7)  # the sine of its angle to the route, and m/s
SIDEWAYS_ACCELERATION = f32(3.0)  # m/s2, besides the bend's
BEND_REACH, BEND_SECONDS = f32(1.5), f32(0.15)  # to either side, over which curvature is measured


@device_function
def _within(value: Vec, most: float) -> Vec:
    return minimum(maximum(value, -most), most)


@device_function
def _route_curvature(route: Array, arc: float, reach: float) -> float:
    _, _, cos, sin = pose_at(route, arc - reach)
    _, _, next_cos, next_sin = pose_at(route, arc + reach)
    _, turn = turn_back(next_cos, next_sin, cos, sin)
    return turn * (ONE + turn * turn * f32(1 / 6)) / (TWO * reach)


@device_function
def curvature_toward(
    route: Array,
    axle_arc: float,
    speed: float,
    step_seconds: float,
    heading: tuple[Vec, Vec],
    offset: Vec,
    target: Vec,
) -> Vec:
    """Return the curvature that takes a centre from `offset` to `target` metres left of a route.

    `axle_arc` is where the rear axle is. `speed` and `heading` are in the direction of travel.
    """
    settling = max(SETTLING, speed * max(SETTLING_SECONDS, SETTLING_STEPS * step_seconds))
    midway = axle_arc + HALF * speed * step_seconds
    bend = _route_curvature(route, midway, BEND_REACH + BEND_SECONDS * speed)
    _, _, cos, sin = pose_at(route, axle_arc)
    along, error = turn_back(heading[0], heading[1], cos, sin)
    error = where(along > ZERO, error, where(error > ZERO, ONE, -ONE))
    steepest = min(STEEPEST, SIDEWAYS_SPEED / max(speed, ONE))
    wanted = _within((target - offset) * (ONE / (APPROACH * settling)), steepest)
    most = SIDEWAYS_ACCELERATION / max(speed * speed, ONE)
    step_buffers = _within((wanted - error) * (TWO / settling), most)
    at_offset = bend / maximum(ONE - offset * bend, f32(0.3))
    return _within(at_offset + step_buffers, curvature_limit(speed))


@device_function
def route_steer(
    route: Array, actor: Actor, bodies: Array, a: int, step_seconds: float, target: float
) -> float:
    """Return the curvature action that follows the route, `target` metres to its left."""
    way, speed = actor.way, abs(actor.speed)
    axle_arc = actor.arc - REAR_AXLE * bodies[body.HALF_LENGTH, a] * way
    heading = bodies[body.COS, a] * way, bodies[body.SIN, a] * way
    curvature = curvature_toward(
        route, axle_arc, speed, step_seconds, heading, actor.offset, target
    )
    return clip(curvature * way / curvature_limit(speed))
