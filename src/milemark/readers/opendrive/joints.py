"""Which strips of an OpenDRIVE network meet, within roads, between them and through junctions."""

import math
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from milemark.readers.opendrive.curves import attribute
from milemark.readers.opendrive.strips import TRAFFIC_TYPES, Road, Strip
from milemark.readers.xml_files import Element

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
