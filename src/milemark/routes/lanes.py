"""A map's lanes as evenly spaced points, with their successors and a grid to find them by."""

import math

import numpy as np

from milemark.base.arrays import Array, owners, starts
from milemark.geometry import segments as columns
from milemark.geometry.grid import Grid, build_grid
from milemark.jit.compiler import compiled
from milemark.scene import Link, MapKind, Scene
from milemark.scene.lane_graph import continues, with_lane_graph

POINT_SPACING = 1.0  # metres, at most
BIKE_LANE = 3  # Waymo's subtype
MAX_LINK_GAP = 5.0  # metres. Cropped maps keep links between lanes that no longer meet
MAX_HOPS = 4  # lanes that one link between two positions of a log may pass through


@compiled
def _even_points(points: Array, start: Array, is_lane: Array) -> tuple[Array, Array]:
    """Resample each lane from end to end. Returns the points, and how many each polyline has."""
    arc = np.zeros(len(points))
    counts = np.zeros(len(is_lane), np.int64)
    for line in np.flatnonzero(is_lane):
        for i in range(start[line] + 1, start[line + 1]):
            step = math.hypot(points[i, 0] - points[i - 1, 0], points[i, 1] - points[i - 1, 1])
            arc[i] = arc[i - 1] + step
        if start[line + 1] > start[line] and arc[start[line + 1] - 1] > 0.01:
            counts[line] = math.ceil(arc[start[line + 1] - 1] / POINT_SPACING) + 1
    even = np.empty((counts.sum(), 3))
    written = 0
    for line in np.flatnonzero(counts):
        i, last = start[line], start[line + 1] - 1
        for k in range(counts[line]):
            wanted = arc[last] * k / (counts[line] - 1)
            while i < last - 1 and arc[i + 1] < wanted:
                i += 1
            share = (wanted - arc[i]) / max(arc[i + 1] - arc[i], 1e-9)
            for axis in range(3):
                even[written, axis] = (1 - share) * points[i, axis] + share * points[i + 1, axis]
            written += 1
    return even, counts


class LaneNetwork:
    """The lanes that cars may use. A lane is named by its index among the map's polylines."""

    def __init__(self, scene: Scene) -> None:
        road = with_lane_graph(scene).map
        is_lane = (road.kind == MapKind.LANE) & (road.subtype != BIKE_LANE)
        self.points, counts = _even_points(road.points, road.start, is_lane)  # [P, 3]
        self.points[:, 2] *= scene.has_heights
        self.start = starts(counts)  # [L + 1], offsets into points
        self.lane = owners(self.start)  # [P]
        self.speed_limit = road.speed_limit  # [L]
        index = np.arange(len(self.lane))
        ahead = np.minimum(index + 1, self.start[self.lane + 1] - 1)
        behind = np.maximum(index - 1, self.start[self.lane])
        chord = self.points[ahead, :2] - self.points[behind, :2]
        span = np.maximum(np.hypot(*chord.T), 1e-9)
        self.direction = chord / span[:, None]  # [P, 2]
        self.metres = span / 2  # [P]: the length of lane that each point stands for
        self.successors: list[list[int]] = [[] for _ in range(len(road))]
        links = road.links[road.links[:, 2] == Link.SUCCESSOR, :2]
        links = links[is_lane[links].all(axis=1)]
        is_linked = continues(road, links[:, 0], links[:, 1], MAX_LINK_GAP)
        for lane, successor in links[is_linked].tolist():
            self.successors[lane].append(successor)
        self.grid = self._point_grid()

    def _point_grid(self) -> Grid:
        """A grid of the points, as segments of no length that are tagged with their index."""
        table = np.zeros((len(self.points), columns.SEGMENT_COLUMNS), np.float32)
        table[:, [columns.MID_X, columns.MID_Y, columns.MID_Z]] = self.points
        table[:, [columns.DIR_X, columns.DIR_Y]] = self.direction
        return build_grid(table, np.arange(len(table)), (3.0, 3.0))

    def point_range(self, lane: int) -> Array:
        return np.arange(self.start[lane], self.start[lane + 1])

    def lanes_between(self, first: int, last: int) -> list[int] | None:
        """The fewest lanes that lead from one lane into another, or None if it is not near."""
        paths: list[list[int]] = [[first]]
        for _ in range(MAX_HOPS):
            paths = [[*path, lane] for path in paths for lane in self.successors[path[-1]]]
            for path in paths:
                if path[-1] == last:
                    return path[1:-1]
        return None

    def successor_table(self) -> tuple[Array, Array]:
        """The successors of all lanes end to end, and the offsets [L + 1] of each lane's."""
        flat = [lane for lanes in self.successors for lane in lanes]
        return np.array(flat, np.int64), starts([len(lanes) for lanes in self.successors])
