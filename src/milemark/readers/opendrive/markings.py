"""The painted lines of an OpenDRIVE road."""

from collections.abc import Iterator

import numpy as np

from milemark.ledger.notes import Note
from milemark.readers.kinds import plain, unknown_map_types
from milemark.readers.opendrive.curves import attribute
from milemark.readers.opendrive.edges import PAVED_TYPES
from milemark.readers.opendrive.strips import Road, children
from milemark.readers.polylines import Polyline
from milemark.readers.xml_files import Element
from milemark.scene import MapKind

SHORTEST_LINE = 0.25  # metres
_SUBTYPES = {  # a mark's type to Waymo's subtype in white, and in yellow
    "broken": (1, 4),
    "botts dots": (1, 4),
    "broken broken": (1, 5),
    "solid": (2, 6),
    "solid solid": (3, 7),
    "solid broken": (3, 8),
    "broken solid": (3, 8),
}
_KNOWN_TYPES = {  # of lanes and marks: those that are read, and the standard's others
    *(*PAVED_TYPES, "none", "sidewalk", "walking", "border", "curb", "median", "roadworks"),
    *("tram", "rail", "special1", "special2", "special3"),
    *(*_SUBTYPES, "grass", "custom", "edge"),
}


def unknown_types(root: Element) -> tuple[Note, ...]:
    """Return a note of the lanes and marks that are left out because their type is not known."""
    types = (element.get("type", "none") for element in root.iter("lane", "roadMark"))
    return unknown_map_types(map(plain, types), _KNOWN_TYPES)


def painted_lines(road: Road) -> Iterator[Polyline]:
    """Yield the marks, each of which lies on its lane's outer border."""
    for stretch in road.stretches:
        for strip in stretch.strips.values():
            marks, ds = children(strip.element, "roadMark"), stretch.s - strip.start
            bounds = [attribute(mark, "sOffset", 0.0) for mark in marks] + [np.inf]
            for mark, begin, end in zip(marks, bounds, bounds[1:], strict=False):
                span = max(begin, ds[0]), min(end, ds[-1])
                kind = plain(mark.get("type", ""))
                if kind not in _SUBTYPES or span[1] - span[0] < SHORTEST_LINE:
                    continue
                stations = np.union1d(span, ds[(ds > begin) & (ds < end)])
                points = np.column_stack([np.interp(stations, ds, axis) for axis in strip.outer.T])
                subtype = _SUBTYPES[kind][mark.get("color") == "yellow"]
                yield Polyline(MapKind.ROAD_LINE, points, subtype=subtype)
