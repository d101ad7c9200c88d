"""The lane graph: inferring it from the lanes' shapes, where a format has none."""

import math
from dataclasses import replace

import numpy as np

from milemark.base.arrays import Array, owners, starts
from milemark.jit.compiler import compiled
from milemark.ledger.notes import NoteKind, noted
from milemark.scene import Link, MapKind, RoadMap, Scene

JOIN_GAP = 0.1  # metres from a lane's end to the start of its successor
JOIN_STEP = 1.0  # metres of height between them
JOIN_COSINE = 0.5  # their directions there are within 60 degrees
MAX_PAIRS = 20_000_000  # candidates; a map with more has its lanes piled on one spot
# Points are sorted along this axis, so that a road due north does not make all pairs candidates.
SLANT = (0.8, 0.6)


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
    slant = np.array(SLANT)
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


@compiled
def _meeting(points: Array, start: Array, lanes: Array, reach: float) -> tuple[Array, Array, Array]:
    ends = np.empty((2, len(lanes), 6))  # each lane's first and last x, y, z, cos, sin and key
    for k, lane in enumerate(lanes):
        first, last = start[lane], start[lane + 1] - 1
        step = min(last - first, 1)
        for end, (at, behind) in enumerate(((first, first), (last, last - step))):
            x, y = points[at, 0], points[at, 1]
            dx = points[behind + step, 0] - points[behind, 0]
            dy = points[behind + step, 1] - points[behind, 1]
            norm, row = max(math.hypot(dx, dy), 1e-9), ends[end, k]
            row[0], row[1], row[2], row[3], row[4] = x, y, points[at, 2], dx / norm, dy / norm
            row[5] = SLANT[0] * x + SLANT[1] * y
    order = np.argsort(ends[0, :, 5])
    keys = ends[0, :, 5][order]
    before, after, gaps = [], [], []
    for k, lane in enumerate(lanes):
        here = ends[1, k]
        nearest = np.searchsorted(keys, here[5] - reach)
        for j in order[nearest : nearest + MAX_PAIRS // len(lanes)]:
            there, other = ends[0, j], lanes[j]
            if there[5] > here[5] + reach:
                break
            gap = math.hypot(there[0] - here[0], there[1] - here[1])
            if gap > reach or other == lane or abs(there[2] - here[2]) >= JOIN_STEP:
                continue
            # A lane of one point has no direction, and joins any that has.
            is_point = (start[lane + 1] - start[lane] == 1) ^ (start[other + 1] - start[other] == 1)
            if is_point or here[3] * there[3] + here[4] * there[4] > JOIN_COSINE:
                before.append(lane)
                after.append(other)
                gaps.append(gap)
    return np.array(before), np.array(after), np.array(gaps)


def meeting_lanes(road: RoadMap, reach: float) -> tuple[Array, Array, Array]:
    """Return pairs of a lane and one that goes on within `reach` of its end, and their gaps."""
    return _meeting(road.points, road.start, lanes_of(road, least_points=1), reach)


def continues(road: RoadMap, before: Array, after: Array, reach: float) -> Array:
    """Return whether each lane of `after` goes on from the end of its lane of `before`.

    It must start within `reach` of that end. Across a gap it must also lead away from there:
    cropping a map leaves stubs that start near each other's ends, and would link up in a ring.
    """
    end, next_end = (road.points[road.start[lanes + 1] - 1, :2] for lanes in (before, after))
    gap = np.hypot(*(road.points[road.start[after], :2] - end).T)
    leads_away = np.hypot(*(next_end - end).T) > gap
    return (gap <= JOIN_GAP) | ((gap <= reach) & leads_away)


def infer_successors(road: RoadMap) -> Array:
    """Return links [K, 3] from each lane to those that start where it ends, and go its way."""
    before, after, _ = meeting_lanes(road, JOIN_GAP)
    return sorted_links(before, after, Link.SUCCESSOR)


def with_lane_graph(scene: Scene) -> Scene:
    """Return the `scene` with successor links inferred from where its lanes meet.

    A scene that already has links, or has no lanes that meet, is returned unchanged.
    """
    if len(scene.map.links):
        return scene
    links = infer_successors(scene.map)
    if not len(links):
        return scene
    notes = noted(NoteKind.INFERRED_LINKS, len(links), "lanes are joined where their ends meet")
    return replace(scene, map=replace(scene.map, links=links)).with_notes(notes)
