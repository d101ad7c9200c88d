"""The lane graph: inferring it from the lanes' shapes, where a format has none."""

from dataclasses import replace

import numpy as np

from milemark.base.arrays import Array, owners, starts
from milemark.ledger.notes import NoteKind, noted
from milemark.scene import Link, MapKind, RoadMap, Scene

JOIN_GAP = 0.1  # metres from a lane's end to the start of its successor
JOIN_STEP = 1.0  # metres of height between them
JOIN_COSINE = 0.5  # their directions there are within 60 degrees
MAX_PAIRS = 20_000_000  # candidates; a map with more has its lanes piled on one spot


def unit(vectors: Array) -> Array:
    """Return vectors [..., 2] at length 1; those of no length stay zero."""
    return vectors / np.maximum(np.hypot(vectors[..., :1], vectors[..., 1:]), 1e-9)


def lanes_of(road: RoadMap, least_points: int = 2) -> Array:
    """Return the polyline indices of the lanes that have at least so many points."""
    return np.flatnonzero((road.kind == MapKind.LANE) & (np.diff(road.start) >= least_points))


def ranges(first: Array, stop: Array) -> tuple[Array, Array]:
    """Return the row and the value of each integer in the ranges from `first` up to `stop`."""
    offset = starts(stop - first)
    row = owners(offset)
    return row, np.arange(len(row)) + (first - offset[:-1])[row]


def near_pairs(these: Array, those: Array, reach: float) -> tuple[Array, Array]:
    """Return the indices of all pairs of points [n, 2 or 3] within `reach` in x and y."""
    # Along a slanted axis, so that a road that runs due north does not make all pairs candidates.
    slant = np.array([0.8, 0.6])
    keys = those[:, :2] @ slant
    order = np.argsort(keys, kind="stable")
    wanted = these[:, :2] @ slant
    first = np.searchsorted(keys[order], wanted - reach, "left")
    stop = np.searchsorted(keys[order], wanted + reach, "right")
    this, rank = ranges(first, np.minimum(stop, first + MAX_PAIRS // max(len(these), 1)))
    that = order[rank]
    near = np.hypot(*(these[this, :2] - those[that, :2]).T) <= reach
    return this[near], that[near]


def sorted_links(first: Array, second: Array, link: Link) -> Array:
    """Return links [K, 3] of one kind, from distinct pairs of polyline indices."""
    links = np.empty((len(first), 3), np.int32)
    links[:, 0], links[:, 1], links[:, 2] = first, second, link
    return links[np.lexsort((second, first))]


def meeting_lanes(road: RoadMap, reach: float) -> tuple[Array, Array, Array]:
    """Return pairs of a lane and one that goes on within `reach` of its end, and their gaps."""
    lanes = lanes_of(road, least_points=1)
    first = road.start[lanes]
    last = road.start[lanes + 1] - 1
    points = road.points
    entering = unit((points[np.minimum(first + 1, last)] - points[first])[:, :2])
    leaving = unit((points[last] - points[np.maximum(last - 1, first)])[:, :2])
    before, after = near_pairs(points[last], points[first], reach)
    is_point = first == last  # such a lane has no direction, and joins any
    aligned = (leaving[before] * entering[after]).sum(axis=1) > JOIN_COSINE
    dx, dy, dz = (points[last[before]] - points[first[after]]).T
    aligned |= is_point[before] ^ is_point[after]
    joined = (before != after) & (np.abs(dz) < JOIN_STEP) & aligned
    return lanes[before[joined]], lanes[after[joined]], np.hypot(dx, dy)[joined]


def infer_successors(road: RoadMap) -> Array:
    """Return links [K, 3] from each lane to those that start where it ends, and go its way."""
    before, after, _ = meeting_lanes(road, JOIN_GAP)
    return sorted_links(before, after, Link.SUCCESSOR)


def with_lane_graph(scene: Scene) -> Scene:
    """Return the scene with inferred links if it has lanes and no links; otherwise itself."""
    if len(scene.map.links):
        return scene
    links = infer_successors(scene.map)
    if not len(links):
        return scene
    notes = noted(NoteKind.INFERRED_LINKS, len(links), "lanes are joined where their ends meet")
    return replace(scene, map=replace(scene.map, links=links)).with_notes(notes)
