"""The course that a moving body is forecast to take, as some arcs of equal length.

It first keeps its own curvature. A vehicle then settles into the direction of the lane that best
fits where it has got to, if any does. Nothing is known of its route.
"""

from milemark.base.arrays import Array
from milemark.geometry import bodies as body
from milemark.geometry.contact import SAME_LEVEL
from milemark.geometry.grid import (
    MID_Z,
    TAG,
    Grid,
    row_segments,
    segment_field,
    segments_from,
    window,
)
from milemark.jit.compiler import ONE, ZERO, device_function, f32, nonnegative
from milemark.jit.simd import Vec, broadcast, first_where, load, maximum, min_of, where
from milemark.sim.frames import LARGEST_TURN, Pose, along_arc, turn_back
from milemark.sim.observe.table.scratch import ARCS, COS, CURVATURE, SIN, X, Y

SHORTEST_ARC = f32(2.0)  # metres
TURNING_SPEED = f32(4.0)  # m/s, under which the yaw rate is too noisy to give the curvature
YAW_NOISE, TIGHTEST = f32(0.035), f32(0.25)  # rad/s and 1/m
TURN_SECONDS = f32(3.0)  # for which it keeps its curvature where no lane fits
LANE_REACH = f32(2.6)  # metres from a lane that fits
ANGLE_COST = f32(40.0)  # square metres of distance that weigh as much as 1 - cosine
SETTLING_SECONDS = f32(1.2)  # in which its angle to the lane halves
GRADE = f32(0.08)  # a road may climb this much per metre


@device_function
def _along(pose: Pose, metres: float, curvature: float) -> Pose:
    ahead, left, turn_cos, turn_sin = along_arc(metres, metres * curvature)
    dx, dy = turn_back(ahead, left, pose[2], -pose[3])
    cos, sin = turn_back(turn_cos, turn_sin, pose[2], -pose[3])
    return pose[0] + dx, pose[1] + dy, cos, sin


@device_function
def _angle_to_lane(
    lane_ids: Vec, grids: Grid, g: int, pose: Pose, bottom: float, climb: float
) -> tuple[bool, float]:
    """Return whether a lane fits a pose, and the sine of the turn into the best one's direction."""
    x, y, cos, sin = pose
    least, turn = broadcast(lane_ids, LANE_REACH * LANE_REACH), broadcast(lane_ids, ZERO)
    first_row, stop_row, first, stop = window(grids, g, x, y, LANE_REACH)
    for row in range(first_row, stop_row):
        for s in row_segments(lane_ids, grids, g, row, first, stop):
            dx, dy, ux, uy, half = segments_from(lane_ids, grids, s, x, y)
            along, across = turn_back(dx, dy, ux, uy)
            rel_cos, rel_sin = turn_back(ux, uy, cos, sin)
            beyond = maximum(abs(along) - half, ZERO)
            cost = beyond * beyond + across * across + (ONE - rel_cos) * ANGLE_COST
            is_level = abs(load(lane_ids, grids.heights, (MID_Z, s)) - bottom) < SAME_LEVEL + climb
            is_better = (cost < least) & (segment_field(lane_ids, grids, TAG, s) >= ZERO) & is_level
            least, turn = where(is_better, cost, least), where(is_better, rel_sin, turn)
    return min_of(least) < LANE_REACH * LANE_REACH, first_where(turn, least == min_of(least))


@device_function
def lay_course(
    lane_ids: Vec, grids: Grid, g: int, bodies: Array, b: int, metres: float, course: Array
) -> float:
    """Write the arcs [ARCS, fields] of a moving body's next `metres`. Returns their length."""
    speed, yaw_rate = bodies[body.SPEED, b], bodies[body.YAW_RATE, b]
    yaw_rate -= min(max(yaw_rate, -YAW_NOISE), YAW_NOISE)
    is_vehicle, length = bodies[body.IS_VEHICLE, b], max(metres / f32(ARCS), SHORTEST_ARC)
    own = yaw_rate / speed if speed > TURNING_SPEED else bodies[body.CURVATURE, b]
    tightest = min(TIGHTEST, LARGEST_TURN / length)
    own = min(max(own, -tightest), tightest) * is_vehicle
    kept = min(max(speed, TURNING_SPEED) * TURN_SECONDS, LARGEST_TURN / max(abs(own), f32(1e-6)))
    fading = ONE / (ONE + length / (max(speed, TURNING_SPEED) * SETTLING_SECONDS))
    x, y = bodies[body.X, b], bodies[body.Y, b]
    pose = (x, y, bodies[body.VX, b] / speed, bodies[body.VY, b] / speed)
    curvature, astray = own, ZERO  # the sine of its angle to its lane
    for arc in range(ARCS):
        driven = f32(arc + 1) * length
        if is_vehicle != ZERO:
            guess = _along(pose, length, curvature)
            fits, turn = _angle_to_lane(
                lane_ids, grids, g, guess, bodies[body.BOTTOM, b], GRADE * driven
            )
            if arc == 0:
                astray = -turn
            elif fits:
                astray *= fading
                curvature = min(max(curvature + (turn + astray) / length, -tightest), tightest)
            else:
                curvature = own if driven < kept else ZERO
        out = course[arc]
        out[X], out[Y], out[COS], out[SIN] = pose
        out[CURVATURE] = curvature
        pose = _along(pose, length, curvature)
    return length


@device_function
def pose_on_course(course: Array, length: float, metres: float) -> Pose:
    """Return the pose so many metres along a course whose arcs have this length."""
    arc = min(int(metres / length), ARCS - 1)
    start = course[nonnegative(arc)]
    pose = (start[X], start[Y], start[COS], start[SIN])
    return _along(pose, metres - f32(arc) * length, start[CURVATURE])
