"""The map of a CommonRoad scenario: its lanelets, signs and lights."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from milemark.base.arrays import Array
from milemark.ledger.notes import Note, NoteKind
from milemark.readers.areas import DrivableArea, open_ends, polygons
from milemark.readers.assemble import no_lights
from milemark.readers.commonroad.elements import id_of, points, refs, whole_number, word
from milemark.readers.kinds import light_states, unknown_map_types, unknown_names
from milemark.readers.polylines import Polyline
from milemark.readers.problems import MAX_STATES, check_limit, malformed
from milemark.readers.sign_codes import SPEED_SIGNS, STOP_SIGNS
from milemark.readers.units import speed_of
from milemark.readers.xml_files import Element, texts_at
from milemark.scene import LaneType, Link, MapKind, RoadMap, Signals

_TURNS = ("Left", "Straight", "Right")


class Signs(NamedTuple):
    limits: dict[int, float]  # m/s, by the sign's id
    stops: set[int]
    notes: tuple[Note, ...]


def read_signs(root: Element) -> Signs:
    limits = {}
    stops = set()
    unread = []
    for sign in root.findall("trafficSign"):
        for part in sign.findall("trafficSignElement"):
            meaning = word(part, "trafficSignID")
            value = word(part, "additionalValue")
            if meaning in STOP_SIGNS:
                stops.add(id_of(sign))
            elif meaning in SPEED_SIGNS and (limit := speed_of(value)) is not None:
                limits[id_of(sign)] = limit
            elif meaning in SPEED_SIGNS:
                unread.append(value)
    return Signs(limits, stops, unknown_names(NoteKind.UNREAD_SPEED_LIMIT, unread))


def _cycle(light: Element, steps: int) -> Array:
    """Return the state at each step. The cycle begins at its offset."""
    phases = light.findall("cycle/cycleElement")
    durations = [whole_number(phase.findtext("duration"), "a duration") for phase in phases]
    ends = np.cumsum(np.clip(durations, 0, MAX_STATES), dtype=int)
    if not phases or ends[-1] <= 0 or word(light, "active") == "false":
        return np.zeros(steps, np.uint8)
    offset = whole_number(light.findtext("cycle/timeOffset", "0"), "a timeOffset")
    colours, _ = light_states([word(phase, "color") for phase in phases])
    return colours[np.searchsorted(ends, (np.arange(steps) - offset) % ends[-1], "right")]


def unknown_colours(root: Element) -> tuple[Note, ...]:
    phases = root.findall("trafficLight/cycle/cycleElement")
    return light_states([word(phase, "color") for phase in phases])[1]


def read_lights(root: Element, road: RoadMap, steps: int) -> Signals:
    """A light stands at the end of a lanelet. As in Waymo's logs, it goes to the lanes beyond."""
    lights = {id_of(light): light for light in root.findall("trafficLight")}
    if not lights:
        return no_lights(steps)
    turn_of = {
        ref: turn.lower()
        for turn in _TURNS
        for ref in refs(root, f"intersection/incoming/successors{turn}")
    }
    lanelets = {id_of(lanelet): lanelet for lanelet in root.findall("lanelet")}
    links = road.links.reshape(-1, 3)
    controlled = {}  # by lane id: the light, and its stop point
    for before in np.flatnonzero(road.kind == MapKind.LANE).tolist():
        lanelet = lanelets[road.id[before]]
        for ref in refs(lanelet, "trafficLightRef") + refs(lanelet, "stopLine/trafficLightRef"):
            if ref not in lights:
                continue
            way = word(lights[ref], "direction").lower() or "all"
            beyond = links[(links[:, 0] == before) & (links[:, 2] == Link.SUCCESSOR), 1].tolist()
            if not beyond:  # the map ends at the light
                controlled[road.id[before]] = lights[ref], road.polyline(before)[-1]
            for lane in beyond:
                if way == "all" or turn_of.get(road.id[lane], "straight") in way:
                    controlled[road.id[lane]] = lights[ref], road.polyline(lane)[0]
    check_limit(len(controlled) * steps, MAX_STATES, "light states")
    lanes = sorted(controlled)
    states = [_cycle(controlled[lane][0], steps) for lane in lanes]
    return Signals(
        lane_id=np.array(lanes, np.int64),
        stop_point=np.array([controlled[lane][1] for lane in lanes]).reshape(-1, 3),
        state=np.array(states, np.uint8).reshape(-1, steps),
        valid=np.ones((len(lanes), steps), bool),
    )


AT_THE_END = 3.0  # metres: a stop line this near a lanelet's end is for the lanes beyond
_MARKS = {"dashed": 1, "broad_dashed": 1, "solid": 2, "broad_solid": 2}
_TYPES = {  # the first that a lanelet has counts
    "bicycleLane": LaneType.BIKE_LANE,
    "highway": LaneType.FREEWAY,
    "interstate": LaneType.FREEWAY,
    "urban": LaneType.STREET,
    "country": LaneType.STREET,
}
_KNOWN_WORDS = {  # lanelets' types, their lines, and the directions of lights
    *(*_TYPES, "sidewalk", "crosswalk", "busLane", "busStop", "exitRamp", "mainCarriageWay"),
    *("accessRamp", "shoulder", "driveWay", "intersection", "border", "parking", "restricted"),
    *(*_MARKS, "solid_solid", "dashed_dashed", "solid_dashed", "dashed_solid", "curb"),
    *("lowered_curb", "no_marking", "restricted_area", "unknown", ""),
    *("all", "left", "straight", "right", "leftStraight", "straightRight", "leftRight"),
}
_WORDS = [
    texts_at(path)
    for path in ("lanelet/laneletType", "lanelet/*/lineMarking", "trafficLight/direction")
]


def unknown_types(root: Element) -> tuple[Note, ...]:
    return unknown_map_types((text.strip() for at in _WORDS for text in at(root)), _KNOWN_WORDS)


def _beside(lanelet: Element, tag: str) -> list[int]:
    """Return the neighbours on one side that run the same way."""
    same = (other for other in lanelet.findall(tag) if other.get("drivingDir") == "same")
    return [whole_number(other.get("ref"), f"an <{tag}>") for other in same]


def _stop_signs(lanelet: Element, left: Array, right: Array, signs: Signs) -> Iterator[Polyline]:
    """Yield a lanelet's stop sign. It stands at its stop line, which by default is its end."""
    line = lanelet.find("stopLine")
    named = refs(lanelet, "trafficSignRef") + ([] if line is None else refs(line, "trafficSignRef"))
    if signs.stops.isdisjoint(named):
        return
    end = (left[-1] + right[-1]) / 2
    is_drawn = line is not None and len(line.findall("point")) > 1
    middle = points(line).mean(axis=0) if line is not None and is_drawn else end
    beyond = refs(lanelet, "successor") if np.linalg.norm(middle - end) <= AT_THE_END else []
    post = middle + right[-1] - end
    yield Polyline(MapKind.STOP_SIGN, [post], controls=beyond or [id_of(lanelet)])


def read_lanelets(root: Element, signs: Signs) -> tuple[list[Polyline], DrivableArea]:
    """Only the root's own lanelets count: goals hold references of the same name."""
    lanelets = root.findall("lanelet")
    known = {id_of(lanelet) for lanelet in lanelets}
    entered = {ref for lanelet in lanelets for ref in refs(lanelet, "successor")}
    lines = []
    rings = []
    ends = []
    for lanelet in lanelets:
        name = id_of(lanelet)
        bounds = [*lanelet.findall("leftBound"), *lanelet.findall("rightBound")]
        sides = [points(bound) for bound in bounds]
        if len(sides) != 2 or len(sides[0]) != len(sides[1]):
            raise malformed(f"lanelet {name} needs two bounds with as many points each")
        left, right = sides
        ring = np.concatenate([left, right[::-1]])
        types = {(element.text or "").strip() for element in lanelet.findall("laneletType")}
        if "crosswalk" in types:
            lines.append(Polyline(MapKind.CROSSWALK, ring, name))
        if types & {"crosswalk", "sidewalk"}:
            continue
        signed = [signs.limits[s] for s in refs(lanelet, "trafficSignRef") if s in signs.limits]
        successors = refs(lanelet, "successor")
        lines.append(
            Polyline(
                kind=MapKind.LANE,
                points=(left + right) / 2,
                id=name,
                subtype=next((_TYPES[kind] for kind in _TYPES if kind in types), LaneType.UNKNOWN),
                speed_limit=min(signed, default=speed_of(word(lanelet, "speedLimit")) or 0.0),
                successors=successors,
                left=_beside(lanelet, "adjacentLeft"),
                right=_beside(lanelet, "adjacentRight"),
            )
        )
        for bound, side in zip(bounds, sides, strict=True):
            if mark := _MARKS.get(word(bound, "lineMarking")):
                lines.append(Polyline(MapKind.ROAD_LINE, side, subtype=mark))
        if signs.stops:
            lines += _stop_signs(lanelet, left, right, signs)
        rings.append(ring)
        has_entry = name in entered or not known.isdisjoint(refs(lanelet, "predecessor"))
        has_exit = not known.isdisjoint(successors)
        ends += open_ends(left, right, has_entry=has_entry, has_exit=has_exit)
    area = DrivableArea(polygons(rings))
    return lines + area.edges(ends), area
