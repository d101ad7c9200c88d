"""The road edges, painted lines, crosswalks and speed bumps of a Lanelet2 map."""

from collections.abc import Iterator

import numpy as np
import shapely

from milemark.base.arrays import Array
from milemark.readers.areas import open_ends
from milemark.readers.lanelet2.lanes import LaneGraph, Lanelet, Use, arcs, at_shares
from milemark.readers.lanelet2.osm import Osm, Way
from milemark.readers.pavement import Slab, paved_gaps, pavement_edges, slab_outlines, slabs_of
from milemark.readers.polylines import Polyline
from milemark.scene import MapKind
from milemark.scene.lane_graph import unit

BESIDE = 0.4  # metres from a kerb to the points that show a gap to be an island
_PAVED_AREAS = ("freespace", "parking", "exit")
_PAVED_POLYGONS = ("intersection_area", "hatched_road_markings")  # Autoware's
_BARRIERS = ("curbstone", "road_border", "guard_rail", "wall", "fence", "jersey_barrier")
# Waymo's line types, in white and in yellow
_MARKS = {"dashed": (1, 4), "solid": (2, 6), "solid_solid": (3, 7)}
_MARKS |= dict.fromkeys(("solid_dashed", "dashed_solid"), (3, 8))


def _outlines(lanelet: Lanelet) -> list[Array]:
    """Return a lanelet in short pieces that keep every corner of its bounds."""
    corners = (arcs(bound) / max(arcs(bound)[-1], 1e-9) for bound in (lanelet.left, lanelet.right))
    shares = np.unique(np.concatenate([lanelet.even_shares(), *corners]).round(6))
    return slab_outlines(at_shares(lanelet.right, shares), at_shares(lanelet.left, shares))


def _areas(osm: Osm) -> Iterator[Slab]:
    for area in osm.of_type("multipolygon", "area"):
        lines = [way.points for way in area.ways["outer"] + area.ways["inner"]]
        if area.subtype in _PAVED_AREAS and lines and min(map(len, lines)) > 1:
            shape = shapely.build_area(shapely.MultiLineString([line[:, :2] for line in lines]))
            if not shape.is_empty:
                yield Slab(shapely.make_valid(shape), np.concatenate(lines))
    yield from slabs_of([way.points for way in osm.ways if way.type in _PAVED_POLYGONS])


def _beside_barriers(ways: list[Way]) -> Array:
    """Return points [n, 2] on both sides of each kerb, wall or rail."""
    points = [np.zeros((0, 2))]
    for line in (way.points[:, :2] for way in ways if way.type in _BARRIERS):
        middles = (line[1:] + line[:-1]) / 2
        aside = BESIDE * unit(np.diff(line, axis=0))[:, ::-1] * [-1, 1]
        points += [middles + aside, middles - aside]
    return np.concatenate(points)


def _open_ends(graph: LaneGraph) -> Iterator[Array]:
    for lanes in graph.of_lanelet.values():
        parts = [lane for lane in lanes if not lane.is_reversed]
        left, right = parts[0].lanelet.left[:, :2], parts[0].lanelet.right[:, :2]
        has_entry, has_exit = bool(parts[0].predecessors), bool(parts[-1].successors)
        yield from open_ends(left, right, has_entry=has_entry, has_exit=has_exit)


def road_edges(osm: Osm, lanelets: list[Lanelet], graph: LaneGraph) -> list[Polyline]:
    """Return the outline of the lanelets and areas that a car can be on."""
    paved = (lanelet for lanelet in lanelets if lanelet.is_lane or lanelet.use is Use.PAVED)
    slabs = slabs_of([outline for lanelet in paved for outline in _outlines(lanelet)])
    slabs += _areas(osm)
    slabs += paved_gaps(slabs, _beside_barriers(osm.ways)) if slabs else []
    return pavement_edges(slabs, list(_open_ends(graph)))


def markings(osm: Osm, lanelets: list[Lanelet]) -> Iterator[Polyline]:
    for way in osm.ways:
        if way.type in ("line_thin", "line_thick") and len(way.points) > 1:
            subtype = _MARKS.get(way.subtype, (0, 0))[way.tags.get("color") == "yellow"]
            yield Polyline(MapKind.ROAD_LINE, way.points, subtype=subtype)
        elif way.type == "speed_bump" and len(way.points) > 2:
            yield Polyline(MapKind.SPEED_BUMP, way.points)
    for lanelet in lanelets:
        if lanelet.use is Use.CROSSWALK:
            yield Polyline(MapKind.CROSSWALK, lanelet.outline, lanelet.relation.id)
