"""The lanelets, signs and lights of a CommonRoad scenario."""

import re
from xml.etree.ElementTree import Element

import numpy as np

from milemark.base.arrays import Array
from milemark.readers.areas import DrivableArea, open_ends, polygons
from milemark.readers.assemble import light_table
from milemark.readers.polylines import Polyline, road_map
from milemark.readers.problems import MAX_STATES, check_limit, malformed, parsing
from milemark.scene import Link, MapKind, RoadMap, Signals, SignalState

_SPEED_SIGNS = ("R2-1", "274", "274.1", "r301")  # American, German and Spanish; values in m/s
_MARKS = {"dashed": 1, "broad_dashed": 1, "solid": 2, "broad_solid": 2}
_COLOURS = {
    "red": SignalState.STOP,
    "redYellow": SignalState.STOP,
    "yellow": SignalState.CAUTION,
    "green": SignalState.GO,
}
_TURNS = ("Left", "Straight", "Right")


def number(element: Element, path: str, default: float | None = None) -> float:
    text = element.findtext(path)
    if text is None:
        if default is None:
            raise malformed(f"a <{element.tag}> has no {path}; intervals and shapes are not read")
        return default
    with parsing(f"{path} of a <{element.tag}>", ValueError):
        return float(text)


def whole_number(text: str | None, what: str) -> int:
    if not (match := re.fullmatch(r"\s*(-?[0-9]{1,18})(\.0*)?\s*", text or "")):
        raise malformed(f"{what} is {text!r}, not a whole number")
    return int(match[1])


def points(element: Element) -> Array:
    found = [(number(point, "x"), number(point, "y")) for point in element.findall("point")]
    if len(found) < 2:
        raise malformed(f"a <{element.tag}> has fewer than two points")
    return np.array(found)


def _id(element: Element) -> int:
    return whole_number(element.get("id"), f"the id of a <{element.tag}>")


def _refs(element: Element, path: str) -> list[int]:
    return [whole_number(ref.get("ref"), f"a <{ref.tag}>") for ref in element.findall(path)]


def _speed_limits(root: Element) -> dict[int, float]:
    return {
        _id(sign): number(part, "additionalValue", 0.0)
        for sign in root.findall("trafficSign")
        for part in sign.findall("trafficSignElement")
        if part.findtext("trafficSignID", "").strip() in _SPEED_SIGNS
    }


def read_road(root: Element) -> tuple[RoadMap, DrivableArea]:
    """Only the root's own lanelets count: goals hold references of the same name."""
    lanelets, limits = root.findall("lanelet"), _speed_limits(root)
    known = {_id(lanelet) for lanelet in lanelets}
    entered = {ref for lanelet in lanelets for ref in _refs(lanelet, "successor")}
    lines, rings, ends = [], [], []
    for lanelet in lanelets:
        bounds = [*lanelet.findall("leftBound"), *lanelet.findall("rightBound")]
        sides = [points(bound) for bound in bounds]
        if len(sides) != 2 or len(sides[0]) != len(sides[1]):
            raise malformed(f"lanelet {_id(lanelet)} needs two bounds with as many points each")
        left, right = sides
        ring, types = (
            np.concatenate([left, right[::-1]]),
            {e.text for e in lanelet.findall("laneletType")},
        )
        if "crosswalk" in types:
            lines.append(Polyline(MapKind.CROSSWALK, ring, _id(lanelet)))
        if types & {"crosswalk", "sidewalk"}:
            continue
        signed = [limits[sign] for sign in _refs(lanelet, "trafficSignRef") if sign in limits]
        successors = _refs(lanelet, "successor")
        beside = [
            _refs(lanelet, f"adjacent{side}[@drivingDir='same']") for side in ("Left", "Right")
        ]
        limit = min(signed, default=number(lanelet, "speedLimit", 0.0))
        lines.append(
            Polyline(
                MapKind.LANE,
                (left + right) / 2,
                _id(lanelet),
                0,
                limit,
                successors,
                beside[0],
                beside[1],
            )
        )
        for bound, side in zip(bounds, sides, strict=True):
            if mark := _MARKS.get(bound.findtext("lineMarking", "").strip()):
                lines.append(Polyline(MapKind.ROAD_LINE, side, subtype=mark))
        rings.append(ring)
        entry = _id(lanelet) in entered or not known.isdisjoint(_refs(lanelet, "predecessor"))
        ends += open_ends(left, right, has_entry=entry, has_exit=not known.isdisjoint(successors))
    area = DrivableArea(polygons(rings))
    return road_map(lines + area.edges(ends)), area


def _cycle(light: Element, steps: int) -> Array:
    """The state at each step. The cycle begins at its offset."""
    phases = light.findall("cycle/cycleElement")
    ends = np.cumsum([whole_number(phase.findtext("duration"), "a duration") for phase in phases])
    if not phases or ends[-1] <= 0 or light.findtext("active", "").strip() == "false":
        return np.zeros(steps, int)
    offset = whole_number(light.findtext("cycle/timeOffset", "0"), "a timeOffset")
    colours = np.array([_COLOURS.get(phase.findtext("color", "").strip(), 0) for phase in phases])
    return colours[(((np.arange(steps) - offset) % ends[-1])[:, None] < ends).argmax(axis=1)]


def read_lights(root: Element, road: RoadMap, steps: int) -> Signals:
    """A light stands at the end of a lanelet. As in Waymo's logs, it goes to the lanes beyond."""
    lights = {_id(light): light for light in root.findall("trafficLight")}
    turn_of = {
        ref: turn
        for turn in _TURNS
        for ref in _refs(root, f"intersection/incoming/successors{turn}")
    }
    references = {
        _id(lanelet): _refs(lanelet, "trafficLightRef") for lanelet in root.findall("lanelet")
    }
    controlled = {}
    for before, lane, link in road.links.reshape(-1, 3).tolist():
        for ref in references[road.id[before]] if link == Link.SUCCESSOR else []:
            way = lights[ref].findtext("direction", "all").strip().lower() if ref in lights else ""
            if way == "all" or (way and turn_of.get(road.id[lane], "Straight").lower() in way):
                controlled[lane] = lights[ref]
    check_limit(len(controlled) * steps, MAX_STATES, "light states")
    lane = np.repeat(np.array(list(controlled), int), steps)
    states = np.array([_cycle(light, steps) for light in controlled.values()], int).reshape(-1)
    step = np.tile(np.arange(steps), len(controlled))
    return light_table(road.id[lane], step, states, road.points[road.start[lane]], steps)
