"""A planner's trajectories as paths for the tracker.

A plan has a point for each tick from the next on, in the agent's frame: x, y, and perhaps heading
and signed speed. Here it gets a point for now, its gaps are filled, and missing columns estimated.
"""

import math

import numpy as np

from milemark.base.arrays import Array
from milemark.jit.compiler import compiled
from milemark.scene import TIME_STEP
from milemark.sim.memory.tables import PATH_COS, PATH_FIELDS, PATH_SIN, PATH_SPEED, PATH_X, PATH_Y

_X, _Y, _HEADING, _SPEED = range(4)
NEAR_START = 0.25  # metres: zeros before a point this near are a wait, and no gap
SPEED_NOISE = 0.05  # m/s: positions are smoothed until their noise leaves this much in the speed
MAX_SMOOTHING = 10  # ticks to either side
NOISE_TICKS = 30  # the noise is measured on this many points
MAX_TURN = 1.0  # rad/m: an estimated heading turns no faster, so noise cannot spin a standing car


@compiled
def _given_ticks(plan: Array, ticks: Array) -> int:
    """Write to `ticks` those at which a plan [H, C] has a point, and return their number.

    A point of all zeros is padding, except at the start of a plan that then sets off from there.
    """
    count = 0
    for index in range(len(plan)):
        for value in plan[index]:
            if value != 0:
                ticks[count] = index + 1
                count += 1
                break
    if count == 0 or ticks[0] == 1:
        return count
    first, second = plan[ticks[0] - 1], plan[ticks[min(1, count - 1)] - 1]
    move = math.hypot(second[_X] - first[_X], second[_Y] - first[_Y])
    stride = move / max(ticks[min(1, count - 1)] - ticks[0], 1)
    # After a gap, the first point is two strides away or more; after a wait, one at most.
    if math.hypot(first[_X], first[_Y]) > max(1.5 * stride, NEAR_START):
        return count
    wait = ticks[0] - 1
    for index in range(count + wait - 1, -1, -1):
        ticks[index] = ticks[index - wait] if index >= wait else index + 1
    return count + wait


@compiled
def _interpolate(plan: Array, ticks: Array, points: Array) -> None:
    """Fill `points` [H + 1, 4] up to the last of `ticks`, starting from the agent at tick 0."""
    before = 0
    for tick in ticks:
        for column in range(plan.shape[1]):
            points[tick, column] = plan[tick - 1, column]
        if plan.shape[1] > _HEADING:
            # No body turns round in a tick: such a heading is the direction of travel in reverse.
            period = 1 if tick == before + 1 else 2
            turn = points[tick, _HEADING] - points[before, _HEADING]
            half_turns = period * round(turn / (period * math.pi))
            points[tick, _HEADING] -= half_turns * math.pi
            points[tick, _SPEED] *= 1 - 2 * (half_turns % 2)
        for between in range(before + 1, tick):
            share = (between - before) / (tick - before)
            for column in range(4):
                change = points[tick, column] - points[before, column]
                points[between, column] = points[before, column] + share * change
        before = tick


@compiled
def _smoothing(points: Array) -> int:
    """Return how many ticks to either side a velocity must be fitted over, given the noise.

    Third differences of smooth motion are near 0. Their median ignores a sudden start or stop.
    """
    count = min(len(points), NOISE_TICKS) - 3
    if count < 4:
        return 1
    sizes = np.empty(count)
    for i in range(count):
        dx = points[i + 3, _X] - points[i, _X] - 3 * (points[i + 2, _X] - points[i + 1, _X])
        dy = points[i + 3, _Y] - points[i, _Y] - 3 * (points[i + 2, _Y] - points[i + 1, _Y])
        sizes[i] = math.sqrt(dx * dx + dy * dy)
    for span in range(1, MAX_SMOOTHING):
        # White noise of 1 m has a median size of 5.3, and leaves 1 / sqrt(sum k^2) in a slope.
        squares = span * (span + 1) * (2 * span + 1) / 3
        allowed, within = 5.3 * SPEED_NOISE * TIME_STEP * math.sqrt(squares), 0
        for size in sizes:
            within += int(size <= allowed)
        if 2 * within > count:
            return span
    return MAX_SMOOTHING


@compiled
def _estimate_motion(points: Array, has_heading: bool) -> None:
    """Write the speeds of two or more points [n, 4], and if need be their headings.

    The heading is the direction of travel or its opposite, whichever is nearer the one before. So
    a plan that goes backwards has a negative speed.
    """
    span, heading = _smoothing(points), 0.0
    for i in range(len(points)):
        first, last = max(i - span, 0), min(i + span, len(points) - 1)
        vx = vy = squares = 0.0
        for j in range(first, last + 1):  # the slope of a least-squares line
            k = j - (first + last) / 2
            vx, vy, squares = vx + k * points[j, _X], vy + k * points[j, _Y], squares + k * k
        vx, vy = vx / (squares * TIME_STEP), vy / (squares * TIME_STEP)
        if not has_heading:
            turn = math.atan2(vy, vx) - heading
            most = MAX_TURN * math.sqrt(vx * vx + vy * vy) * TIME_STEP
            heading += min(max(turn - math.pi * round(turn / math.pi), -most), most)
            points[i, _HEADING] = heading
        points[i, _SPEED] = vx * math.cos(points[i, _HEADING]) + vy * math.sin(points[i, _HEADING])


@compiled
def _complete(plan: Array, ticks: Array, points: Array) -> int:
    """Write a plan's `points` [H + 1, 4] from now on, and return the last tick that it has."""
    points[:] = 0
    count = _given_ticks(plan, ticks)
    if count == 0:
        return 0
    last = int(ticks[count - 1])
    _interpolate(plan, ticks[:count], points)
    # A plan need not start where the agent is. Only a gap or a lone point is joined to it, where
    # that is needed to tell the speed.
    first = int(ticks[0])
    if plan.shape[1] <= _SPEED:
        first = 1 if first == 1 and count > 1 else 0
        _estimate_motion(points[first : last + 1], plan.shape[1] > _HEADING)
    heading, speed = points[first, _HEADING], points[first, _SPEED]
    for tick in range(first):  # it is taken to have come straight on, at its first point's speed
        distance = (first - tick) * TIME_STEP * speed
        points[tick, _X] = points[first, _X] - distance * math.cos(heading)
        points[tick, _Y] = points[first, _Y] - distance * math.sin(heading)
        points[tick, _HEADING], points[tick, _SPEED] = heading, speed
    return last


@compiled
def _write_paths(plans: Array, poses: Array, paths: Array) -> None:
    length = plans.shape[1] + 1
    ticks, points = np.empty(length, np.int64), np.empty((length, 4))
    for row in range(len(plans)):
        x, y, heading = poses[row, _X], poses[row, _Y], poses[row, _HEADING]
        cos, sin = math.cos(heading), math.sin(heading)
        last = _complete(plans[row], ticks, points)
        for tick in range(length):
            i, at = min(tick, last), row * length + tick
            paths[PATH_X, at] = x + points[i, _X] * cos - points[i, _Y] * sin
            paths[PATH_Y, at] = y + points[i, _X] * sin + points[i, _Y] * cos
            paths[PATH_COS, at] = math.cos(heading + points[i, _HEADING])
            paths[PATH_SIN, at] = math.sin(heading + points[i, _HEADING])
            paths[PATH_SPEED, at] = points[i, _SPEED]


def plans_as_paths(plans: Array, poses: Array) -> Array:
    """Return paths [PATH_FIELDS, N x (H + 1)] from now on, for plans [N, H, 2 to 4].

    `poses` [N, 4] are the agents' x, y, heading and speed.
    """
    finite = np.nan_to_num(plans, posinf=0, neginf=0)  # inactive rows may hold anything
    paths = np.zeros((PATH_FIELDS, len(plans) * (plans.shape[1] + 1)), np.float32)
    _write_paths(np.ascontiguousarray(finite), poses.astype(np.float64, order="C"), paths)
    return paths
