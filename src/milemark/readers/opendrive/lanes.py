"""The lane graph of an OpenDRIVE network, in the direction of travel."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from milemark.base.arrays import Array
from milemark.ledger.notes import NoteKind, noted
from milemark.readers.opendrive.joints import END, START, Joint, gap
from milemark.readers.opendrive.strips import Road, Stretch, Strip
from milemark.readers.polylines import Polyline
from milemark.scene import LaneType, MapKind

TRAFFIC_TYPES = {
    *("driving", "bidirectional", "entry", "exit", "mwyentry", "mwyexit"),
    *("onramp", "offramp", "connectingramp", "sliplane", "bus", "taxi", "hov"),
}
LANE_TYPES = TRAFFIC_TYPES | {"biking"}
WIDEST_JOINT = 2.5  # metres between two centre lines that are said to meet


class Course(NamedTuple):
    """A strip, driven one way."""

    strip: Strip
    forward: bool  # along the road's s

    @property
    def points(self) -> Array:
        return self.strip.centre if self.forward else self.strip.centre[::-1]


def _courses(road: Road, stretch: Stretch) -> Iterator[Course]:
    lanes = [strip for strip in stretch.strips.values() if strip.id]
    has_one_way_lanes = any(strip.type in TRAFFIC_TYPES - {"bidirectional"} for strip in lanes)
    for strip in lanes:
        if strip.type not in LANE_TYPES:
            continue
        direction = strip.element.get("direction")
        if strip.type == "bidirectional" and has_one_way_lanes:
            continue  # a centre turn lane, which is no way to go anywhere
        if strip.type == "bidirectional" or direction == "both":
            yield Course(strip, True)
            yield Course(strip, False)
        else:
            usual = (strip.id < 0) != (road.element.get("rule") == "LHT")
            yield Course(strip, usual != (direction == "reversed"))


class LaneGraph:
    """Lanes run as far as they can within a road: to a fork, a merge or a change of limit."""

    def __init__(self, roads: Iterable[Road], joints: Iterable[Joint]) -> None:
        self._place = {
            course: (road, stretch)
            for road in roads
            for stretch in road.stretches
            for course in _courses(road, stretch)
        }
        self._onward: dict[Course, list[Course]] = defaultdict(list)
        self._entering: dict[Course, list[Course]] = defaultdict(list)
        broken = {frozenset(joint) for joint in joints if not self._join(joint)}
        detail = f"linked lanes lie over {WIDEST_JOINT} m apart, or meet head on"
        self.notes = noted(NoteKind.BROKEN_LINKS, len(broken), detail)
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

    def _continuation(self, course: Course) -> Course | None:
        """Return the course that is the same lane further on, if there is one."""
        if len(self._onward[course]) != 1:
            return None
        (after,) = self._onward[course]
        road, stretch = self._place[course]
        next_road, next_stretch = self._place[after]
        is_further = (next_stretch.s[0] - stretch.s[0]) * (1 if course.forward else -1) > 0
        is_same_way = next_road is road and after.forward == course.forward and is_further
        is_alike = after.strip.speed_limit == course.strip.speed_limit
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
        if chain[0].strip.speed_limit or not road.junction:
            return chain[0].strip.speed_limit
        joined = self._entering[chain[0]] + self._onward[chain[-1]]
        return min((c.strip.speed_limit for c in joined if c.strip.speed_limit), default=0.0)

    def _type(self, course: Course) -> LaneType:
        if course.strip.type == "biking":
            return LaneType.BIKE_LANE
        road, _ = self._place[course]
        return LaneType.FREEWAY if road.is_motorway else LaneType.STREET

    def lane_of(self, strip: Strip, forward: bool) -> int | None:
        """Return the id of the lane that follows a strip this way."""
        return self._lane_of.get(Course(strip, forward))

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
