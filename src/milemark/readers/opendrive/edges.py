"""The lines of an OpenDRIVE network: the outline of its pavement, and its painted markings."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import groupby

import numpy as np

from milemark.base.arrays import Array
from milemark.ledger.notes import Note
from milemark.readers.kinds import plain, unknown_map_types
from milemark.readers.opendrive.curves import attribute
from milemark.readers.opendrive.lanes import END, LANE_TYPES, START, LaneGraph
from milemark.readers.opendrive.strips import Road, Stretch, children
from milemark.readers.pavement import Slab, paved_gaps, pavement_edges, slab_outlines, slabs_of
from milemark.readers.polylines import Polyline
from milemark.readers.xml_files import Element
from milemark.scene import MapKind

PAVED_TYPES = LANE_TYPES | {"shoulder", "parking", "stop", "restricted", "shared"}


def _carriageways(road: Road, stretch: Stretch) -> Iterator[tuple[Array, Array]]:
    """Yield the right and left borders [n, 3] of each run of adjoining paved lanes.

    Outside junctions, shoulders that adjoin no lane are no road.
    """
    strips = (stretch.strips[lane] for lane in sorted(stretch.strips) if lane)
    for is_paved, group in groupby(strips, lambda strip: strip.type in PAVED_TYPES):
        run = list(group)
        if is_paved and (road.junction or any(strip.type in LANE_TYPES for strip in run)):
            right = run[0].outer if run[0].id < 0 else run[0].inner
            left = run[-1].inner if run[-1].id < 0 else run[-1].outer
            yield right, left


def _slabs(roads: Iterable[Road]) -> list[Slab]:
    borders = (
        pair
        for road in roads
        for stretch in road.stretches
        for pair in _carriageways(road, stretch)
    )
    return slabs_of([outline for pair in borders for outline in slab_outlines(*pair)])


def _islands(roads: Collection[Road]) -> Array:
    """Return a point [n, 2] on each unpaved strip within a junction."""
    middles = [
        strip.centre[len(stretch.s) // 2, :2]
        for road in roads
        if road.junction
        for stretch in road.stretches
        for strip in stretch.strips.values()
        if strip.type in ("median", "sidewalk", "walking", "curb")
    ]
    return np.array(middles).reshape(-1, 2)


def _open_ends(roads: Collection[Road], graph: LaneGraph) -> list[Array]:
    """Return a line [2, 2] across each end of a road from which no lane is linked on."""
    return [
        np.array([right[end, :2], left[end, :2]])
        for road in roads
        for end in (START, END)
        if not road.junction and not graph.is_linked(road.stretches[end], end)
        for right, left in _carriageways(road, road.stretches[end])
    ]


def road_edges(roads: Collection[Road], graph: LaneGraph) -> list[Polyline]:
    """Return the edges with their heights, and with the road on their left."""
    by_junction = defaultdict(list)
    for road in roads:
        by_junction[road.junction].append(road)
    islands = _islands(roads)
    slabs = []
    for junction, members in by_junction.items():
        own = _slabs(members)
        slabs += own + (paved_gaps(own, islands) if junction else [])
    return pavement_edges(slabs, _open_ends(roads, graph))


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
