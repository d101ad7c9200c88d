"""The links between lanes that a map does not state: successors and neighbours, from geometry."""

import math
from dataclasses import replace

import numpy as np

from milemark.base.arrays import Array
from milemark.jit.compiler import compiled
from milemark.ledger.notes import NoteKind, noted
from milemark.scene import LaneType, Link, RoadMap, Scene
from milemark.scene.lane_graph import (
    JOIN_GAP,
    JOIN_STEP,
    continues,
    lanes_of,
    meeting_lanes,
    sorted_links,
)

LOOSE_GAP = 1.0  # metres from a lane that would lead nowhere to the nearest start that it joins
SAMPLE_STEP = 3.0  # metres between the points at which a lane looks to its sides
NEAREST, FURTHEST = 2.0, 5.0  # metres between the centre lines of neighbours
PARALLEL = 0.97  # the least cosine between them
LEAST_SAMPLES = 2  # at which neighbours lie abreast, or half of those of a shorter lane
CELL = 5.5  # metres; it holds FURTHEST to the side and half a step ahead
MAX_CANDIDATES = 256  # in a row of three cells; a map with more has its lanes piled on one spot
_ROW = 2**20  # cells


def missing_successors(road: RoadMap) -> Array:
    """Return links [K, 3] between lanes that meet, where either has no stated link at that end.

    If both have others, the map has left that turn out on purpose.
    """
    leads_on, is_entered = np.zeros((2, len(road)), bool)
    stated = road.links[road.links[:, 2] == Link.SUCCESSOR]
    leads_on[stated[:, 0]] = is_entered[stated[:, 1]] = True
    before, after, gap = meeting_lanes(road, LOOSE_GAP)
    meets = (gap <= JOIN_GAP) & ~(leads_on[before] & is_entered[after])
    leads_on[before[meets]] = True
    is_loose = ~leads_on[before] & continues(road, before, after, LOOSE_GAP)
    nearest = np.full(len(road), np.inf)
    np.minimum.at(nearest, before[is_loose], gap[is_loose])
    meets |= is_loose & (gap <= nearest[before] + JOIN_GAP)
    return sorted_links(before[meets], after[meets], Link.SUCCESSOR)


@compiled
def _samples(points: Array, start: Array, lanes: Array) -> tuple[Array, Array]:
    """Return points SAMPLE_STEP apart on the lanes, as x, y, z, cos and sin, and their lanes."""
    length, room = np.zeros(len(points), np.float32), len(lanes)
    for lane in lanes:
        for i in range(start[lane], start[lane + 1] - 1):
            dx, dy = points[i + 1, 0] - points[i, 0], points[i + 1, 1] - points[i, 1]
            length[i] = math.sqrt(dx * dx + dy * dy)
        room += int(length[start[lane] : start[lane + 1]].sum() / SAMPLE_STEP) + 1
    rows, owners, count = np.empty((room, 5), np.float32), np.empty(room, np.int64), 0
    for lane in lanes:
        due = SAMPLE_STEP / 3
        for i in range(start[lane], start[lane + 1] - 1):
            while due < length[i] and count < room:
                for axis in range(3):
                    slope = (points[i + 1, axis] - points[i, axis]) / length[i]
                    rows[count, axis] = points[i, axis] + due * slope
                    if axis < 2:
                        rows[count, 3 + axis] = slope
                owners[count] = lane
                due, count = due + SAMPLE_STEP, count + 1
            due -= length[i]
    return rows[:count], owners[:count]


@compiled
def _lanes_beside(samples: Array, lane: Array, cell: Array) -> Array:
    """Return [2, n]: the nearest parallel lane to the left and the right of each sample, or -1.

    The samples are sorted by their `cell` in a grid.
    """
    beside = np.full((2, len(lane)), -1)
    nearest = np.full((2, len(lane)), FURTHEST)
    first = np.zeros(3, np.int64)  # of the samples in each of the three rows of cells around one
    for p in range(len(lane)):
        cos, sin = samples[p, 3], samples[p, 4]
        for row in range(3):
            middle = cell[p] + (row - 1) * _ROW
            while first[row] < len(lane) and cell[first[row]] < middle - 1:
                first[row] += 1
            for q in range(first[row], min(first[row] + MAX_CANDIDATES, len(lane))):
                if cell[q] > middle + 1:
                    break
                dx, dy = samples[q, 0] - samples[p, 0], samples[q, 1] - samples[p, 1]
                left = dy * cos - dx * sin
                side = 0 if left > 0 else 1
                if (
                    NEAREST <= abs(left) < nearest[side, p]
                    and abs(dx * cos + dy * sin) <= 0.55 * SAMPLE_STEP
                    and samples[q, 3] * cos + samples[q, 4] * sin > PARALLEL
                    and abs(samples[q, 2] - samples[p, 2]) < JOIN_STEP
                    and lane[q] != lane[p]
                ):
                    beside[side, p], nearest[side, p] = lane[q], abs(left)
    return beside


def infer_neighbours(road: RoadMap) -> Array:
    """Return links [K, 3] between lanes of a kind that run side by side, one way, on one level."""
    samples, lane = _samples(road.points, road.start, lanes_of(road))
    if not len(lane):
        return np.zeros((0, 3), np.int32)
    column, row = np.floor(samples.T[:2] / CELL).astype(np.int64)
    cell = row * _ROW + column
    order = np.argsort(cell)
    lane, cell = lane[order], cell[order]
    left, right = _lanes_beside(samples.take(order, axis=0), lane, cell)
    on_right = np.concatenate([lane[left >= 0], right[right >= 0]])
    on_left = np.concatenate([left[left >= 0], lane[right >= 0]])
    pairs, votes = np.unique(on_right * len(road) + on_left, return_counts=True)
    on_right, on_left = np.divmod(pairs, len(road))
    counts = np.bincount(lane)
    shorter = np.minimum(counts[on_right], counts[on_left])
    kept = votes >= np.minimum(2 * LEAST_SAMPLES, shorter)  # each place votes from both sides
    is_for_bikes = road.subtype == LaneType.BIKE_LANE
    kept &= is_for_bikes[on_right] == is_for_bikes[on_left]
    on_right, on_left = on_right[kept], on_left[kept]
    return np.concatenate(
        [sorted_links(on_right, on_left, Link.LEFT), sorted_links(on_left, on_right, Link.RIGHT)]
    )


def _with_links(scene: Scene, links: Array, kind: NoteKind, detail: str) -> Scene:
    if not len(links):
        return scene
    road = replace(scene.map, links=np.concatenate([scene.map.links, links]))
    return replace(scene, map=road).with_notes(noted(kind, len(links), detail))


def with_successors(scene: Scene) -> Scene:
    """Return the scene with its `missing_successors`, and a note of them."""
    detail = "lanes are joined where their ends meet"
    return _with_links(scene, missing_successors(scene.map), NoteKind.INFERRED_LINKS, detail)


def with_neighbours(scene: Scene) -> Scene:
    """Return the scene with inferred neighbours, and a note of them, if it states none."""
    if (scene.map.links[:, 2] != Link.SUCCESSOR).any():
        return scene
    detail = "lanes that run side by side are neighbours"
    return _with_links(scene, infer_neighbours(scene.map), NoteKind.INFERRED_NEIGHBOURS, detail)
