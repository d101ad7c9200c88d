"""The signals of an OpenDRIVE network: what each means, and the places at which it holds."""

from collections import defaultdict
from enum import Enum, auto
from typing import NamedTuple

from milemark.ledger.notes import Note, NoteKind, noted
from milemark.readers import sign_codes
from milemark.readers.kinds import plain, unknown_names
from milemark.readers.opendrive.curves import attribute
from milemark.readers.problems import BadInput
from milemark.readers.units import KMH, MPH, SPEED_UNITS
from milemark.readers.xml_files import Element

# The standard's lights for vehicles. Its others are for pedestrians, bicycles and trams, or flash.
_LIGHTS = {"1000001", "1000009", "1000010", "1000011", "1000012"}
_UNTYPED = {"", "-1", "none", "trafficlight"}  # a light, if the signal is dynamic
_DIRECTIONS = {"+": (True,), "-": (False,)}


class Meaning(Enum):
    LIGHT = auto()
    STOP = auto()
    YIELD = auto()
    SPEED = auto()


class SignalPlace(NamedTuple):
    """Where a `<signal>` stands, or a `<signalReference>` to it."""

    road: Element
    s: float
    t: float
    ways: tuple[bool, ...]  # the traffic that it faces; True is along the road's s
    lanes: list[tuple[float, float]]  # the ranges of ids for which it is valid; none means all


class Signal(NamedTuple):
    element: Element
    meaning: Meaning
    places: list[SignalPlace]  # its own comes first
    limit: float | None  # m/s, of a speed sign; None ends the last one's
    controller: str | None


def type_of(signal: Element) -> str:
    return str(signal.get("type", "")).strip()


def _meaning(signal: Element) -> Meaning | None:
    code = type_of(signal)
    if "true" in (signal.get("temporary"), signal.get("invalidated")):
        return None
    is_dynamic = plain(signal.get("dynamic", "")) in ("yes", "true")
    if code.replace(".", "") in _LIGHTS or (is_dynamic and code.lower() in _UNTYPED):
        return Meaning.LIGHT
    if code in sign_codes.SPEED_SIGNS or code in sign_codes.END_OF_LIMIT_SIGNS:
        return Meaning.SPEED
    if code in sign_codes.STOP_SIGNS:
        return Meaning.STOP
    return Meaning.YIELD if code in sign_codes.YIELD_SIGNS else None


def _place(element: Element) -> SignalPlace:
    ranges = [
        (attribute(validity, "fromLane"), attribute(validity, "toLane"))
        for validity in element.iterchildren("validity")
    ]
    return SignalPlace(
        road=element.getparent().getparent(),
        s=attribute(element, "s"),
        t=attribute(element, "t", 0.0),
        ways=_DIRECTIONS.get(element.get("orientation", "").strip(), (True, False)),
        lanes=[(min(ends), max(ends)) for ends in ranges],
    )


def _limit(sign: Element) -> tuple[float, bool]:
    """Return a speed sign's m/s, or 0 if it has none, and whether its unit is wrong.

    CommonRoad's exporter writes m/s and calls it km/h: 13.89, for a sign that shows 50.
    """
    usual = "mph" if type_of(sign) in sign_codes.SIGNS_IN_MPH else "km/h"
    unit = SPEED_UNITS.get(plain(sign.get("unit", "")) or usual, 0.0)
    try:
        value = max(attribute(sign, "value"), 0.0)
    except BadInput:
        return 0.0, False

    def is_round(number: float) -> bool:
        return number > 1 and abs((number + 2.5) % 5 - 2.5) < 0.05

    if unit == KMH and value % 1 and (is_round(value / KMH) or is_round(value / MPH)):
        return value, True
    return value * unit, False


def read_signals(root: Element) -> tuple[list[Signal], list[Element], tuple[Note, ...]]:
    """Return the signals that Milemark knows, the others, and notes on the speed signs' values."""
    references = defaultdict(list)
    for reference in root.iterfind("road/signals/signalReference"):
        references[reference.get("id")].append(reference)
    controllers: dict[str, str] = {}
    for control in root.iterfind("controller/control"):
        controllers.setdefault(control.get("signalId", ""), control.getparent().get("id", ""))
    signals, unread, no_speeds, wrong_units = [], [], [], 0
    for element in root.iterfind("road/signals/signal"):
        meaning, name, limit = _meaning(element), element.get("id"), None
        try:
            places = [_place(e) for e in (element, *references.pop(name, ()))] if meaning else []
        except BadInput:
            meaning = None
        if meaning is Meaning.SPEED and type_of(element) in sign_codes.SPEED_SIGNS:
            limit, is_wrong = _limit(element)
            wrong_units += is_wrong
        if meaning is None:
            unread.append(element)
        elif limit == 0:
            no_speeds.append(f"{element.get('value', '')} {element.get('unit', '')}".strip())
        else:
            signals.append(Signal(element, meaning, places, limit, controllers.get(name)))
    notes = unknown_names(NoteKind.UNREAD_SPEED_LIMIT, no_speeds)
    notes += noted(NoteKind.SPEED_UNIT, wrong_units, "speed signs say km/h, and hold m/s")
    return signals, unread, notes


def on_roads(signals: list[Signal], roads: set[Element]) -> tuple[list[Signal], list[Element]]:
    """Return the signals with only their places on these roads, and those that have none there."""
    placed = [s._replace(places=[p for p in s.places if p.road in roads]) for s in signals]
    return [s for s in placed if s.places], [s.element for s in placed if not s.places]
