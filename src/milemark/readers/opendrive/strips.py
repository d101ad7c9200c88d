"""An OpenDRIVE road as strips: each of its lanes over each stretch in which nothing changes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from milemark.base.arrays import Array
from milemark.readers.opendrive.curves import Cubics, ReferenceLine, attribute, in_force
from milemark.readers.problems import MAX_MAP_METRES, check_limit, malformed
from milemark.readers.units import KMH, MPH
from milemark.readers.xml_files import Element

SPACING = 1.0  # metres between points, at most
_SPEED_UNITS = {"m/s": 1.0, "km/h": KMH, "mph": MPH}


@dataclass(frozen=True, eq=False)
class Strip:
    """One lane over one stretch. Its points run along the road's s, whichever way traffic goes."""

    element: Element
    id: int  # positive to the left of the centre lane, which is 0 and has no width
    inner: Array  # [n, 3], the border nearer the centre lane
    outer: Array  # [n, 3]
    speed_limit: float  # m/s; 0 for none

    @property
    def type(self) -> str:
        return self.element.get("type", "none").strip().lower()

    @property
    def centre(self) -> Array:
        return (self.inner + self.outer) / 2


@dataclass(frozen=True, eq=False)
class Stretch:
    """A lane section, or the part of one that lies between two changes of speed limit."""

    section: Element
    s: Array  # [n]
    strips: dict[int, Strip]  # by lane id


@dataclass(frozen=True, eq=False)
class Road:
    element: Element
    line: ReferenceLine
    stretches: list[Stretch]

    @property
    def junction(self) -> str | None:
        name = self.element.get("junction", "-1")
        return None if name == "-1" else name

    @property
    def is_motorway(self) -> bool:
        return any(kind.get("type") == "motorway" for kind in self.element.findall("type"))


def record_at(records: list[Element], start: str, s: float) -> Element | None:
    """Return the record that holds at s, of some that begin at their attribute `start`."""
    begun = [record for record in records if attribute(record, start, 0.0) <= s + 1e-9]
    return max(reversed(begun), key=lambda record: attribute(record, start, 0.0), default=None)


def _speed(record: Element | None) -> float:
    if record is None or record.get("max") in ("no limit", "undefined"):
        return 0.0
    unit = record.get("unit", "m/s")
    if unit not in _SPEED_UNITS:
        raise malformed(f"a speed is in {unit!r}; known are {', '.join(_SPEED_UNITS)}")
    return attribute(record, "max") * _SPEED_UNITS[unit]


def _strips(road: Element, section: Element, s: Array, axis: Array, left: Array) -> Iterator[Strip]:
    """Yield the lanes of a section, given the centre lane's points and the leftward vectors."""
    ds = s - attribute(section, "s")
    road_type = record_at(road.findall("type"), "s", s[0])
    road_limit = _speed(None if road_type is None else road_type.find("speed"))
    for lane in section.findall("center/lane"):
        yield Strip(lane, 0, axis, axis, 0.0)
    for side, sign in (("left", 1), ("right", -1)):
        inner = axis
        for lane in sorted(section.findall(f"{side}/lane"), key=lambda e: abs(attribute(e, "id"))):
            if lane.find("width") is None and lane.find("border") is not None:
                outer = axis + left * Cubics(lane.findall("border"), "sOffset")(ds)[:, None]
            else:
                width = Cubics(lane.findall("width"), "sOffset")(ds).clip(min=0)
                outer = inner + left * sign * width[:, None]
            limit = _speed(record_at(lane.findall("speed"), "sOffset", ds[0])) or road_limit
            yield Strip(lane, int(attribute(lane, "id")), inner, outer, limit)
            inner = outer


def _bounds(road: Element, sections: list[Element]) -> list[float]:
    """Return the s at which each stretch begins, and the road's length."""
    length = attribute(road, "length")
    cuts = {attribute(kind, "s") for kind in road.findall("type")}
    for section in sections:
        start = attribute(section, "s")
        cuts |= {start + attribute(e, "sOffset", 0.0) for e in section.findall("*/lane/speed")}
        cuts.add(start)
    first = attribute(sections[0], "s")
    return [first, *sorted(cut for cut in cuts if first < cut < length), max(length, first)]


def lane_metres(road: Element) -> float:
    """Return an upper bound on the length of a road's lanes, end to end."""
    lanes = [len(section.findall("*/lane")) for section in road.findall("lanes/laneSection")]
    curves = sum(abs(attribute(part, "length")) for part in road.findall("planView/geometry"))
    return max(attribute(road, "length"), curves) * max([1, *lanes])


def read_road(road: Element) -> Road:
    line = ReferenceLine(road)
    sections = sorted(road.findall("lanes/laneSection"), key=lambda e: attribute(e, "s"))
    if not sections or attribute(sections[0], "s") < 0:
        raise malformed(f"road {road.get('id')!r} has no lane section, or one before its start")
    section_starts = [attribute(section, "s") for section in sections]
    offset = Cubics(road.findall("lanes/laneOffset"))
    stretches = []
    for begin, end in pairwise(_bounds(road, sections)):
        section = sections[in_force(section_starts, begin)]
        # Just short of the end, where the next section's offset and geometry take over.
        s = np.linspace(
            begin, max(begin, end - 1e-6), max(math.ceil((end - begin) / SPACING), 1) + 1
        )
        point, left = line.frame(s)
        strips = _strips(road, section, s, point + left * offset(s)[:, None], left)
        stretches.append(Stretch(section, s, {strip.id: strip for strip in strips}))
    return Road(road, line, stretches)


def read_roads(root: Element) -> dict[str, Road]:
    """Return the roads by id."""
    roads = root.findall("road")
    check_limit(sum(map(lane_metres, roads)), MAX_MAP_METRES, "metres of lanes")
    return {road.get("id", ""): read_road(road) for road in roads}
