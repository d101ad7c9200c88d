"""ASAM OpenDRIVE road networks, as scenes of one step with a map and no agents."""

from collections import defaultdict
from dataclasses import replace

from milemark.ledger.notes import NoteKind, noted
from milemark.readers import xml_files
from milemark.readers.assemble import assemble, no_lights, no_tracks
from milemark.readers.lane_links import with_successors
from milemark.readers.listing import LogFile
from milemark.readers.opendrive.controls import signal_notes, signs, with_lights
from milemark.readers.opendrive.edges import painted_lines, road_edges, unknown_types
from milemark.readers.opendrive.lanes import LaneGraph, joints, keeps_left
from milemark.readers.opendrive.signals import Meaning, on_roads, read_signals
from milemark.readers.opendrive.strips import read_roads
from milemark.readers.polylines import road_map
from milemark.readers.problems import XML_MARKS
from milemark.readers.xml_files import XmlMapReader
from milemark.scene import TIME_STEP, Scene

FORMAT = "opendrive"


def decode(content: bytes, name: str) -> Scene:
    """Return the network as a scene that has `name` for its location and, if any, its id."""
    root = xml_files.parse(content, "OpenDRIVE")
    signals, unread, notes = read_signals(root)
    speed_signs = defaultdict(list)
    for place in (
        p for signal in signals if signal.meaning is Meaning.SPEED for p in signal.places
    ):
        speed_signs[place.road].append(place.s)
    roads, road_notes = read_roads(root, speed_signs)
    signals, lost = on_roads(signals, {road.element for road in roads.values()})
    rule = "LHT" if keeps_left(root, roads) else "RHT"
    if rule == "LHT":
        without_rule = sum(not road.element.get("rule") for road in roads.values())
        detail = "no rule is stated, and junctions are entered on the left"
        notes += noted(NoteKind.LEFT_HAND_TRAFFIC, without_rule, detail)
    graph = LaneGraph(roads.values(), joints(root, roads), signals, rule)
    lines = graph.polylines() + road_edges(roads.values(), graph)
    for road in roads.values():
        lines += painted_lines(road)
    lines += signs(signals, graph)
    scene = assemble(
        scene_id=name,
        format_name=FORMAT,
        dt=TIME_STEP,
        ego=None,
        tracks=no_tracks(1),
        road=road_map(lines),
        signals=no_lights(1),
        has_heights=True,
    )
    notes += graph.notes + signal_notes(signals, unread + lost, graph) + unknown_types(root)
    scene = replace(scene, location=name).with_notes(road_notes + notes)
    return with_lights(with_successors(scene), signals, graph)


class OpenDriveReader(XmlMapReader):
    name = FORMAT
    suffixes = (".xodr", ".xodrz")
    root = "OpenDRIVE"

    def read(self, log: LogFile) -> Scene:
        return decode(log.markup(XML_MARKS), self.name_key(log.path.name))
