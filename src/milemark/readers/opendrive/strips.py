"""An OpenDRIVE road as strips: each of its lanes over each stretch in which nothing changes."""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from milemark.base.arrays import Array
from milemark.ledger.notes import Note, NoteKind, noted
from milemark.readers.kinds import plain
from milemark.readers.opendrive.curves import Cubics, ReferenceLine, attribute, in_force
from milemark.readers.problems import MAX_MAP_METRES, BadInput, check_limit, malformed
from milemark.readers.units import SPEED_UNITS
from milemark.readers.xml_files import Element

SPACING = 1.0  # metres between points, at most
TRAFFIC_TYPES = {
    *("driving", "bidirectional", "entry", "exit", "mwyentry", "mwyexit"),
    *("onramp", "offramp", "connectingramp", "sliplane", "bus", "taxi", "hov"),
}
_CARS = {"passengercar", "autonomoustraffic", "autonomous traffic", "simulator"}  # in <access>
_SIDES = {"left": 1, "center": 0, "right": -1}

Section = tuple[float, list[tuple[int, Element]]]  # one side's start, and its lanes from the centre


@dataclass(frozen=True, eq=False)
class Strip:
    """One lane over one stretch. Its points run along the road's s, whichever way traffic goes."""

    element: Element
    id: int  # positive to the left of the centre lane, which is 0 and has no width
    type: str  # in lower case; "biking" or "restricted" where a traffic lane is closed to cars
    start: float  # the s of its lane section, from which its records' offsets count
    inner: Array  # [n, 3], the border nearer the centre lane
    outer: Array  # [n, 3]
    speed_limit: float  # m/s; 0 for none

    @property
    def centre(self) -> Array:
        return (self.inner + self.outer) / 2


@dataclass(frozen=True, eq=False)
class Stretch:
    """A lane section, or the part of one between two changes of speed limit or of access."""

    s: Array  # [n]
    strips: dict[int, Strip]  # by lane id


@dataclass(frozen=True, eq=False)
class Road:
    element: Element
    line: ReferenceLine
    stretches: list[Stretch]
    wrong_sides: set[Element]  # the lanes that the file puts, somewhere, on the other side
    closed: set[Element]  # the traffic lanes that are somewhere closed to cars

    @property
    def junction(self) -> str | None:
        name = self.element.get("junction", "-1")
        return None if name == "-1" else name

    @property
    def is_motorway(self) -> bool:
        return any(kind.get("type") == "motorway" for kind in self.element.iterchildren("type"))


def children(element: Element, tag: str) -> list[Element]:
    """Return what `findall` would, several times as quickly."""
    return list(element.iterchildren(tag))


def records_at(records: list[Element], start: str, s: float) -> list[Element]:
    """Return the records that hold at s, of some that begin at their attribute `start`."""
    starts = [attribute(record, start, 0.0) for record in records]
    last = max((begin for begin in starts if begin <= s + 1e-9), default=None)
    return [record for record, begin in zip(records, starts, strict=True) if begin == last]


def _speed(records: list[Element]) -> float:
    """Return the m/s of the last of some speed records, or 0."""
    if not records or records[-1].get("max") in ("no limit", "undefined"):
        return 0.0
    unit = records[-1].get("unit", "m/s")
    if plain(unit) not in SPEED_UNITS:
        raise malformed(f"a speed is in {unit!r}; known are {', '.join(SPEED_UNITS)}")
    return attribute(records[-1], "max") * SPEED_UNITS[plain(unit)]


def _closed_type(lane: Element, ds: float) -> str | None:
    """Return what a traffic lane is at `ds` if it is closed to cars there, or else None."""
    if lane.get("roadWorks") == "true":
        return "restricted"
    allowed, denied = set[str](), set[str]()
    for access in records_at(children(lane, "access"), "sOffset", ds):
        named = [access.get("restriction", ""), *(e.get("type", "") for e in access)]
        # Before version 1.5 there is no rule, and a restriction denies.
        (allowed if access.get("rule") == "allow" else denied).update(map(plain, named))
    allowed -= {"", "none"}
    if denied & _CARS or (allowed and not allowed & (_CARS | {"throughtraffic"})):
        return "biking" if "bicycle" in allowed else "restricted"
    return None


def _sections(road: Road) -> dict[int, list[Section]]:
    """Return the sections of the left side (1), the centre (0) and the right side (-1).

    A lane's id gives its side. A section with `singleSide` leaves the other sides as they were.
    """
    sides: dict[int, list[Section]] = {side: [] for side in _SIDES.values()}
    for section in sorted(
        road.element.findall("lanes/laneSection"), key=lambda e: attribute(e, "s")
    ):
        own: dict[int, list[tuple[int, Element]]] = {side: [] for side in sides}
        for group in section.iterchildren(*_SIDES):
            for lane in group.iterchildren("lane"):
                number = 0 if group.tag == "center" else int(attribute(lane, "id"))
                side = (number > 0) - (number < 0)
                own[side].append((number, lane))
                if side != _SIDES[group.tag]:
                    road.wrong_sides.add(lane)
        for side, lanes in own.items():
            if lanes or section.get("singleSide") != "true" or not sides[side]:
                lanes.sort(key=lambda pair: abs(pair[0]))
                sides[side].append((attribute(section, "s"), lanes))
    if not sides[0] or sides[0][0][0] < 0:
        raise malformed("it has no lane section, or one before its start")
    return sides


def _strips(
    road: Road, sides: dict[int, list[Section]], s: Array, axis: Array, left: Array
) -> dict[int, Strip]:
    """Return the lanes of a stretch, given the centre lane's points and the leftward vectors."""
    road_types = records_at(children(road.element, "type"), "s", s[0])
    road_limit = _speed([e for kind in road_types[-1:] for e in kind.iterchildren("speed")])
    strips = {}
    for side in (0, 1, -1):
        start, lanes = sides[side][in_force([begin for begin, _ in sides[side]], s[0])]
        ds, inner = s - start, axis
        for number, lane in lanes:
            widths = children(lane, "width")
            if not side:
                outer = axis
            elif not widths and (borders := children(lane, "border")):
                border = Cubics(borders, "sOffset")(ds)
                if (border * side).min() < -0.01:  # a distance, where the standard has a t
                    road.wrong_sides.add(lane)
                outer = axis + left * (side * np.abs(border))[:, None]
            else:
                width = np.maximum(Cubics(widths, "sOffset")(ds), 0)
                outer = inner + left * (side * width)[:, None]
            kind = plain(lane.get("type", "none"))
            if side and kind in TRAFFIC_TYPES and (closed := _closed_type(lane, ds[0])):
                kind = closed
                road.closed.add(lane)
            limit = _speed(records_at(children(lane, "speed"), "sOffset", ds[0])) or road_limit
            strips[number] = Strip(lane, number, kind, start, inner, outer, limit)
            inner = outer
    return strips


def _bounds(road: Element, sides: dict[int, list[Section]], signs: Iterable[float]) -> list[float]:
    """Return the s at which each stretch begins, and the road's length."""
    first, length = sides[0][0][0], attribute(road, "length")
    cuts = {attribute(kind, "s") for kind in road.iterchildren("type")}
    cuts.update(s for s in signs if first + SPACING < s < length - SPACING)
    for start, lanes in (section for side in sides.values() for section in side):
        cuts.add(start)
        for _, lane in lanes:
            changes = lane.iterchildren("speed", "access")
            cuts.update(start + attribute(e, "sOffset", 0.0) for e in changes)
    return [first, *sorted(cut for cut in cuts if first < cut < length), max(length, first)]


def lane_metres(road: Element) -> float:
    """Return an upper bound on the length of a road's lanes, end to end; 0 if it is unsound."""
    with suppress(BadInput):
        lanes = [len(section.findall("*/lane")) for section in road.findall("lanes/laneSection")]
        curves = sum(abs(attribute(part, "length")) for part in road.findall("planView/geometry"))
        return max(attribute(road, "length"), curves) * max([1, *lanes])
    return 0.0


def read_road(element: Element, signs: Iterable[float] = ()) -> Road:
    """Return a road whose stretches also end at the s of its speed `signs`."""
    for part in element.findall("planView/geometry"):
        attribute(part, "length")  # so that no road is read that `lane_metres` could not measure
    road = Road(element, ReferenceLine(element), [], set(), set())
    sides = _sections(road)
    offset = Cubics(element.findall("lanes/laneOffset"))
    for begin, end in pairwise(_bounds(element, sides, signs)):
        # Just short of the end, where the next section's offset and geometry take over.
        s = np.linspace(
            begin, max(begin, end - 1e-6), max(math.ceil((end - begin) / SPACING), 1) + 1
        )
        point, left = road.line.frame(s)
        axis = point + left * offset(s)[:, None]
        road.stretches.append(Stretch(s, _strips(road, sides, s, axis, left)))
        if any(begin <= stub <= end for stub in road.line.kinks):
            road.wrong_sides.update(k.element for k in road.stretches[-1].strips.values() if k.id)
    return road


def _remove_temporary_layers(root: Element) -> int:
    """Remove version 1.9's temporary lanes and the links to them. Return how many roads had any."""
    layers = root.xpath("road[lanes[not(@layer='temporary')]]/lanes[@layer='temporary']")
    links = "//link/*[@layer='temporary'] | //laneLink[@*='temporary']"
    for element in [*layers, *root.xpath(links)] if layers else ():
        element.getparent().remove(element)
    return len(layers)


def read_roads(
    root: Element, signs: Mapping[Element, list[float]]
) -> tuple[dict[str, Road], tuple[Note, ...]]:
    """Return the sound roads by id, and notes. `signs` has the s of each road's speed signs."""
    temporary = _remove_temporary_layers(root)
    elements = root.findall("road")
    check_limit(sum(map(lane_metres, elements)), MAX_MAP_METRES, "metres of lanes")
    roads: dict[str, Road] = {}
    faults, repeated = [], []
    for number, element in enumerate(elements):
        name = element.get("id", "")
        try:
            road = read_road(element, signs.get(element, ()))
        except BadInput as bad:
            faults.append(f"road {name[:40]!r}: {bad.detail}")
            continue
        if name in roads:
            repeated.append(name)
            name = f"\0{number}"  # which no link can name
        roads[name] = road
    if not roads:
        raise malformed(faults[0] if faults else "it has no roads")
    wrong_sides = sum(len(road.wrong_sides) for road in roads.values())
    closed = sum(len(road.closed) for road in roads.values())
    return roads, (
        *noted(NoteKind.BAD_ROADS, len(faults), "".join(faults[:1])),
        *noted(NoteKind.REPEATED_ID, len(repeated), f"such as road {''.join(repeated[:1])[:40]!r}"),
        *noted(NoteKind.TEMPORARY_LAYER, temporary, "only the permanent lanes are read"),
        *noted(NoteKind.LANE_SIDE, wrong_sides, "a lane is put on the side that its id gives"),
        *noted(NoteKind.CLOSED_LANES, closed, "roadworks or access rules keep cars off them"),
    )
