"""The traffic signs and lights of a CommonRoad scenario."""

from typing import NamedTuple

import numpy as np

from milemark.base.arrays import Array
from milemark.ledger.notes import Note, NoteKind
from milemark.readers.assemble import no_lights
from milemark.readers.commonroad.elements import id_of, refs, whole_number, word
from milemark.readers.kinds import light_states, unknown_names
from milemark.readers.problems import MAX_STATES, check_limit
from milemark.readers.sign_codes import SPEED_SIGNS, STOP_SIGNS
from milemark.readers.units import speed_of
from milemark.readers.xml_files import Element
from milemark.scene import Link, MapKind, RoadMap, Signals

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
