"""Finding where tracks change lane, from the lanes' centre lines and their successors."""

from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from milemark.base.arrays import Array
from milemark.filters.samples import SAMPLE_SECONDS, Samples
from milemark.geometry import segments as segment
from milemark.scene import LaneType, Link, MapKind, Scene
from milemark.scene.lane_graph import near_pairs, with_lane_graph

CENTRED = 1.0  # metres from a lane's centre line
BESIDE = (2.0, 5.5)  # metres from the centre line of the next lane
ALIGNED = np.cos(np.radians(20))  # between a track and a lane
SAME_WAY = np.cos(np.radians(30))  # between a track's headings before and after
LONGEST = 6.0  # seconds between the two centre lines
HOPS = 3  # successors that may lie between two samples
SEGMENT_LENGTH = 6.0  # metres

LaneSets = dict[tuple[int, int], set[int]]  # by agent and sample


class LaneChange(NamedTuple):
    agent: int
    before: int  # the last sample on the old lane
    after: int  # the first on the new


def _lanes_around(scene: Scene, samples: Samples, agents: Array) -> tuple[LaneSets, LaneSets]:
    """Return the lanes that go each agent's way: those that it is on, and those beside it."""
    table = segment.map_segments(scene, [MapKind.LANE], max_length=SEGMENT_LENGTH, tolerance=0.1)
    lanes = table[:, segment.LINE].astype(np.int64)
    row, sample = np.nonzero(samples.valid[agents])
    at = (agents[row], sample)
    places = np.column_stack([samples.x[at], samples.y[at]])
    place, near = near_pairs(places, table[:, :2], BESIDE[1] + SEGMENT_LENGTH / 2)
    dx, dy = (places[place] - table[near, :2]).T
    ux, uy, half = table[near, segment.DIR_X : segment.HALF_SPAN + 1].T
    beyond = np.maximum(np.abs(dx * ux + dy * uy) - half, 0)
    aside = np.abs(dy * ux - dx * uy)
    usable = samples.cos[at][place] * ux + samples.sin[at][place] * uy > ALIGNED
    usable &= (beyond < 0.5) & (scene.map.subtype[lanes[near]] != LaneType.BIKE_LANE)

    def grouped(mask: Array) -> LaneSets:
        sets: LaneSets = defaultdict(set)
        chosen = place[mask]
        keys = zip(at[0][chosen].tolist(), at[1][chosen].tolist(), strict=True)
        for key, lane in zip(keys, lanes[near[mask]].tolist(), strict=True):
            sets[key].add(lane)
        return sets

    is_beside = (aside >= BESIDE[0]) & (aside <= BESIDE[1])
    return grouped(usable & (aside <= CENTRED)), grouped(usable & is_beside)


def lane_changes(scene: Scene, samples: Samples, agents: Array) -> list[LaneChange]:
    """Return the lane changes of some agents.

    Between two samples on centre lines, the new lane must not follow from the old. It must also
    lie beside the old, so that a link which the map lacks makes no lane change.
    """
    if MapKind.LANE not in scene.map.kind:
        return []
    on, beside = _lanes_around(scene, samples, agents)
    successors = defaultdict(list)
    for lane, successor, link in with_lane_graph(scene).map.links.tolist():
        if link == Link.SUCCESSOR:
            successors[lane].append(successor)

    def onward(lanes: set[int]) -> set[int]:
        for _ in range(HOPS):
            lanes = lanes.union(*(successors[lane] for lane in lanes))
        return lanes

    changes = []
    for old, new in pairwise(sorted(on)):
        if old[0] != new[0] or on[old] & on[new]:
            continue
        is_prompt = (new[1] - old[1]) * SAMPLE_SECONDS <= LONGEST
        alignment = samples.cos[old] * samples.cos[new] + samples.sin[old] * samples.sin[new]
        ahead = onward(on[old])
        if not is_prompt or alignment < SAME_WAY or ahead & on[new]:
            continue
        if ahead & beside[new] or onward(beside[old]) & on[new]:
            changes.append(LaneChange(old[0], old[1], new[1]))
    return changes
