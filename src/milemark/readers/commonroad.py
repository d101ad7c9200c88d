"""CommonRoad XML scenarios, versions 2018b and 2020a: the file and its obstacles."""

import math
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from milemark.ledger.reasons import Reason
from milemark.readers.assemble import RawTracks, assemble, tracks_from_rows
from milemark.readers.commonroad_map import number, points, read_lights, read_road, whole_number
from milemark.readers.problems import MAX_STATES, BadInput, check_limit, malformed, parsing
from milemark.scene import AgentKind, Scene

FORMAT = "commonroad"
VERSIONS = ("2018b", "2020a")
_VEHICLES = ("car", "truck", "bus", "taxi", "priorityVehicle", "parkedVehicle")
_KINDS = dict.fromkeys(_VEHICLES, AgentKind.VEHICLE) | {
    "pedestrian": AgentKind.PEDESTRIAN,
    "bicycle": AgentKind.CYCLIST,
    "motorcycle": AgentKind.CYCLIST,
}
_CUT_OFF = ("no element found", "unclosed token")


def is_commonroad(head: bytes) -> bool:
    text = head.replace(b"\0", b"")  # so that UTF-16 is recognised too
    return b"<commonRoad" in text and text.lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n").startswith(b"<")


def _box(obstacle: Element) -> tuple[float, float, float, float, float]:
    """Length and width, and the box's x, y and angle beyond those of its state."""
    shapes = obstacle.findall("shape/*")
    if len(shapes) != 1 or shapes[0].tag not in ("rectangle", "circle", "polygon"):
        raise malformed(f"obstacle {obstacle.get('id')} is not one rectangle, circle or polygon")
    (shape,) = shapes
    if shape.tag == "polygon":
        corners = points(shape)
        (length, width), (x, y) = np.ptp(corners, axis=0), (corners.min(0) + corners.max(0)) / 2
        return length, width, x, y, 0.0
    x, y, angle = (number(shape, path, 0.0) for path in ("center/x", "center/y", "orientation"))
    if shape.tag == "circle":
        return 2 * number(shape, "radius"), 2 * number(shape, "radius"), x, y, angle
    return number(shape, "length"), number(shape, "width"), x, y, angle


def _states(obstacle: Element, *, static: bool) -> dict[int, tuple[float, ...]]:
    """By step. The trajectory leaves out the initial state."""
    if obstacle.find("occupancySet") is not None:
        raise malformed(f"obstacle {obstacle.get('id')} has an occupancy set, and no trajectory")
    length, width, dx, dy, turn = _box(obstacle)
    states: dict[int, tuple[float, ...]] = {}
    for state in [*obstacle.findall("initialState"), *obstacle.findall("trajectory/state")]:
        x, y, heading = (
            number(state, p) for p in ("position/point/x", "position/point/y", "orientation/exact")
        )
        speed = 0.0 if static else number(state, "velocity/exact")
        way = (math.cos(heading), math.sin(heading)) if math.isfinite(heading) else (0, 0)
        step = whole_number(state.findtext("time/exact"), "a state's time/exact")
        states[step] = (
            x + dx,
            y + dy,
            0,
            heading + turn,
            speed * way[0],
            speed * way[1],
            length,
            width,
            0,
        )
    return states


def _tracks(root: Element) -> RawTracks:
    obstacles = [e for e in root if e.tag in ("obstacle", "dynamicObstacle", "staticObstacle")]
    static = [
        e.tag == "staticObstacle" or e.findtext("role", "").strip() == "static" for e in obstacles
    ]
    logs = [_states(e, static=still) for e, still in zip(obstacles, static, strict=True)]
    steps = max([0, *(step for log in logs for step in log)]) + 1
    check_limit(len(logs) * steps, MAX_STATES, "states")
    for index, log in enumerate(logs):
        if static[index] and log:
            logs[index] = dict.fromkeys(range(steps), log[min(log)])
    agent, step = (
        np.array([(a, step) for a, log in enumerate(logs) for step in log], int).reshape(-1, 2).T
    )
    return tracks_from_rows(
        [e.get("id", str(index)) for index, e in enumerate(obstacles)],
        np.array(
            [_KINDS.get(e.findtext("type", "").strip(), AgentKind.OTHER) for e in obstacles], int
        ),
        steps,
        agent,
        step,
        np.array([state for log in logs for state in log.values()]).reshape(-1, 9),
    )


def read(path: Path) -> Scene:
    try:
        root = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        reason = Reason.TRUNCATED if str(error).startswith(_CUT_OFF) else Reason.MALFORMED
        raise BadInput(reason, f"it is not valid XML: {error}") from error
    if (version := root.get("commonRoadVersion")) not in VERSIONS:
        raise malformed(f"it is CommonRoad {version}; Milemark reads {' and '.join(VERSIONS)}")
    with parsing("its timeStepSize", ValueError):
        dt = float(root.get("timeStepSize", ""))
    if not 0.001 <= dt <= 60:
        raise malformed(f"its timeStepSize is {dt:g} s")
    tracks, (road, area) = _tracks(root), read_road(root)
    name = root.get("benchmarkID", "")
    scene = assemble(
        scene_id=name,
        format_name=FORMAT,
        dt=dt,
        ego=None,  # a planning problem has a start and a goal, but no log
        tracks=tracks,
        road=road,
        signals=read_lights(root, road, tracks.valid.shape[1]),
        has_heights=False,
    )
    tags = {*root.get("tags", "").split(), *(tag.tag for tag in root.findall("scenarioTags/*"))}
    location = name.removeprefix("C-").partition("-")[0]
    return area.mark_off_map(replace(scene, location=location, tags=tuple(sorted(tags))))
