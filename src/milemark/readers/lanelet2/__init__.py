"""Lanelet2 maps in OSM XML, as scenes of one step with a map and no agents."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from milemark.ledger.reasons import Reason
from milemark.readers import xml_files
from milemark.readers.assemble import assemble, no_tracks
from milemark.readers.lanelet2.lanes import Lane, LaneGraph, Lanelet, Use, read_lanelets
from milemark.readers.lanelet2.osm import read_osm
from milemark.readers.lanelet2.rules import Rules
from milemark.readers.lanelet2.surface import markings, road_edges
from milemark.readers.listing import Listing, LogFile
from milemark.readers.polylines import Polyline, road_map
from milemark.readers.problems import XML_MARKS, BadInput
from milemark.readers.xml_files import XmlMapReader
from milemark.scene import TIME_STEP, LaneType, MapKind, Scene, Signals
from milemark.scene.lane_graph import unit

FORMAT = "lanelet2"
COMMON_NAME = "lanelet2_map"  # Autoware's, for every map
ROADSIDE = 2.0  # metres to the right of a lane at which its sign is shown


def _lane(lane: Lane, rules: Rules) -> Polyline:
    relation = lane.lanelet.relation
    subtype = LaneType.FREEWAY if relation.subtype == "highway" else LaneType.STREET
    return Polyline(
        kind=MapKind.LANE,
        points=lane.points,
        id=lane.id,
        subtype=LaneType.BIKE_LANE if lane.lanelet.use is Use.BICYCLES else subtype,
        speed_limit=rules.limits.get(relation.id, 0.0),
        successors=[after.id for after in lane.successors],
    )


def _signs(rules: Rules) -> Iterator[Polyline]:
    """Yield a sign beside each stop line. Lanes that fork there share it."""
    lanes_at: dict[tuple[MapKind, bytes], list[Lane]] = {}
    for lane, kind in rules.signs.items():
        lanes_at.setdefault((kind, lane.points[0].round(1).tobytes()), []).append(lane)
    for (kind, _), lanes in lanes_at.items():
        start, second = lanes[0].points[:2]
        cos, sin = unit((second - start)[:2])
        post = start + ROADSIDE * np.array([sin, -cos, 0])
        yield Polyline(kind, [post], controls=[lane.id for lane in lanes])


def _lights(lanes: list[Lane]) -> Signals:
    """Return a light at the start of each of these lanes. A map holds no states."""
    unknown = np.zeros((len(lanes), 1), np.uint8)
    stop_points = np.array([lane.points[0] for lane in lanes]).reshape(-1, 3)
    return Signals(
        np.array([lane.id for lane in lanes], np.int64), stop_points, unknown, unknown > 0
    )


def _region(lanelets: list[Lanelet]) -> str:
    regions = Counter(lanelet.relation.tags.get("region", "") for lanelet in lanelets)
    del regions[""]
    return max(regions, key=regions.__getitem__, default="")


def decode(content: bytes, name: str) -> Scene:
    """Return the map as a scene that has `name`, if any, for its id."""
    osm = read_osm(xml_files.parse(content, "osm"))
    lanelets, notes = read_lanelets(osm)
    graph = LaneGraph(lanelets)
    rules = Rules(osm, graph)
    lanes = graph.lanes
    others = [*road_edges(osm, lanelets, graph), *markings(osm, lanelets), *_signs(rules)]
    # JOSM's ids are negative, as are those that `road_map` would make up.
    others = [line._replace(id=line.id or next(graph.unused_ids)) for line in others]
    road = road_map([_lane(lane, rules) for lane in lanes] + others)
    scene = assemble(
        scene_id=name,
        format_name=FORMAT,
        dt=TIME_STEP,
        ego=None,
        tracks=no_tracks(1),
        road=road,
        signals=_lights([lane for lane in lanes if lane in rules.lights]),
        has_heights=osm.has_heights,
    )
    return replace(scene, location=_region(lanelets) or name).with_notes(notes + rules.notes)


class Lanelet2Reader(XmlMapReader):
    name = FORMAT
    suffixes = (".osm",)
    root = "osm"

    def list_scenes(self, log: LogFile) -> Listing:
        text = log.content().replace(b"\0", b"").lower()  # it may be UTF-16
        if b"</osm>" in text and b"lanelet" not in text:
            raise BadInput(Reason.NOT_A_LOG, "an OpenStreetMap file with no lanelets")
        return super().list_scenes(log)

    def read(self, log: LogFile) -> Scene:
        name = self.name_key(log.path.name)
        return decode(log.markup(XML_MARKS), "" if name == COMMON_NAME else name)
