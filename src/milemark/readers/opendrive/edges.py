"""The road edges of an OpenDRIVE network: the outline of its pavement, a level at a time."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np
import shapely

from milemark.base.arrays import Array
from milemark.readers.areas import BOUNDARY, SLIVER, DrivableArea, Geometry, polygons
from milemark.readers.opendrive.joints import LINK_AT
from milemark.readers.opendrive.lanes import LANE_TYPES
from milemark.readers.opendrive.strips import Road, Stretch
from milemark.readers.polylines import Polyline
from milemark.scene import MapKind

PAVED_TYPES = LANE_TYPES | {"shoulder", "parking", "stop", "restricted", "shared"}
SLAB_POINTS = 20  # along a slab, which is then short enough to have about one height
HEADROOM = 2.0  # metres between the heights of a road and one that passes over it
NEAR = 1.0  # metres in plan within which two slabs bear on each other's edges
LARGEST_GAP = 200.0  # square metres between a junction's lanes that are taken to be paved
EDGE_SPACING = 2.0  # metres between an edge's points, at most, so that it follows the height


class _Slab(NamedTuple):
    """A short piece of pavement."""

    shape: Geometry
    outline: Array  # [n, 3]
    junction: str | None


def _carriageways(road: Road, stretch: Stretch) -> Iterator[tuple[Array, Array]]:
    """Yield the right and left borders [n, 3] of each run of adjoining paved lanes.

    Outside junctions, shoulders that adjoin no lane are no road.
    """
    strips = (stretch.strips[lane] for lane in sorted(stretch.strips) if lane)
    for is_paved, group in groupby(strips, lambda strip: strip.type in PAVED_TYPES):
        run = list(group)
        if is_paved and (road.junction or any(strip.type in LANE_TYPES for strip in run)):
            right = run[0].outer if run[0].id < 0 else run[0].inner
            left = run[-1].inner if run[-1].id < 0 else run[-1].outer
            yield right, left


def _slabs(roads: Collection[Road]) -> list[_Slab]:
    outlines = []
    junctions = []
    for road in roads:
        for stretch in road.stretches:
            for right, left in _carriageways(road, stretch):
                for first in range(0, len(right) - 1, SLAB_POINTS):
                    part = slice(first, first + SLAB_POINTS + 1)
                    outlines.append(np.concatenate([right[part], left[part][::-1]]))
                    junctions.append(road.junction)
    shapes = np.array(polygons([outline[:, :2] for outline in outlines]), object)
    shapes = shapely.make_valid(shapes, method="structure", keep_collapsed=False)
    slabs = map(_Slab, shapes, outlines, junctions)
    return [slab for slab in slabs if not slab.shape.is_empty]


def _junction_gaps(slabs: list[_Slab], roads: Collection[Road]) -> Iterator[_Slab]:
    """Yield what a junction's lanes enclose and do not cover, unless an island lies there."""
    members = defaultdict(list)
    for slab in slabs:
        if slab.junction:
            members[slab.junction].append(slab)
    unpaved = [
        strip.centre[len(stretch.s) // 2, :2]
        for road in roads
        if road.junction
        for stretch in road.stretches
        for strip in stretch.strips.values()
        if strip.type in ("median", "sidewalk", "walking", "curb")
    ]
    x, y = np.array(unpaved).reshape(-1, 2).T
    for junction, group in members.items():
        covered = shapely.union_all([slab.shape for slab in group]).buffer(SLIVER)
        heights = np.concatenate([slab.outline for slab in group])
        for part in shapely.get_parts(covered):
            for hole in map(shapely.Polygon, part.interiors):
                if hole.area < LARGEST_GAP and not shapely.contains_xy(hole, x, y).any():
                    (outline,) = _with_heights([shapely.get_coordinates(hole)], heights)
                    yield _Slab(hole.buffer(2 * SLIVER), outline, junction)


def _with_heights(lines: list[Array], known: Array) -> list[Array]:
    """Return lines [n, 2] as [n, 3], each point at the height of the nearest of `known` [m, 3]."""
    tree = shapely.STRtree(shapely.points(known[:, :2]))
    return [np.column_stack([xy, known[tree.nearest(shapely.points(xy)), 2]]) for xy in lines]


def _levels(slabs: list[_Slab]) -> tuple[Array, Array]:
    """Return how many roads lie under each slab [N], and the pairs [2, M] of slabs that adjoin."""
    shapes = [slab.shape for slab in slabs]
    pairs = shapely.STRtree(shapes).query(shapes, "dwithin", 2 * NEAR)
    low = np.array([slab.outline[:, 2].min() for slab in slabs])
    high = np.array([slab.outline[:, 2].max() for slab in slabs])
    is_over = low[pairs[0]] > high[pairs[1]] + HEADROOM
    is_under = low[pairs[1]] > high[pairs[0]] + HEADROOM
    level = np.zeros(len(slabs), int)
    for upper, lower in sorted(pairs[:, is_over].T.tolist(), key=lambda pair: low[pair[0]]):
        level[upper] = max(level[upper], level[lower] + 1)
    return level, pairs[:, ~is_over & ~is_under]


def _open_ends(roads: Collection[Road]) -> list[Array]:
    """Return a line [2, 2] across each end of a road at which the map stops."""
    return [
        np.array([right[end, :2], left[end, :2]])
        for road in roads
        for end, name in LINK_AT.items()
        if not road.junction and road.element.find(f"link/{name}") is None
        for right, left in _carriageways(road, road.stretches[end])
    ]


def road_edges(roads: Collection[Road]) -> list[Polyline]:
    """Return the edges with their heights, and with the road on their left."""
    slabs = _slabs(roads)
    if not slabs:
        return []
    slabs += list(_junction_gaps(slabs, roads))
    level, (this, other) = _levels(slabs)
    shapes = np.array([slab.shape for slab in slabs], object)
    open_ends = _open_ends(roads)
    edges = []
    for storey in np.unique(level):
        own = np.flatnonzero(level == storey)
        # Where the road goes on at another level, a lip of it keeps the joint from being a wall.
        joint = (level[this] == storey) & (level[other] != storey)
        lips = shapely.intersection(shapes[other[joint]], shapely.buffer(shapes[this[joint]], NEAR))
        outline = DrivableArea([*shapes[own], *lips]).outline(open_ends)
        if joint.any():
            reach = shapely.union_all(shapes[own]).buffer(2 * SLIVER)
            outline = shapely.line_merge(outline.intersection(reach), directed=True)
        parts = shapely.get_parts(shapely.segmentize(outline, EDGE_SPACING))
        lines = [shapely.get_coordinates(part) for part in parts if part.length]
        edges += _with_heights(lines, np.concatenate([slabs[i].outline for i in own]))
    return [Polyline(MapKind.ROAD_EDGE, points, subtype=BOUNDARY) for points in edges]
