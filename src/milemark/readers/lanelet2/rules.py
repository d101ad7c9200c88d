"""Regulatory elements: lights, stop and yield signs, right of way and speed limits."""

import re
from collections import defaultdict

import numpy as np
import shapely

from milemark.base.arrays import Array
from milemark.ledger.notes import Note, NoteKind
from milemark.readers.areas import Geometry
from milemark.readers.kinds import unknown_names
from milemark.readers.lanelet2.lanes import Lane, LaneGraph
from milemark.readers.lanelet2.osm import Osm, Relation
from milemark.readers.units import KMH, speed_of
from milemark.scene import MapKind

ON_LINE = 0.5  # metres from a lane to a stop line that is its own
SEARCHED_LANES = 3  # before and after a lanelet, for a stop line that does not cross it
_SIGNS = dict.fromkeys(("stop_sign", "de206", "usr1-1"), MapKind.STOP_SIGN) | dict.fromkeys(
    ("yield_sign", "de205", "usr1-2"), MapKind.YIELD_SIGN
)
_GERMAN_LIMITS = {"de274": 30, "de274_1": 30, "de310": 50}  # km/h, where a sign's code has no value
_GERMAN_VALUE = re.compile(r"^de274(_1)?-")


def _lines(rule: Relation) -> Geometry:
    drawn = [way.points[:, :2] for way in rule.ways["ref_line"] if len(way.points) > 1]
    return shapely.MultiLineString(drawn)


def _crossings(lanes: list[Lane], lines: Geometry) -> list[tuple[Lane, float]]:
    """Return each of these lanes that some lines cross, and how far along it."""
    crossed = [lane for lane in lanes if shapely.dwithin(lane.line, lines, ON_LINE)]
    feet = (shapely.get_point(shapely.shortest_line(lane.line, lines), 0) for lane in crossed)
    return [(lane, lane.line.project(foot)) for lane, foot in zip(crossed, feet, strict=True)]


def _approach(lanes: list[Lane], lines: Geometry) -> list[Lane]:
    """Return the parts of a lanelet that lead to a stop line: of two directions, one does."""
    forward = [lane for lane in lanes if not lane.is_reversed]
    back = [lane for lane in lanes if lane.is_reversed]
    if not back or lines.is_empty:
        return forward
    return min(forward, back, key=lambda parts: lines.distance(shapely.Point(parts[-1].points[-1])))


def _stop_places(lanes: list[Lane], lines: Geometry) -> list[tuple[Lane, float]]:
    """Return where the traffic of a lanelet stops, as lanes and metres along them."""
    parts = _approach(lanes, lines)
    if found := _crossings(parts, lines):
        return found[-1:]
    before, after = parts[:1], parts[-1:]
    for _ in range(SEARCHED_LANES):
        before = list(dict.fromkeys(other for lane in before for other in lane.predecessors))
        after = list(dict.fromkeys(other for lane in after for other in lane.successors))
        if found := _crossings(before, lines) or _crossings(after, lines):
            return found
    # Autoware names the lanelets within a junction, and gives each a turn_direction.
    is_in_junction = "turn_direction" in parts[0].lanelet.relation.tags
    return [(parts[0], 0.0) if is_in_junction else (parts[-1], parts[-1].line.length)]


def _sign_kind(rule: Relation, at: Array) -> MapKind | None:
    """Return what a rule asks of the traffic at a point. Of several signs, the nearest counts."""
    if rule.subtype == "all_way_stop":
        return MapKind.STOP_SIGN
    signs = [way for way in rule.ways["refers"] if way.subtype in _SIGNS and len(way.points)]
    if signs:
        return _SIGNS[min(signs, key=lambda way: float(np.linalg.norm(way.points[0] - at))).subtype]
    otherwise = MapKind.YIELD_SIGN if rule.subtype == "right_of_way" else None
    return _SIGNS.get(rule.tags.get("sign_type", ""), otherwise)


def _limit_text(rule: Relation) -> str:
    texts = [rule.tags.get("sign_type"), rule.tags.get("speed_limit")]
    return next(filter(None, [*texts, *(way.subtype for way in rule.ways["refers"])]), "")


class Rules:
    """What a map's regulatory elements ask of its lanes. It cuts the lanes at their stop lines."""

    def __init__(self, osm: Osm, graph: LaneGraph) -> None:
        self.limits: dict[int, float] = {}  # m/s, by lanelet
        self.lights: set[Lane] = set()  # the lanes beyond their lines
        self.signs: dict[Lane, MapKind] = {}  # likewise
        self._graph = graph
        self._all_lanelets = {relation.id for relation in osm.of_type("lanelet")}
        self._tree = shapely.STRtree([lane.line for lane in graph.lanes])
        self._lanelet_of_line = [lane.lanelet.relation.id for lane in graph.lanes]
        self._unread: list[str] = []
        self._unread_limits: list[str] = []
        self._lit: set[int] = set()  # lanelets
        self._users = defaultdict(list)  # the lanelets that name each rule
        for relation in osm.of_type("lanelet"):
            for number in relation.relations["regulatory_element"]:
                self._users[number].append(relation.id)
            if relation.id in graph.of_lanelet and (text := relation.tags.get("speed_limit")):
                self._set_limit([relation.id], text)
        rules = osm.of_type("regulatory_element")
        for rule in sorted(rules, key=lambda rule: rule.subtype != "traffic_light"):  # lights first
            if rule.says("dynamic") or not self._apply(rule):
                self._unread.append(rule.subtype)

    @property
    def notes(self) -> tuple[Note, ...]:
        limits = unknown_names(NoteKind.UNREAD_SPEED_LIMIT, self._unread_limits)
        return limits + unknown_names(NoteKind.UNREAD_SIGNALS, self._unread)

    def _set_limit(self, lanelets: list[int], text: str) -> None:
        limit = speed_of(_GERMAN_VALUE.sub("", str(_GERMAN_LIMITS.get(text, text))), KMH)
        if limit is None:
            self._unread_limits.append(text)
        else:
            self.limits |= dict.fromkeys(lanelets, limit)

    def _lanelets(self, rule: Relation) -> list[int]:
        """Return the lanelets for vehicles that must obey a rule, or else that its line crosses."""
        if rule.subtype in ("right_of_way", "all_way_stop"):
            named = rule.relations["yield"]
        else:
            named = self._users[rule.id] or rule.relations["refers"]
        if self._all_lanelets.isdisjoint(named):  # as with SinD's lights
            crossed = self._tree.query(_lines(rule), "dwithin", ON_LINE)
            named = [self._lanelet_of_line[line] for line in sorted(crossed)]
        return [number for number in dict.fromkeys(named) if number in self._graph.of_lanelet]

    def _beyond_line(self, lanelet: int, rule: Relation) -> list[Lane]:
        places = _stop_places(self._graph.of_lanelet[lanelet], _lines(rule))
        return [lane for place in places for lane in self._graph.beyond(*place)]

    def _apply(self, rule: Relation) -> bool:
        """Return whether the rule is of a kind that is read, and is for some lane."""
        if rule.subtype == "speed_limit":
            self._set_limit(lanelets := self._lanelets(rule), _limit_text(rule))
        elif rule.subtype == "traffic_light":
            self._lit.update(lanelets := self._lanelets(rule))
            for lanelet in lanelets:
                self.lights.update(self._beyond_line(lanelet, rule))
        elif _sign_kind(rule, np.zeros(3)):
            for lanelet in (lanelets := self._lanelets(rule)):
                if lanelet not in self._lit:  # a sign at a light is for when that is off
                    self._add_signs(self._beyond_line(lanelet, rule), rule)
        else:
            return False
        return bool(lanelets)

    def _add_signs(self, lanes: list[Lane], rule: Relation) -> None:
        for lane in lanes:
            kind = _sign_kind(rule, lane.points[0])
            if kind and lane not in self.lights and self.signs.get(lane) != MapKind.STOP_SIGN:
                self.signs[lane] = kind
