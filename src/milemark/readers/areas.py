"""Road edges for formats that give areas: the outline of their union, open where roads run on."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import shapely

from milemark.base.arrays import Array
from milemark.readers.polylines import Polyline
from milemark.readers.problems import MAX_DISTANCE, malformed
from milemark.scene import MapKind, Scene

SLIVER = 0.1  # metres: neighbouring areas this far from touching, each, are joined
SMALLEST_ISLAND = 1.0  # square metres; a smaller hole is a flaw in the drawing
ROAD_END = 0.3  # metres around a lane's open end in which there is no edge
BOUNDARY = 1  # Waymo's subtype

Geometry = Any  # Shapely's


def polygons(rings: Sequence[Array]) -> list[Geometry]:
    """From outlines [n, 2]. Those that enclose nothing are left out."""
    if rings and not np.ptp(np.concatenate(rings), axis=0).max(initial=0) <= 2 * MAX_DISTANCE:
        raise malformed("a map point is not finite, or lies far from the rest")
    return [shapely.Polygon(ring) for ring in rings if len(ring) >= 3]


def road_to_the_left(rings: Sequence[Array]) -> list[bool]:
    """Return whether each ring [n, 2 or 3] of an area's outline has the area on its left.

    A ring within an odd number of others is an island.
    """
    if not rings:
        return []
    closed = [i for i, ring in enumerate(rings) if len(ring) >= 3]
    shapes = np.array(polygons([rings[i][:, :2] for i in closed]), object)
    # The middle of a side, since rings may touch at a corner.
    middles = np.array([rings[i][:2, :2] for i in closed]).reshape(-1, 2, 2).mean(axis=1)
    outer, inner = shapely.STRtree(shapely.points(middles)).query(shapes, "contains")
    areas = shapely.area(shapes)
    depth = np.bincount(inner[areas[outer] > areas[inner]], minlength=len(closed))
    verdicts = np.ones(len(rings), bool)
    verdicts[closed] = shapely.is_ccw(shapely.get_exterior_ring(shapes)) == (depth % 2 == 0)
    return list(verdicts.tolist())


class DrivableArea:
    def __init__(self, areas: Sequence[Geometry]) -> None:
        grown = shapely.buffer(
            shapely.make_valid(np.array(areas, object)), SLIVER, join_style="mitre"
        )
        union = shapely.buffer(shapely.union_all(grown), -SLIVER, join_style="mitre")
        parts = [
            shapely.Polygon(
                part.exterior,
                [h for h in part.interiors if shapely.Polygon(h).area >= SMALLEST_ISLAND],
            )
            for part in shapely.get_parts(union)
            if not part.is_empty
        ]
        self._area = shapely.orient_polygons(shapely.MultiPolygon(parts))
        shapely.prepare(self._area)

    def outline(self, open_ends: Sequence[Array] = ()) -> Geometry:
        """Return the boundary as lines that have the road on their left.

        Each of `open_ends` [2, 2] lies across a lane that runs on, and has no line.
        """
        if self._area.is_empty:
            return shapely.MultiLineString()
        if not open_ends:
            return self._area.boundary
        gaps = shapely.union_all(shapely.buffer(shapely.linestrings(open_ends), ROAD_END))
        return shapely.line_merge(self._area.boundary.difference(gaps), directed=True)

    def edges(self, open_ends: Sequence[Array] = ()) -> list[Polyline]:
        """Return the `outline` as road edges."""
        lines = map(shapely.get_coordinates, shapely.get_parts(self.outline(open_ends)))
        return [
            Polyline(MapKind.ROAD_EDGE, points, subtype=BOUNDARY) for points in lines if len(points)
        ]

    def mark_off_map(self, scene: Scene) -> Scene:
        """Flag the agents whose centre is never on the area. Without any area, nobody is."""
        agents = scene.agents
        x, y, _ = (agents.position[agents.valid] + scene.origin).T
        on_map = np.nonzero(agents.valid)[0][shapely.contains_xy(self._area, x, y)]
        off_map = np.setdiff1d(np.flatnonzero(agents.valid.any(axis=1)), on_map)
        return scene if self._area.is_empty else replace(scene, off_map=tuple(off_map.tolist()))


def open_ends(left: Array, right: Array, *, has_entry: bool, has_exit: bool) -> list[Array]:
    """The ends of a lane, given by its bounds, at which the map has no continuation."""
    ends = ((0, has_entry), (-1, has_exit))
    return [np.array([left[end], right[end]]) for end, continues in ends if not continues]
