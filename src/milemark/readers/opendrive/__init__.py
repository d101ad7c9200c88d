"""ASAM OpenDRIVE road networks, as scenes of one step with a map and no agents."""

from dataclasses import replace
from pathlib import Path

from milemark.readers import xml_files
from milemark.readers.assemble import assemble, no_lights, no_tracks
from milemark.readers.listing import LogFile
from milemark.readers.opendrive.edges import road_edges
from milemark.readers.opendrive.joints import joints
from milemark.readers.opendrive.lanes import LaneGraph
from milemark.readers.opendrive.markings import painted_lines, stop_signs, unknown_types
from milemark.readers.opendrive.strips import read_roads
from milemark.readers.polylines import road_map
from milemark.readers.problems import XML_MARKS, malformed
from milemark.readers.protocol import Reader
from milemark.readers.sources import printable
from milemark.scene import TIME_STEP, Scene

FORMAT = "opendrive"


def decode(content: bytes, name: str) -> Scene:
    """Return the network as a scene that has `name` for its location and, if any, its id."""
    root = xml_files.parse(content, "OpenDRIVE")
    roads = read_roads(root)
    if not roads:
        raise malformed("it has no roads")
    graph = LaneGraph(roads.values(), joints(root, roads))
    lines = graph.polylines() + road_edges(roads.values())
    for road in roads.values():
        lines += painted_lines(road)
        lines += stop_signs(road, graph)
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
    return replace(scene, location=name).with_notes(graph.notes + unknown_types(root))


class OpenDriveReader(Reader):
    name = FORMAT
    suffixes = (".xodr",)

    def name_key(self, file_name: str) -> str:
        """A network's header seldom names it, so a file called `*.xodr` lends it its name."""
        stem = Path(file_name.removesuffix(".gz")).stem
        return printable(stem) if self.promises(file_name) else ""

    def recognises(self, log: LogFile) -> bool:
        return self.promises(log.path.name) or xml_files.has_root(log, "OpenDRIVE")

    def read(self, log: LogFile) -> Scene:
        return decode(log.markup(XML_MARKS), self.name_key(log.path.name))
