"""The lanelets of a Lanelet2 map, and the lanes that are made of them."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import count
from typing import NamedTuple

import numpy as np
import shapely

from milemark.base.arrays import Array
from milemark.ledger.notes import Note, NoteKind, noted
from milemark.readers.areas import Geometry
from milemark.readers.kinds import unknown_map_types
from milemark.readers.lanelet2.osm import Osm, Relation, Way
from milemark.readers.problems import MAX_LINKS, MAX_MAP_METRES, check_limit, malformed

SPACING = 1.0  # metres between the points of a centre line, at most


class Use(Enum):
    CARS = auto()
    BICYCLES = auto()
    PAVED = auto()  # part of the road, but no lane for cars
    CROSSWALK = auto()
    OFF_ROAD = auto()


_SUBTYPES = {
    Use.CARS: ("", "road", "highway", "play_street", "exit"),
    Use.BICYCLES: ("bicycle_lane",),
    Use.PAVED: ("bus_lane", "emergency_lane", "road_shoulder", "shoulder", "parking"),
    Use.CROSSWALK: ("crosswalk",),
    Use.OFF_ROAD: ("walkway", "shared_walkway", "pedestrian_lane", "stairs", "rail", "border"),
}
_USES = {subtype: use for use, subtypes in _SUBTYPES.items() for subtype in subtypes}


class Lanelet(NamedTuple):
    relation: Relation
    use: Use
    left: Array  # [n, 3]
    right: Array  # [m, 3]

    @property
    def is_lane(self) -> bool:
        return self.use in (Use.CARS, Use.BICYCLES)

    @property
    def is_two_way(self) -> bool:
        user = "one_way:bicycle" if self.use is Use.BICYCLES else "one_way:vehicle"
        return not self.relation.says(user, self.relation.says("one_way", default=True))

    @property
    def outline(self) -> Array:
        return np.concatenate([self.left, self.right[::-1]])

    def even_shares(self) -> Array:
        """Return shares from 0 to 1 of its length that lie at most SPACING apart."""
        longest = max(arcs(self.left)[-1], arcs(self.right)[-1])
        return np.linspace(0, 1, max(int(np.ceil(longest / SPACING)), 1) + 1)


def arcs(points: Array) -> Array:
    """Return the metres in plan from a line's first point to each of its points."""
    return np.concatenate([[0], np.hypot(*np.diff(points[:, :2], axis=0).T).cumsum()])


def at_shares(points: Array, shares: Array) -> Array:
    """Return the points [k, 3] at some shares of a line's length."""
    along = arcs(points)
    return np.column_stack([np.interp(shares * along[-1], along, axis) for axis in points.T])


def joined(ways: list[Way]) -> Array | None:
    """Return the one line [n, 3] that some ways make, or None if they make none."""
    if not ways or any(len(way.points) < 2 for way in ways):
        return None
    if len(ways) == 1:
        return ways[0].points
    line = shapely.line_merge(shapely.MultiLineString([way.points for way in ways]))
    return shapely.get_coordinates(line, include_z=True) if line.geom_type == "LineString" else None


def along(line: Array, other: Array) -> Array:
    """Return a line in the direction of another that runs beside it."""
    ends = other[[0, -1], :2]
    kept, turned = (np.hypot(*(line[order, :2] - ends).T).sum() for order in ([0, -1], [-1, 0]))
    return line if kept <= turned else line[::-1]


def _use(relation: Relation) -> Use:
    """Go by the subtype, unless `participant:` tags name the users."""
    use = _USES.get(relation.subtype, Use.CARS)
    named = [key for key in relation.tags if key.startswith("participant:")]
    if not named or use is Use.CROSSWALK or relation.subtype == "road_shoulder":
        return use
    allowed = {key.removeprefix("participant:") for key in named if relation.says(key)}
    if any(user == "vehicle" or user.startswith("vehicle:car") for user in allowed):
        return Use.CARS
    if any(user.startswith("vehicle") for user in allowed):
        return Use.PAVED
    if "pedestrian" in allowed:
        return Use.OFF_ROAD
    return Use.BICYCLES if "bicycle" in allowed else Use.PAVED


def _lanelet(relation: Relation, left: Array, right: Array) -> Lanelet:
    """A way may be drawn in either direction. Travel is such that the left bound is on the left."""
    right = along(right, left)
    x, y, _ = (np.concatenate([left, right[::-1]]) - left[0]).T
    is_backwards = x[:-1] @ y[1:] > x[1:] @ y[:-1]  # the outline runs counter-clockwise
    step = -1 if is_backwards else 1
    return Lanelet(relation, _use(relation), left[::step], right[::step])


def read_lanelets(osm: Osm) -> tuple[list[Lanelet], tuple[Note, ...]]:
    """Return the lanelets that have two bounds, and notes of the others and of unknown subtypes."""
    lanelets = []
    faults = []
    for relation in osm.of_type("lanelet"):
        left, right = joined(relation.ways["left"]), joined(relation.ways["right"])
        if left is None or right is None:
            side = "left" if left is None else "right"
            faults.append(f"the {side} bound of lanelet {relation.id} is absent or in pieces")
        else:
            lanelets.append(_lanelet(relation, left, right))
    if not lanelets:
        raise malformed(f"it has no sound lanelet: {faults[0]}" if faults else "it has no lanelets")
    metres = sum(max(arcs(each.left)[-1], arcs(each.right)[-1]) for each in lanelets)
    check_limit(metres, MAX_MAP_METRES, "metres of map")
    notes = noted(NoteKind.BAD_ROADS, len(faults), faults[0] if faults else "")
    return lanelets, notes + unknown_map_types((each.relation.subtype for each in lanelets), _USES)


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
