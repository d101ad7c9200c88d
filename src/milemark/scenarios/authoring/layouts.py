"""The lanes, painted lines and edges of roads that are given by a few parameters."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import shapely

from milemark.readers.polylines import Polyline
from milemark.scenarios.authoring.curves import Curve, ScenarioError, arc, require
from milemark.scene import LaneType, MapKind

ARMS = ("south", "east", "north", "west")  # counter-clockwise
BROKEN_WHITE, BROKEN_YELLOW = 1, 4  # Waymo's types of road line
FREEWAY_SPEED = 25.0  # m/s
ENTRY_RADIUS = 12.0  # metres, of the bends into and out of a roundabout
RAMP, RAMP_BEND, RAMP_ASIDE = (
    350.0,
    150.0,
    10.0,
)  # metres: its length, its bend and how far it bends
NARROWEST_ISLAND = 1.0  # metres. A narrower gap between lanes is paved
FIRST_MARKING = 10_000  # the id of the first polyline that is no lane
JOINED = 0.01  # metres between a lane's end and its successor's start


@dataclass
class RoadLayout:
    """A road in the making. Lanes are joined wherever one starts at another's end."""

    speed_limit: float
    lane_width: float
    shoulder: float
    lanes: dict[int, Curve] = field(default_factory=dict)
    abreast: list[tuple[int, int]] = field(default_factory=list)  # a lane, and the one to its left
    markings: list[Polyline] = field(default_factory=list)
    entries: dict[str, int] = field(default_factory=dict)  # the lanes that have names
    exits: dict[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require("speed_limit", self.speed_limit, 1, 60)
        require("lane_width", self.lane_width, 2, 10)
        require("shoulder", self.shoulder, 0, 20)

    def paint(self, line: Curve, subtype: int) -> None:
        self.markings.append(Polyline(MapKind.ROAD_LINE, line.points, subtype=subtype))

    def _successors(self, lane: Curve) -> list[int]:
        return [
            number
            for number, other in self.lanes.items()
            if math.dist(lane.points[-1], other.points[0]) < JOINED
        ]

    def _edges(self, successors: dict[int, list[int]]) -> list[Polyline]:
        """Return the outline of the paved area, which is open where lanes begin and end."""
        reach = self.lane_width / 2 + self.shoulder
        strips = [shapely.LineString(lane.points[:, :2]) for lane in self.lanes.values()]
        half = NARROWEST_ISLAND / 2
        paved = shapely.union_all(shapely.buffer(strips, reach, cap_style="flat"))
        paved = paved.buffer(half, join_style="mitre").buffer(-half, join_style="mitre")
        entered = {number for numbers in successors.values() for number in numbers}
        ends = [(lane, 0.0) for number, lane in self.lanes.items() if number not in entered]
        ends += [(lane, lane.length) for n, lane in self.lanes.items() if not successors[n]]
        caps = [shapely.LineString(lane.across(at, -reach, reach).points) for lane, at in ends]
        outline = shapely.orient_polygons(paved.simplify(0.01)).boundary  # the road is on its left
        outline = outline.difference(shapely.union_all(shapely.buffer(caps, 0.1)))
        parts = shapely.get_parts(shapely.line_merge(outline, directed=True))
        return [Polyline(MapKind.ROAD_EDGE, shapely.get_coordinates(part)) for part in parts]

    def polylines(self) -> list[Polyline]:
        successors = {number: self._successors(lane) for number, lane in self.lanes.items()}
        lanes = [
            Polyline(
                MapKind.LANE,
                lane.points,
                number,
                LaneType.FREEWAY if self.speed_limit >= FREEWAY_SPEED else LaneType.STREET,
                self.speed_limit,
                successors[number],
                left=[left for right, left in self.abreast if right == number],
                right=[right for right, left in self.abreast if left == number],
            )
            for number, lane in self.lanes.items()
        ]
        others = enumerate([*self.markings, *self._edges(successors)], FIRST_MARKING)
        return lanes + [line._replace(id=number) for number, line in others]


def _count(name: str, value: int, least: int) -> int:
    if require(name, value, least, 10) != int(value):
        raise ScenarioError(f"{name} is {value}, but must be a whole number.")
    return int(value)


def add_carriageway(
    layout: RoadLayout, line: Curve, lanes: int, oncoming: int, first: int = 0
) -> None:
    """Add lane `first` along `line`, the next ones to its left, and then oncoming -1, -2."""
    lanes, oncoming = _count("lanes", lanes, 1), _count("oncoming", oncoming, 0)
    for k in range(lanes + oncoming):
        centre = line.shifted(k * layout.lane_width)
        number = first + k if k < lanes else lanes - k - 1
        layout.lanes[number] = centre if k < lanes else centre.reversed()
        if k:
            colour = BROKEN_YELLOW if k == lanes else BROKEN_WHITE
            layout.paint(centre.shifted(-layout.lane_width / 2), colour)
        if k and k != lanes:
            layout.abreast.append((number - 1, number) if k < lanes else (number, number + 1))


def add_merge(layout: RoadLayout, lanes: int, length: float, taper: float) -> None:
    """Add a main road along +x, and a ramp from its right that has joined lane 0 at the origin."""
    width = layout.lane_width
    require("length", length, RAMP + 10, 10_000)
    require("taper", taper, 10, RAMP - RAMP_BEND)
    add_carriageway(layout, Curve([(-length, 0), (0, 0)]), lanes, 0)
    add_carriageway(layout, Curve([(0, 0), (length, 0)]), lanes, 0, first=10)
    ramp = Curve([(-RAMP, -width - RAMP_ASIDE), (0, -width - RAMP_ASIDE)])
    ramp = ramp.changing_lane(0, RAMP_ASIDE, RAMP_BEND)
    ramp = ramp.changing_lane(ramp.length - taper, width, taper)
    layout.lanes[20] = Curve([*ramp.points[:-1], (0, 0, 0)])
    layout.paint(Curve([(RAMP_BEND - RAMP, -width / 2), (0, -width / 2)]), BROKEN_WHITE)
    layout.entries |= {"main": 0, "ramp": 20}
    layout.exits["end"] = 10


def _turned(curve: Curve, quarters: int) -> Curve:
    """Return a curve of the south arm as it lies on the arm so many quarter turns on."""
    points = curve.points[:, :2]
    for _ in range(quarters):
        points = points[:, ::-1] * (-1, 1)
    return Curve(points)


def _add_arms(layout: RoadLayout, mouth: float, length: float, inside: Sequence[Curve]) -> None:
    """Add four arms that end `mouth` metres from the origin, each with the lanes `inside`."""
    centre = Curve([(0, -mouth - require("length", length, 20, 10_000)), (0, -mouth)])
    half = layout.lane_width / 2
    south = [centre.shifted(-half), centre.shifted(half).reversed(), *inside]
    for k, arm in enumerate(ARMS):
        layout.lanes |= {10 * k + i: _turned(lane, k) for i, lane in enumerate(south)}
        layout.paint(_turned(centre, k), BROKEN_YELLOW)
        layout.entries[arm], layout.exits[arm] = 10 * k, 10 * k + 1


def add_junction(
    layout: RoadLayout, radius: float, length: float, stop_signs: Iterable[str]
) -> None:
    """Add a crossroads at the origin, whose left turns have this radius."""
    width = layout.lane_width
    mouth = require("radius", radius, width + 4.5, 100) - width / 2
    start = (width / 2, -mouth)
    inside = [
        arc(start, math.pi / 2, radius, 90),
        Curve([start, (width / 2, mouth)]),
        arc(start, math.pi / 2, radius - width, -90),
    ]
    _add_arms(layout, mouth, length, inside)
    for arm in [stop_signs] if isinstance(stop_signs, str) else stop_signs:
        if arm not in ARMS:
            raise ScenarioError(f"stop_signs has {arm!r}, which is not one of {', '.join(ARMS)}.")
        entry = layout.lanes[number := layout.entries[arm]]
        post = entry.point([entry.length], -width / 2 - layout.shoulder - 0.5)
        beyond = [number + 2 + i for i in range(len(inside))]
        layout.markings.append(Polyline(MapKind.STOP_SIGN, post, controls=beyond))


def add_roundabout(layout: RoadLayout, radius: float, length: float) -> None:
    """Add a ring of one lane around the origin, driven counter-clockwise."""
    aside = layout.lane_width / 2 + ENTRY_RADIUS
    require("radius", radius, aside * 1.5 - ENTRY_RADIUS, 200)
    joins = math.asin(aside / (radius + ENTRY_RADIUS))  # the angle from an arm to its entry's end
    mouth = aside / math.tan(joins)
    degrees = math.degrees(joins)
    entry = arc((layout.lane_width / 2, -mouth), math.pi / 2, ENTRY_RADIUS, degrees - 90)
    leaving = Curve(entry.points[::-1] * np.array([-1, 1, 1]))
    past_the_arm = arc(leaving.points[0], -joins, radius, 2 * degrees)
    to_the_next = arc(entry.points[-1], joins, radius, 90 - 2 * degrees)
    _add_arms(layout, mouth, length, [entry, leaving, past_the_arm, to_the_next])
