"""ASAM OpenDRIVE road networks, as scenes of one step with a map and no agents."""

from dataclasses import replace

from milemark.readers import xml_files
from milemark.readers.assemble import assemble, no_lights, no_tracks
from milemark.readers.opendrive.edges import road_edges
from milemark.readers.opendrive.joints import joints
from milemark.readers.opendrive.lanes import LaneGraph
from milemark.readers.opendrive.markings import painted_lines, stop_signs
from milemark.readers.opendrive.strips import read_roads
from milemark.readers.polylines import road_map
from milemark.readers.problems import malformed
from milemark.scene import TIME_STEP, Scene

FORMAT = "opendrive"


def decode(content: bytes, name: str) -> Scene:
    """Return the network as a scene that has `name` for its id and location."""
    root = xml_files.parse(content)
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
    return replace(scene, location=name).with_notes(graph.notes)
