"""Road edges for maps with heights: the outline of the pavement, a level at a time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import shapely

from milemark.base.arrays import Array
from milemark.readers.areas import BOUNDARY, SLIVER, DrivableArea, Geometry, polygons
from milemark.readers.polylines import Polyline
from milemark.scene import MapKind

SLAB_POINTS = 20  # along a slab, which is then short enough to have about one height
HEADROOM = 2.0  # metres between the heights of a road and one that passes over it
NEAR = 1.0  # metres in plan within which two slabs bear on each other's edges
LARGEST_GAP = 200.0  # square metres between a junction's lanes that are taken to be paved
EDGE_SPACING = 2.0  # metres between an edge's points, at most, so that it follows the height


class Slab(NamedTuple):
    """A short piece of pavement."""

    shape: Geometry
    outline: Array  # [n, 3]


def slab_outlines(right: Array, left: Array) -> list[Array]:
    """Cut the strip between two borders [n, 3] into short pieces, and return their outlines."""
    parts = (
        slice(first, first + SLAB_POINTS + 1) for first in range(0, len(right) - 1, SLAB_POINTS)
    )
    return [np.concatenate([right[part], left[part][::-1]]) for part in parts]


def slabs_of(outlines: Sequence[Array]) -> list[Slab]:
    """Return a slab for each outline [n, 3] that encloses something."""
    outlines = [outline for outline in outlines if len(outline) >= 3]
    shapes = np.array(polygons([outline[:, :2] for outline in outlines]), object)
    shapes = shapely.make_valid(shapes, method="structure", keep_collapsed=False)
    return [slab for slab in map(Slab, shapes, outlines) if not slab.shape.is_empty]


def paved_gaps(slabs: Sequence[Slab], unpaved: Array) -> list[Slab]:
    """Return the small gaps that some slabs enclose, if they hold no point of `unpaved` [n, 2]."""
    covered = shapely.union_all([slab.shape for slab in slabs]).buffer(SLIVER)
    holes = [
        shapely.Polygon(ring) for part in shapely.get_parts(covered) for ring in part.interiors
    ]
    gaps = [
        h for h in holes if h.area < LARGEST_GAP and not shapely.contains_xy(h, *unpaved.T).any()
    ]
    if not gaps:
        return []
    heights = np.concatenate([slab.outline for slab in slabs])
    outlines = at_nearest_heights([shapely.get_coordinates(gap) for gap in gaps], heights)
    return [
        Slab(gap.buffer(2 * SLIVER), outline) for gap, outline in zip(gaps, outlines, strict=True)
    ]


def at_nearest_heights(lines: list[Array], known: Array) -> list[Array]:
    """Return lines [n, 2] as [n, 3], each point at the height of the nearest of `known` [m, 3]."""
    tree = shapely.STRtree(shapely.points(known[:, :2]))
    return [np.column_stack([xy, known[tree.nearest(shapely.points(xy)), 2]]) for xy in lines]


def _levels(slabs: list[Slab]) -> tuple[Array, Array]:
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


def pavement_edges(slabs: list[Slab], open_ends: Sequence[Array]) -> list[Polyline]:
    """Return the edges with their heights, and with the road on their left.

    Each of `open_ends` [2, 2] lies across a road that runs off the map, and has no edge.
    """
    if not slabs:
        return []
    level, (this, other) = _levels(slabs)
    shapes = np.array([slab.shape for slab in slabs], object)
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
        edges += at_nearest_heights(lines, np.concatenate([slabs[i].outline for i in own]))
    return [Polyline(MapKind.ROAD_EDGE, points, subtype=BOUNDARY) for points in edges]
