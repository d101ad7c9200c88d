"""OpenDRIVE's lights and signs, tied to the lanes that they control."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from milemark.base.arrays import Array
from milemark.ledger.notes import Note, NoteKind, noted
from milemark.readers.kinds import unknown_names
from milemark.readers.opendrive.lanes import LaneGraph
from milemark.readers.opendrive.signals import Meaning, Signal, type_of
from milemark.readers.polylines import Polyline
from milemark.readers.xml_files import Element
from milemark.scene import Link, MapKind, Scene, Signals

AT_THE_END = 3.0  # metres: a light this near a lane's end is for the lanes beyond
SAME_LINE = 10.0  # metres along a lane within which signals are heads of one light
_SIGN_KINDS = {Meaning.STOP: MapKind.STOP_SIGN, Meaning.YIELD: MapKind.YIELD_SIGN}


def signs(signals: Iterable[Signal], graph: LaneGraph) -> Iterator[Polyline]:
    """Yield the stop and yield signs, with their lanes.

    A sign that is valid only through a reference stands there, since that marks its line.
    """
    for signal in signals:
        if signal.meaning in _SIGN_KINDS:
            tied = [(place, graph.courses_at(place)) for place in signal.places]
            place = next((place for place, courses in tied if courses), signal.places[0])
            point, left = graph.road_at(place).line.frame(np.array([place.s]))
            lanes = [graph.lane_of(course) for _, courses in tied for course in courses]
            yield Polyline(_SIGN_KINDS[signal.meaning], point + left * place.t, controls=lanes)


def with_lights(scene: Scene, signals: Iterable[Signal], graph: LaneGraph) -> Scene:
    """Return the scene with a light of unknown state at each stop line, grouped by controller.

    As in Waymo's logs, a light at the end of a lane goes to the lanes beyond.
    """
    road = scene.map  # its lanes come first, so that their ids are their indices
    successors = road.links[road.links[:, 2] == Link.SUCCESSOR]
    lines: dict[int, list[Array]] = defaultdict(list)
    controllers: dict[str, int] = {}
    groups: dict[int, int] = {}

    def add(lane: int, point: Array, controller: str | None) -> None:
        if all(np.linalg.norm(point - other) > SAME_LINE for other in lines[lane]):
            lines[lane].append(point)
        if controller is not None and lane not in groups:
            groups[lane] = controllers.setdefault(controller, len(controllers))

    for signal in signals:
        for place in signal.places if signal.meaning is Meaning.LIGHT else ():
            for course in graph.courses_at(place):
                lane, point = graph.lane_of(course), graph.point_at(course, place.s) - scene.origin
                beyond = successors[successors[:, 0] == lane, 1].tolist()
                to_start, to_end = np.linalg.norm(road.polyline(lane)[[0, -1]] - point, axis=1)
                if beyond and to_end <= min(AT_THE_END, to_start):
                    for onward in beyond:
                        add(onward, road.polyline(onward)[0], signal.controller)
                else:
                    add(lane, point, signal.controller)
    rows = [(lane, point) for lane in sorted(lines) for point in lines[lane]]
    lights = Signals(
        lane_id=np.array([lane for lane, _ in rows], np.int64),
        stop_point=np.array([point for _, point in rows], np.float32).reshape(-1, 3),
        state=np.zeros((len(rows), 1), np.uint8),
        valid=np.zeros((len(rows), 1), bool),
    )
    light_groups = np.array(sorted(groups.items()), np.int32).reshape(-1, 2)
    return replace(scene, signals=lights, map=replace(road, light_groups=light_groups))


def signal_notes(
    signals: Iterable[Signal], unread: list[Element], graph: LaneGraph
) -> tuple[Note, ...]:
    """Return notes that count every signal which is not a stop or yield sign of the map."""
    counts = dict.fromkeys((Meaning.LIGHT, Meaning.SPEED), 0)
    left_out = [type_of(element) for element in unread]
    for signal in signals:
        if signal.meaning not in counts:
            continue
        if any(map(graph.courses_at, signal.places)):
            counts[signal.meaning] += 1
        else:
            left_out.append(f"{type_of(signal.element)} for no lane".strip())
    return (
        *noted(NoteKind.LIGHT_HEADS, counts[Meaning.LIGHT], "each lane's heads are one light"),
        *noted(NoteKind.SPEED_SIGNS, counts[Meaning.SPEED], "they set their lanes' limits"),
        *unknown_names(NoteKind.UNREAD_SIGNALS, left_out),
    )
