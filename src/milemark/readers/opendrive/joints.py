"""Which strips of an OpenDRIVE network meet, within roads, between them and through junctions."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from milemark.readers.opendrive.curves import attribute
from milemark.readers.opendrive.strips import Road, Stretch, Strip
from milemark.readers.xml_files import Element

START = 0  # as an index into a road's stretches, or a strip's points
END = -1
LINK_AT = {START: "predecessor", END: "successor"}
_CONTACT = {"start": START, "end": END}


class StripEnd(NamedTuple):
    strip: Strip
    end: int  # START or END


Joint = tuple[StripEnd, StripEnd]  # in no order


def _named_by(stretch: Stretch, end: int, other: Stretch, other_end: int) -> Iterator[Joint]:
    """Yield the joints that the lanes of `stretch` name at one of their ends."""
    for strip in stretch.strips.values():
        for link in strip.element.findall(f"link/{LINK_AT[end]}"):
            if target := other.strips.get(int(attribute(link, "id"))):
                yield StripEnd(strip, end), StripEnd(target, other_end)


def _within(road: Road) -> Iterator[Joint]:
    for before, after in pairwise(road.stretches):
        if before.section is after.section:
            for lane, strip in before.strips.items():
                yield StripEnd(strip, END), StripEnd(after.strips[lane], START)
        else:
            yield from _named_by(before, END, after, START)
            yield from _named_by(after, START, before, END)


def _between(road: Road, roads: dict[str, Road]) -> Iterator[Joint]:
    for end, name in LINK_AT.items():
        for link in road.element.findall(f"link/{name}"):
            other = roads.get(link.get("elementId", ""))
            contact = _CONTACT.get(link.get("contactPoint", ""))
            if link.get("elementType") != "junction" and other and contact is not None:
                yield from _named_by(road.stretches[end], end, other.stretches[contact], contact)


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
    here, there = (strip.inner[end] + strip.outer[end] for strip, end in joint)
    return float(np.linalg.norm(here - there)) / 2


def joints(root: Element, roads: dict[str, Road]) -> Iterator[Joint]:
    """Yield every joint that the file states, perhaps more than once."""
    for road in roads.values():
        yield from _within(road)
        yield from _between(road, roads)
    for connection in root.findall("junction/connection"):
        yield from _through(connection, roads)
