"""Boxes and paths in float64, for the search's kernels."""

import math

from milemark.base.arrays import Array
from milemark.geometry.bodies import COS, SIN, X, Y
from milemark.jit.compiler import kernel
from milemark.routes import points

Pose = tuple[float, float, float, float]  # x, y, and the heading's cosine and sine
Size = tuple[float, float]  # half the length and half the width

SPACING = float(points.SPACING)
FAR = 1e6  # metres


@kernel
def pose_at(states: Array, tick: int) -> Pose:
    """Return the pose in one row of states [T, 7], whose columns are a body's moving fields."""
    x, y, cos, sin = states[tick, X], states[tick, Y], states[tick, COS], states[tick, SIN]
    return 0.0 + x, 0.0 + y, 0.0 + cos, 0.0 + sin


@kernel
def between(a: Pose, b: Pose, share: float) -> Pose:
    return (
        a[0] + share * (b[0] - a[0]),
        a[1] + share * (b[1] - a[1]),
        a[2] + share * (b[2] - a[2]),
        a[3] + share * (b[3] - a[3]),
    )


@kernel
def pose_on(path: Array, arc: float, offset: float) -> Pose:
    """Return the pose `arc` metres along a route table, and `offset` metres to its left.

    The path is the quadratic B-spline of the table's points, so its heading has no jumps.
    """
    k = min(max(int(arc / SPACING + 0.5), 1), len(path) - 2)
    along = arc / SPACING - k
    bent = min(max(along, -0.5), 0.5)  # beyond its ends it goes straight on
    x, y = path[k, points.X], path[k, points.Y]
    dx = (path[k + 1, points.X] - path[k - 1, points.X]) * 0.5
    dy = (path[k + 1, points.Y] - path[k - 1, points.Y]) * 0.5
    bend_x = (path[k + 1, points.X] - x - dx) * 2.0
    bend_y = (path[k + 1, points.Y] - y - dy) * 2.0
    weight = 0.125 + bent * (along - 0.5 * bent)
    cos, sin = dx + bent * bend_x, dy + bent * bend_y
    scale = 1.0 / max(math.sqrt(cos * cos + sin * sin), 1e-9)
    cos, sin = cos * scale, sin * scale
    return (
        x + along * dx + weight * bend_x - offset * sin,
        y + along * dy + weight * bend_y + offset * cos,
        cos,
        sin,
    )


@kernel
def gap(a: Pose, size_a: Size, b: Pose, size_b: Size) -> float:
    """Return the widest gap along two boxes' axes: at most their distance, and < 0 on overlap."""
    dx, dy = b[0] - a[0], b[1] - a[1]
    cos, sin = abs(a[2] * b[2] + a[3] * b[3]), abs(a[2] * b[3] - a[3] * b[2])
    return max(
        abs(dx * a[2] + dy * a[3]) - size_a[0] - size_b[0] * cos - size_b[1] * sin,
        abs(dy * a[2] - dx * a[3]) - size_a[1] - size_b[0] * sin - size_b[1] * cos,
        abs(dx * b[2] + dy * b[3]) - size_b[0] - size_a[0] * cos - size_a[1] * sin,
        abs(dy * b[2] - dx * b[3]) - size_b[1] - size_a[0] * sin - size_a[1] * cos,
    )
