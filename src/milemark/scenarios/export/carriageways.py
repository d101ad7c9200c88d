"""Gathering a scene's lanes into roads, as OpenDRIVE needs them."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple, TypeVar

import numpy as np

from milemark.base.arrays import Array
from milemark.scenarios.authoring.curves import Curve
from milemark.scenarios.authoring.roads import WIDTH
from milemark.scene import Link, Scene
from milemark.scene.lane_graph import lanes_of, near_pairs

SHORTEST_LANE = 0.5  # metres
LANE_WIDTHS = (2.0, 6.0)  # metres between the centres of neighbours
PARALLEL = 0.03  # metres within which neighbours keep their distance, and begin abreast
JOINED, JOINED_COSINE = 0.25, 0.5  # metres and direction from a lane's end to its successor's start
START, END = 0, -1  # of a lane or a road

RoadEnd = tuple[int, int]  # a road's number, and START or END
Item = TypeVar("Item", bound=Hashable)


def components(pairs: Iterable[tuple[Item, Item]]) -> list[list[Item]]:
    """Return the sets of items that pairs connect, in order of appearance."""
    around: dict[Item, list[Item]] = defaultdict(list)
    for a, b in pairs:
        around[a].append(b)
        around[b].append(a)
    found = []
    while around:
        members = [next(iter(around))]
        for member in members:  # it grows meanwhile
            members += [o for o in dict.fromkeys(around.pop(member)) if o not in members]
        found.append(members)
    return found


class Carriageway(NamedTuple):
    """Lanes abreast, as polyline indices from the middle outwards. The first gives the line."""

    right: list[int]  # OpenDRIVE's lanes -1, -2, which run along the line
    left: list[int]  # its lanes 1, 2, which run against it


class Carriageways:
    """A map's lanes as roads. Lanes that are not exactly parallel to another are a road each.

    A scene has no lane widths. All get the distance between the parallel ones, or else 3.5 m.
    """

    def __init__(self, scene: Scene) -> None:
        road = scene.map
        self.curves: dict[int, Curve] = {}
        for lane in lanes_of(road).tolist():
            points = road.polyline(lane) + scene.origin
            if np.hypot(*np.ptp(points[:, :2], axis=0)) >= SHORTEST_LANE:
                self.curves[lane] = Curve(points * (1, 1, scene.has_heights))
        self.links = [
            (a, b)
            for a, b, kind in road.links.tolist()
            if kind == Link.SUCCESSOR and {a, b} <= self.curves.keys() and self._joins(a, b)
        ]
        gaps = self._neighbours()
        self.width = round(float(np.median(list(gaps.values()))), 2) if gaps else WIDTH
        pairs = [pair for pair, gap in gaps.items() if abs(gap - self.width) < PARALLEL]
        self.all = [road for lanes in components(pairs) for road in self._abreast(lanes)]
        paired = {lane for pair in pairs for lane in pair}
        self.all += [Carriageway([lane], []) for lane in self.curves if lane not in paired]
        self.place = {  # each lane's road and OpenDRIVE lane id
            lane: (number, sign * rank)
            for number, way in enumerate(self.all)
            for sign, side in ((-1, way.right), (1, way.left))
            for rank, lane in enumerate(side, 1)
        }
        self.meetings = self._meetings()
        self.joints = self._joints()

    def end_of(self, lane: int, end: int) -> tuple[Array, Array]:
        """Return the point [3] and the direction [2] at a lane's START or END."""
        curve = self.curves[lane]
        return curve.points[end], curve.direction(curve.arcs[end])

    def _joins(self, before: int, after: int) -> bool:
        (last, leaving), (first, entering) = self.end_of(before, END), self.end_of(after, START)
        is_near = math.dist(last[:2], first[:2]) <= JOINED
        return before != after and is_near and bool(leaving @ entering > JOINED_COSINE)

    def _neighbours(self) -> dict[tuple[int, int], float]:
        """Return the distance of each pair of lanes that are parallel from end to end."""
        lanes = list(self.curves)
        if not lanes:
            return {}
        middles = np.array([curve.point(curve.length / 2) for curve in self.curves.values()])
        gaps = {}
        for i, j in zip(*near_pairs(middles, middles, 10 * LANE_WIDTHS[1]), strict=True):
            a, b = self.curves[lanes[i]], self.curves[lanes[j]]
            ends = np.hypot(*(a.points[0] - b.points[[0, -1]])[:, :2].T)
            if i < j and LANE_WIDTHS[0] <= ends.min() <= LANE_WIDTHS[1]:
                at, offset = a.locate(b.points)
                is_abreast = np.allclose(np.sort(at[[0, -1]]), (0, a.length), atol=PARALLEL, rtol=0)
                if is_abreast and np.ptp(offset) < PARALLEL:
                    gaps[lanes[i], lanes[j]] = float(np.abs(offset).mean())
        return gaps

    def _abreast(self, lanes: list[int]) -> list[Carriageway]:
        """Return parallel lanes as one road if traffic on them keeps right, or else one each."""
        line = self.curves[lanes[0]]
        found = {lane: line.locate(self.curves[lane].points[[0, -1]]) for lane in lanes}
        lanes = sorted(lanes, key=lambda lane: found[lane][1][0])
        along = [lane for lane in lanes if found[lane][0][0] < found[lane][0][1]]
        spacing = np.diff([found[lane][1][0] for lane in lanes])
        if lanes[: len(along)] != along or np.abs(spacing - self.width).max() > 2 * PARALLEL:
            return [Carriageway([lane], []) for lane in lanes]
        return [Carriageway(along[::-1], lanes[len(along) :])]

    def _meetings(self) -> dict[tuple[RoadEnd, RoadEnd], list[tuple[int, int]]]:
        """Return the OpenDRIVE ids of the lanes that lead from one road's end into another's."""
        meetings = defaultdict(list)
        for before, after in self.links:
            (a, a_lane), (b, b_lane) = self.place[before], self.place[after]
            ends = (a, END if a_lane < 0 else START), (b, START if b_lane < 0 else END)
            meetings[ends].append((a_lane, b_lane))
        return dict(meetings)

    def _joints(self) -> dict[RoadEnd, tuple[Array, Array]]:
        """Return a point and direction for each linked end of a road's line, that leave no gap.

        Where roads meet, the widest and longest stays as it is, and the others are fitted to it.
        """

        def size(end: RoadEnd) -> tuple[int, float]:
            right, left = self.all[end[0]]
            return len(right) + len(left), self.curves[right[0]].length

        def aside(lane_id: int, way: Array) -> Array:
            """The vector from a road's line to a lane's centre."""
            return (lane_id + (lane_id < 0)) * self.width * np.array([-way[1], way[0], 0])

        around = defaultdict(list)
        for (a, b), ((a_lane, b_lane), *_) in self.meetings.items():
            around[a].append((a_lane, b, b_lane))
            around[b].append((b_lane, a, a_lane))
        joints: dict[RoadEnd, tuple[Array, Array]] = {}
        for members in components(self.meetings):
            fitted = [max(members, key=size)]
            joints[fitted[0]] = self.end_of(self.all[fitted[0][0]].right[0], fitted[0][1])
            for known in fitted:  # it grows meanwhile
                point, way = joints[known]
                for lane, other, other_lane in around[known]:
                    if other not in joints:
                        its_way = way if lane * other_lane > 0 else -way
                        joints[other] = (
                            point + aside(lane, way) - aside(other_lane, its_way),
                            its_way,
                        )
                        fitted.append(other)
        return joints
