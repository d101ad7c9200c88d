"""CommonRoad XML scenarios, versions 2018b and 2020a."""

from dataclasses import replace

from milemark.ledger.reasons import Reason
from milemark.readers import xml_files
from milemark.readers.assemble import assemble
from milemark.readers.commonroad.lanelets import (
    read_lanelets,
    read_lights,
    read_signs,
    unknown_colours,
    unknown_types,
)
from milemark.readers.commonroad.obstacles import read_obstacles
from milemark.readers.listing import LogFile
from milemark.readers.polylines import road_map
from milemark.readers.problems import XML_MARKS, malformed, parsing
from milemark.readers.protocol import Reader
from milemark.scene import Scene, TrackFault

VERSIONS = ("2018b", "2020a")


class CommonRoadReader(Reader):
    name = "commonroad"
    suffixes = (".xml",)

    def recognises(self, log: LogFile) -> bool:
        return xml_files.has_root(log, "commonRoad")

    def read(self, log: LogFile) -> Scene:
        root = xml_files.parse(log.markup(XML_MARKS), "commonRoad")
        if (version := root.get("commonRoadVersion")) not in VERSIONS:
            raise malformed(f"it is CommonRoad {version}; Milemark reads {' and '.join(VERSIONS)}")
        with parsing("its timeStepSize", ValueError):
            dt = float(root.get("timeStepSize", ""))
        if not 0.001 <= dt <= 60:
            raise malformed(f"its timeStepSize is {dt:g} s")
        obstacles = read_obstacles(root, dt)
        signs = read_signs(root)
        lines, area = read_lanelets(root, signs)
        road = road_map(lines + obstacles.walls)
        name = root.get("benchmarkID", "")
        scene = assemble(
            scene_id=name,
            format_name=self.name,
            dt=dt,
            ego=None,  # a planning problem has a start and a goal, but no log
            tracks=obstacles.tracks,
            road=road,
            signals=read_lights(root, road, obstacles.tracks.valid.shape[1]),
            has_heights=False,
        )
        unread = (
            TrackFault(agent, Reason.MALFORMED, "state", 0, detail)
            for agent, detail in obstacles.unread.items()
        )
        tags = {*root.get("tags", "").split(), *(tag.tag for tag in root.findall("scenarioTags/*"))}
        scene = replace(
            scene.with_notes(
                obstacles.notes + signs.notes + unknown_types(root) + unknown_colours(root)
            ),
            faults=(*scene.faults, *unread),
            location=name.removeprefix("C-").partition("-")[0],
            tags=tuple(sorted(tags)),
        )
        return area.mark_off_map(scene)
