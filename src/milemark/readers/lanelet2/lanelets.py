"""A map's lanelets: their bounds in the direction of travel, and who may use them."""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np
import shapely

from milemark.base.arrays import Array
from milemark.ledger.notes import Note, NoteKind, noted
from milemark.readers.kinds import unknown_map_types
from milemark.readers.lanelet2.osm import Osm, Relation, Way
from milemark.readers.problems import MAX_MAP_METRES, check_limit, malformed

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
