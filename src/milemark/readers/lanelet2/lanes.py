"""The lanes of a Lanelet2 map: centre lines and their successors, cut where a stop line crosses."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import count

import numpy as np
import shapely

from milemark.base.arrays import Array
from milemark.readers.areas import Geometry
from milemark.readers.lanelet2.lanelets import Lanelet, along, arcs, at_shares, joined
from milemark.readers.problems import MAX_LINKS, check_limit

AT_AN_END = 1.5  # metres: a stop line this near a lane's end or start is taken to lie there
FROM_KERB = 1.3  # metres that a two-way lanelet's lanes keep from its bounds, if they can
TAPER = 10.0  # metres over which those lanes come together, where a one-way lanelet follows

Gate = tuple[bytes, bytes]  # the left and the right point of a lanelet's start or end


@dataclass(eq=False)
class Lane:
    """One direction of a lanelet, or the part of that between stop lines."""

    id: int
    lanelet: Lanelet
    points: Array  # [n, 3]
    is_reversed: bool = False
    successors: list["Lane"] = field(default_factory=list)
    predecessors: list["Lane"] = field(default_factory=list)

    @property
    def line(self) -> Geometry:
        return shapely.LineString(self.points[:, :2])


def _gate(lanelet: Lanelet, end: int, is_reversed: bool = False) -> Gate:
    left, right = (bound[end, :2].tobytes() for bound in (lanelet.left, lanelet.right))
    return (right, left) if is_reversed else (left, right)


def _keeps_left(lanelets: list[Lanelet]) -> bool:
    """Tell whether traffic is on the left: opposing lanelets then share their right bounds."""
    shared = []
    for bounds in ([each.left for each in lanelets], [each.right for each in lanelets]):
        ends = {(bound[0].tobytes(), bound[-1].tobytes()) for bound in bounds}
        shared.append(sum((last, first) in ends for first, last in ends))
    return shared[1] > shared[0]


def _centre(lanelet: Lanelet) -> Array:
    shares = lanelet.even_shares()
    if (drawn := joined(lanelet.relation.ways["centerline"])) is not None:
        return at_shares(along(drawn, lanelet.left), shares)
    return (at_shares(lanelet.left, shares) + at_shares(lanelet.right, shares)) / 2


def _to_right_half(lanelet: Lanelet, centre: Array, one_way_gates: set[Gate]) -> Array:
    """Return the offsets [n, 3] from a two-way lanelet's centre to the middle of its right half."""
    shares = lanelet.even_shares()
    across = at_shares(lanelet.right, shares) - at_shares(lanelet.left, shares)
    width = np.maximum(np.hypot(across[:, 0], across[:, 1]), 1e-9)
    metres = np.clip(width / 2 - FROM_KERB, 0, width / 4)
    from_start = arcs(centre)
    for end, distance in ((0, from_start), (-1, from_start[-1] - from_start)):
        if not one_way_gates.isdisjoint(_gate(lanelet, end, turned) for turned in (False, True)):
            metres *= np.minimum(distance / min(TAPER, max(from_start[-1], 1e-9)), 1)
    return across * (metres / width)[:, None]


class LaneGraph:
    """A lane has its lanelet's id. A second direction, or a part cut off, has an unused number."""

    def __init__(self, lanelets: list[Lanelet]) -> None:
        used = {lanelet.relation.id for lanelet in lanelets}
        self.unused_ids = (number for number in count(1) if number not in used)
        self.of_lanelet: dict[int, list[Lane]] = {}  # each direction's parts are in their order
        driven = [lanelet for lanelet in lanelets if lanelet.is_lane]
        one_way = [lanelet for lanelet in driven if not lanelet.is_two_way]
        one_way_gates = {_gate(lanelet, end) for lanelet in one_way for end in (0, -1)}
        side = -1 if _keeps_left(one_way) else 1
        for lanelet in driven:
            number, centre = lanelet.relation.id, _centre(lanelet)
            self.of_lanelet[number] = [Lane(number, lanelet, centre)]
            if lanelet.is_two_way:
                offset = side * _to_right_half(lanelet, centre, one_way_gates)
                back = Lane(next(self.unused_ids), lanelet, (centre - offset)[::-1], True)
                self.of_lanelet[number] = [Lane(number, lanelet, centre + offset), back]
        self._link()

    @property
    def lanes(self) -> list[Lane]:
        return [lane for lanes in self.of_lanelet.values() for lane in lanes]

    def _link(self) -> None:
        """One lanelet follows another if both its bounds begin where the other's end."""
        starting = defaultdict(list)
        for lane in self.lanes:
            starting[_gate(lane.lanelet, -lane.is_reversed, lane.is_reversed)].append(lane)
        ends = {
            lane: _gate(lane.lanelet, lane.is_reversed - 1, lane.is_reversed) for lane in self.lanes
        }
        pairs = sum(len(starting[gate]) * lanes for gate, lanes in Counter(ends.values()).items())
        check_limit(pairs, MAX_LINKS, "links between lanes")
        for lane, gate in ends.items():
            lane.successors = [
                after for after in starting[gate] if after.lanelet is not lane.lanelet
            ]
            for after in lane.successors:
                after.predecessors.append(lane)

    def beyond(self, lane: Lane, arc: float) -> list[Lane]:
        """Return the lanes that start `arc` metres along a lane, which is cut there if need be."""
        along_lane = arcs(lane.points)
        length = along_lane[-1]
        if lane.successors and length - arc <= min(AT_AN_END, arc):
            return list(lane.successors)
        arc = min(arc, length - AT_AN_END)
        if arc <= AT_AN_END:
            return [lane]
        cut = at_shares(lane.points, np.array([arc / length]))
        later = np.concatenate([cut, lane.points[along_lane > arc + 0.1]])
        rest = Lane(
            next(self.unused_ids), lane.lanelet, later, lane.is_reversed, lane.successors, [lane]
        )
        for after in rest.successors:
            after.predecessors[after.predecessors.index(lane)] = rest
        lane.points = np.concatenate([lane.points[along_lane < arc - 0.1], cut])
        lane.successors = [rest]
        parts = self.of_lanelet[lane.lanelet.relation.id]
        parts.insert(parts.index(lane) + 1, rest)
        return [rest]
