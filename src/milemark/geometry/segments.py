"""Polylines as short straight segments, in a float32 table with a row for each."""

import math
from collections.abc import Collection

import numpy as np

from milemark.base.arrays import Array, owners, starts
from milemark.jit.compiler import compiled
from milemark.scene import MapKind, Scene

# Columns. MID_Z and SLOPE (rise per metre) are 0 without heights. LINE indexes the scene's map.
MID_X, MID_Y, DIR_X, DIR_Y, HALF_SPAN, MID_Z, SLOPE, KIND, LIMIT, LINE = range(10)
SEGMENT_COLUMNS = 10


@compiled
def simplified_points(points: Array, start: Array, tolerance: float) -> Array:
    """Return which points keep each polyline within `tolerance`, by Douglas-Peucker in x, y."""
    keep = np.zeros(len(points), np.bool_)
    for line in range(len(start) - 1):
        first, last = start[line], start[line + 1] - 1
        if last >= first:
            keep[first] = keep[last] = True
        while first < last:
            end = first + 1
            while not keep[end]:
                end += 1
            dx, dy = points[end, 0] - points[first, 0], points[end, 1] - points[first, 1]
            worst, farthest = tolerance, -1
            for i in range(first + 1, end):
                px, py = points[i, 0] - points[first, 0], points[i, 1] - points[first, 1]
                along = min(max((px * dx + py * dy) / max(dx * dx + dy * dy, 1e-12), 0.0), 1.0)
                distance = math.sqrt((px - along * dx) ** 2 + (py - along * dy) ** 2)
                if distance > worst:
                    worst, farthest = distance, i
            if farthest < 0:
                first = end
            else:
                keep[farthest] = True
    return keep


def map_segments(
    scene: Scene, kinds: Collection[MapKind], *, max_length: float, tolerance: float = 0.0
) -> Array:
    """Return some kinds of line, simplified to `tolerance` and cut, as [S, SEGMENT_COLUMNS]."""
    road = scene.map
    line = owners(road.start)
    wanted = np.isin(road.kind, list(kinds))
    points, line = road.points.compress(wanted[line], axis=0).astype(np.float64), line[wanted[line]]
    if not scene.has_heights:
        points[:, 2] = 0
    if tolerance:
        keep = simplified_points(points, starts(np.diff(road.start)[wanted]), tolerance)
        points, line = points.compress(keep, axis=0), line[keep]
    move = np.diff(points, axis=0)
    length = np.hypot(move[:, 0], move[:, 1])
    pieces = np.where(np.diff(line) == 0, np.ceil(length / max_length), 0).astype(np.int64)
    start = starts(pieces)
    whole = owners(start)
    move, length, count = move[whole], length[whole], pieces[whole]
    along = (np.arange(len(whole)) - start[whole] + 0.5) / count
    table = np.empty((len(whole), SEGMENT_COLUMNS), np.float32)
    table[:, [MID_X, MID_Y, MID_Z]] = points[whole] + move * along[:, None]
    table[:, [DIR_X, DIR_Y, SLOPE]] = move / length[:, None]
    table[:, HALF_SPAN] = length / count / 2
    table[:, LINE] = line[whole]
    table[:, KIND] = road.kind[line[whole]]
    table[:, LIMIT] = road.speed_limit[line[whole]]
    return table
