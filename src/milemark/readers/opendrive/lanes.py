"""The lane graph of an OpenDRIVE network, in the direction of travel."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from milemark.base.arrays import Array
from milemark.ledger.notes import NoteKind, noted
from milemark.readers.opendrive.curves import attribute, in_force
from milemark.readers.opendrive.signals import Meaning, Signal, SignalPlace
from milemark.readers.opendrive.strips import SPACING, TRAFFIC_TYPES, Road, Stretch, Strip
from milemark.readers.polylines import Polyline
from milemark.readers.xml_files import Element
from milemark.scene import LaneType, MapKind

START = 0  # as an index into a road's stretches, or a strip's points
END = -1
LINK_AT = {START: "predecessor", END: "successor"}
LEFT_MAJORITY = 0.75  # some files list each connection in both directions, which is a tie
_CONTACT = {"start": START, "end": END}


class StripEnd(NamedTuple):
    strip: Strip
    end: int  # START or END


Joint = tuple[StripEnd, StripEnd]  # in no order


def _named_by(
    strips: Iterable[Strip], end: int, others: dict[int, Strip], other_end: int
) -> Iterator[Joint]:
    """Yield the joints with `others` that some strips name at one of their ends."""
    for strip in strips:
        for links in strip.element.iterchildren("link"):
            for link in links.iterchildren(LINK_AT[end]):
                if target := others.get(int(attribute(link, "id"))):
                    yield StripEnd(strip, end), StripEnd(target, other_end)


def _within(road: Road) -> Iterator[Joint]:
    for before, after in pairwise(stretch.strips for stretch in road.stretches):
        going_on = [k for k in before if k in after and after[k].element is before[k].element]
        for lane in going_on:
            yield StripEnd(before[lane], END), StripEnd(after[lane], START)
        yield from _named_by((before[k] for k in before if k not in going_on), END, after, START)
        yield from _named_by((after[k] for k in after if k not in going_on), START, before, END)


def _between(road: Road, roads: dict[str, Road]) -> Iterator[Joint]:
    for end, name in LINK_AT.items():
        for link in road.element.findall(f"link/{name}"):
            other = roads.get(link.get("elementId", ""))
            contact = _CONTACT.get(link.get("contactPoint", ""))
            if link.get("elementType") != "junction" and other and contact is not None:
                strips = road.stretches[end].strips.values()
                yield from _named_by(strips, end, other.stretches[contact].strips, contact)


def _through(connection: Element, roads: dict[str, Road]) -> Iterator[Joint]:
    """A connection does not say which end of the incoming road it means. It is the nearer."""
    incoming = roads.get(connection.get("incomingRoad", ""))
    onward = roads.get(connection.get("connectingRoad") or connection.get("linkedRoad", ""))
    contact = _CONTACT.get(connection.get("contactPoint", ""))
    if not incoming or not onward or contact is None:
        return
    for link in connection.findall("laneLink"):
        target = onward.stretches[contact].strips.get(int(attribute(link, "to")))
        sources = [
            StripEnd(strip, end)
            for end in (START, END)
            if (strip := incoming.stretches[end].strips.get(int(attribute(link, "from"))))
        ]
        if target and sources:
            yield min(((source, StripEnd(target, contact)) for source in sources), key=gap)


def gap(joint: Joint) -> float:
    """Return the metres between the centre lines at a joint."""
    here, there = ((strip.inner[end] + strip.outer[end]).tolist() for strip, end in joint)
    return math.dist(here, there) / 2


def keeps_left(root: Element, roads: dict[str, Road]) -> bool:
    """Return whether the lanes that enter junctions do so on the left, on roads with no `rule`."""
    votes = [
        (source.end == END) == (source.strip.id > 0)
        for connection in root.findall("junction/connection[@connectingRoad]")
        if (road := roads.get(connection.get("incomingRoad", ""))) and not road.element.get("rule")
        for source, _ in _through(connection, roads)
        if source.strip.id and source.strip.type in TRAFFIC_TYPES
    ]
    return sum(votes) > LEFT_MAJORITY * len(votes)


def joints(root: Element, roads: dict[str, Road]) -> Iterator[Joint]:
    """Yield every joint that the file states, perhaps more than once."""
    for road in roads.values():
        yield from _within(road)
        yield from _between(road, roads)
    for connection in root.findall("junction/connection"):
        yield from _through(connection, roads)


LANE_TYPES = TRAFFIC_TYPES | {"biking"}
WIDEST_JOINT = 2.5  # metres between two centre lines that are said to meet
# The ways in which a lane is driven, True being along s, by RoadRunner's `travelDir`.
_TRAVEL = {"forward": (True,), "backward": (False,), "bidirectional": (True, False)}


class Course(NamedTuple):
    """A strip, driven one way."""

    strip: Strip
    forward: bool  # along the road's s

    @property
    def points(self) -> Array:
        return self.strip.centre if self.forward else self.strip.centre[::-1]


def _ways(strip: Strip, keeps_left: bool) -> tuple[bool, ...]:
    """Return the ways in which a strip is driven. The standard's `direction` comes first."""
    usual, direction = (strip.id < 0) != keeps_left, strip.element.get("direction")
    if strip.type == "bidirectional" or direction == "both":
        return True, False
    if direction == "reversed":
        return (not usual,)
    stated = next((lane.get("travelDir", "") for lane in strip.element.iter("vectorLane")), "")
    return _TRAVEL.get(stated, (usual,))


def _courses(stretch: Stretch, keeps_left: bool) -> Iterator[Course]:
    lanes = [strip for strip in stretch.strips.values() if strip.id and strip.type in LANE_TYPES]
    has_one_way_lanes = any(strip.type in TRAFFIC_TYPES - {"bidirectional"} for strip in lanes)
    for strip in lanes:
        if strip.type == "bidirectional" and has_one_way_lanes:
            continue  # a centre turn lane, which is no way to go anywhere
        for forward in _ways(strip, keeps_left):
            yield Course(strip, forward)


class LaneGraph:
    """Lanes run as far as they can within a road: to a fork, a merge or a change of limit.

    `rule` is "RHT" or "LHT", for the roads that state none. The `signals` must be on these roads.
    """

    def __init__(
        self, roads: Iterable[Road], joints: Iterable[Joint], signals: Iterable[Signal], rule: str
    ) -> None:
        self._roads = {road.element: road for road in roads}
        self._place = {
            course: (road, stretch)
            for road in self._roads.values()
            for stretch in road.stretches
            for course in _courses(stretch, (road.element.get("rule") or rule) == "LHT")
        }
        self._onward: dict[Course, list[Course]] = defaultdict(list)
        self._entering: dict[Course, list[Course]] = defaultdict(list)
        broken = {frozenset(joint) for joint in joints if not self._join(joint)}
        detail = f"linked lanes lie over {WIDEST_JOINT} m apart, or meet head on"
        self.notes = noted(NoteKind.BROKEN_LINKS, len(broken), detail)
        self._limit = {course: course.strip.speed_limit for course in self._place}
        self._apply_speed_signs(signal for signal in signals if signal.meaning is Meaning.SPEED)
        self._chains = self._find_chains()
        self._lane_of = {course: i for i, chain in enumerate(self._chains) for course in chain}

    def _join(self, joint: Joint) -> bool:
        """Link the courses that meet at a joint. Return False if lanes there cannot be linked."""
        if not all({Course(s, True), Course(s, False)} & self._place.keys() for s, _ in joint):
            return True
        joined = False
        for source, target in (joint, joint[::-1]):
            before = Course(source.strip, source.end == END)
            after = Course(target.strip, target.end == START)
            if before in self._place and after in self._place and gap(joint) <= WIDEST_JOINT:
                joined = True
                if after not in self._onward[before]:
                    self._onward[before].append(after)
                    self._entering[after].append(before)
        return joined

    def is_linked(self, stretch: Stretch, end: int) -> bool:
        """Return whether any lane leaves or enters a stretch at its START or its END."""
        return any(
            self._onward.get(Course(strip, end == END))
            or self._entering.get(Course(strip, end != END))
            for strip in stretch.strips.values()
        )

    def road_at(self, place: SignalPlace) -> Road:
        return self._roads[place.road]

    def courses_at(self, place: SignalPlace) -> list[Course]:
        """Return the courses for which a signal holds, each as it goes on from the signal's s.

        RoadRunner's references face away from their lanes, so named lanes outrank the orientation.
        """
        stretches = self.road_at(place).stretches
        starts = [stretch.s[0] for stretch in stretches]
        valid = [
            course
            for forward, s in ((True, place.s), (False, place.s - 1e-3))
            for strip in stretches[max(int(in_force(starts, s)), 0)].strips.values()
            if (course := Course(strip, forward)) in self._place
            and (not place.lanes or any(low <= strip.id <= high for low, high in place.lanes))
        ]
        facing = [course for course in valid if course.forward in place.ways]
        return facing or (valid if place.lanes else [])

    def point_at(self, course: Course, s: float) -> Array:
        """Return the point [3] on a course's centre line that is nearest the road's `s`."""
        _, stretch = self._place[course]
        return np.array([np.interp(s, stretch.s, axis) for axis in course.strip.centre.T])

    def _apply_speed_signs(self, signs: Iterable[Signal]) -> None:
        """Give each sign's limit to the lanes beyond it, up to the next sign.

        It also ends at a junction, and where the road or the lane states a limit anew.
        """
        signed: dict[Course, float | None] = {}
        for place, limit in [(place, sign.limit) for sign in signs for place in sign.places]:
            for course in self.courses_at(place):
                road, _ = self._place[course]
                to_end = road.stretches[END].s[END] - place.s if course.forward else place.s
                beyond = self._onward[course] if to_end <= SPACING else [course]
                signed.update(dict.fromkeys(beyond, limit))
        for first, limit in signed.items():
            waiting, seen = [first], {first}
            while limit and waiting:
                course = waiting.pop()
                self._limit[course], (road, _) = limit, self._place[course]
                for after in self._onward[course]:
                    next_road, stated = self._place[after][0], after.strip.speed_limit
                    if next_road is road:
                        holds = stated == course.strip.speed_limit
                    else:
                        holds = not stated and not next_road.junction
                    if holds and after not in signed and after not in seen:
                        waiting.append(after)
                        seen.add(after)

    def _continuation(self, course: Course) -> Course | None:
        """Return the course that is the same lane further on, if there is one."""
        if len(self._onward[course]) != 1:
            return None
        (after,) = self._onward[course]
        road, stretch = self._place[course]
        next_road, next_stretch = self._place[after]
        is_further = (next_stretch.s[0] - stretch.s[0]) * (1 if course.forward else -1) > 0
        is_same_way = next_road is road and after.forward == course.forward and is_further
        is_alike = self._limit[after] == self._limit[course] and self._type(after) == self._type(
            course
        )
        return after if is_same_way and is_alike and len(self._entering[after]) == 1 else None

    def _find_chains(self) -> list[list[Course]]:
        following = {course: self._continuation(course) for course in self._place}
        continued = set(following.values())
        chains = [[course] for course in self._place if course not in continued]
        for chain in chains:
            while after := following[chain[-1]]:
                chain.append(after)
        return chains

    def _beside(self, chain: list[Course], *, left: bool) -> list[int]:
        lanes = set()
        for course in chain:
            step = 1 if left == course.forward else -1
            _, stretch = self._place[course]
            strip = stretch.strips.get(course.strip.id + step or step)  # past the centre lane
            if strip and Course(strip, course.forward) in self._lane_of:
                lanes.add(self._lane_of[Course(strip, course.forward)])
        return sorted(lanes)

    def _speed_limit(self, chain: list[Course]) -> float:
        """A lane through a junction that states no limit has the lowest of the lanes it joins."""
        road, _ = self._place[chain[0]]
        if self._limit[chain[0]] or not road.junction:
            return self._limit[chain[0]]
        joined = self._entering[chain[0]] + self._onward[chain[-1]]
        return min((self._limit[c] for c in joined if self._limit[c]), default=0.0)

    def _type(self, course: Course) -> LaneType:
        if course.strip.type == "biking":
            return LaneType.BIKE_LANE
        road, _ = self._place[course]
        return LaneType.FREEWAY if road.is_motorway else LaneType.STREET

    def lane_of(self, course: Course) -> int:
        """Return the id of the lane that a course is part of."""
        return self._lane_of[course]

    def polylines(self) -> list[Polyline]:
        """Return the lanes, numbered from 0."""
        return [
            Polyline(
                kind=MapKind.LANE,
                points=_without_crumbs(np.concatenate([course.points for course in chain])),
                id=number,
                subtype=self._type(chain[0]),
                speed_limit=self._speed_limit(chain),
                successors=[self._lane_of[course] for course in self._onward[chain[-1]]],
                left=self._beside(chain, left=True),
                right=self._beside(chain, left=False),
            )
            for number, chain in enumerate(self._chains)
        ]


def _without_crumbs(points: Array) -> Array:
    """Return a line without the points that crowd others, as those of a tiny lane section do."""
    along = np.concatenate([[0], np.cumsum(np.linalg.norm(np.diff(points, axis=0), axis=1))])
    keep = (np.diff(along, prepend=0) > 0.25) & (along[-1] - along > 0.25)
    keep[[0, -1]] = True
    return points[keep]
