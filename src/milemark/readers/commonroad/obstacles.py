"""The obstacles of a CommonRoad scenario, as tracks, or as road edges if they are walls."""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np
import shapely
from lxml import etree

from milemark.base.arrays import Array
from milemark.ledger.notes import Note, NoteKind, noted
from milemark.readers.areas import BOUNDARY
from milemark.readers.assemble import RawTracks, tracks_from_rows
from milemark.readers.commonroad.elements import number, points, word
from milemark.readers.kinds import agent_kinds, plain
from milemark.readers.polylines import Polyline
from milemark.readers.problems import MAX_STATES, BadInput, check_limit, malformed
from milemark.readers.xml_files import Element, texts_at
from milemark.scene import AgentKind, MapKind

LONGEST_BOX = 15.0  # metres: a static polygon that is longer is a wall, which no box fits
_TAGS = ("obstacle", "dynamicObstacle", "staticObstacle")
_VEHICLES = ("car", "truck", "bus", "taxi", "priorityvehicle", "parkedvehicle")
_THINGS = ("unknown", "train", "constructionzone", "roadboundary", "building", "pillar")
_KINDS = {
    **dict.fromkeys(_VEHICLES, AgentKind.VEHICLE),
    **dict.fromkeys(("bicycle", "motorcycle"), AgentKind.CYCLIST),
    **dict.fromkeys((*_THINGS, "median_strip"), AgentKind.OTHER),
    "pedestrian": AgentKind.PEDESTRIAN,
}
_EXACT = [
    (texts_at(f"initialState/{path}"), texts_at(f"trajectory/state/{path}"))
    for path in (
        "time/exact",
        "position/point/x",
        "position/point/y",
        "orientation/exact",
        "velocity/exact",
    )
]
_COUNT_STATES = etree.XPath("count(initialState) + count(trajectory/state)")
_MENDS = {
    NoteKind.UNCERTAIN_STATES: "intervals and regions are read at their middle, occupancies not",
    NoteKind.DERIVED_MOTION: "headings or speeds that are not stated come from the positions",
    NoteKind.OBSTACLES_AS_EDGES: "road boundaries and long polygons are read as road edges",
}


_State = tuple[float, float, float | None, float | None]  # x, y, heading, speed


class _Track(NamedTuple):
    step: Array  # int [n]
    columns: Array  # [n, 9], as `tracks_from_rows` takes them
    mends: set[NoteKind]


def _corners(shape: Element) -> Array:
    """Return points [n, 2] that span a shape, in its obstacle's frame."""
    if shape.tag == "polygon":
        return points(shape)
    if shape.tag not in ("rectangle", "circle"):
        raise malformed(f"a <{shape.tag}> is no rectangle, circle or polygon")
    length, width, x, y, angle = _box([shape])
    corners = np.array([1, -1, -1, 1]) * length / 2 + np.array([1, 1, -1, -1]) * width * 0.5j
    placed = complex(x, y) + corners * np.exp(1j * angle)
    return np.column_stack([placed.real, placed.imag])


def _box(shapes: list[Element]) -> tuple[float, float, float, float, float]:
    """Return the length, width, x, y and angle of the box around some shapes."""
    if len(shapes) == 1 and shapes[0].tag in ("rectangle", "circle"):
        (shape,) = shapes
        centre = shape.find("center")
        x, y = (0.0, 0.0) if centre is None else (number(centre, "x"), number(centre, "y"))
        if shape.tag == "circle":
            return 2 * number(shape, "radius"), 2 * number(shape, "radius"), x, y, 0.0
        angle = number(shape, "orientation", 0.0)
        return number(shape, "length"), number(shape, "width"), x, y, angle
    if not shapes:
        raise malformed("it has no shape")
    corners = np.concatenate([_corners(shape) for shape in shapes])
    length, width = np.ptp(corners, axis=0)
    x, y = (corners.min(axis=0) + corners.max(axis=0)) / 2
    return length, width, x, y, 0.0


def _value(state: Element, tag: str, mends: set[NoteKind]) -> float | None:
    """Return an exact value, the middle of an interval, or None if it is not stated."""
    element = state.find(tag)
    if element is None:
        return None
    if element.find("exact") is not None:
        return number(element, "exact")
    mends.add(NoteKind.UNCERTAIN_STATES)
    return (number(element, "intervalStart") + number(element, "intervalEnd")) / 2


def _position(state: Element, mends: set[NoteKind]) -> tuple[float, float]:
    position = state.find("position")
    if position is None:
        raise malformed("a state has no position")
    point = position.find("point")
    if point is not None:
        return number(point, "x"), number(point, "y")
    mends.add(NoteKind.UNCERTAIN_STATES)
    return _box(list(position))[2:4]


def _exact_states(obstacle: Element) -> dict[int, _State] | None:
    """Return the states by step if each is whole and exact, as nearly all are. This is quicker."""
    times, *columns = (first(obstacle) + rest(obstacle) for first, rest in _EXACT)
    if {len(column) for column in (times, *columns)} != {int(_COUNT_STATES(obstacle))}:
        return None
    x, y, heading, speed = (map(float, column) for column in columns)
    try:
        by_step = dict(zip(map(int, times), zip(x, y, heading, speed, strict=True), strict=True))
    except ValueError:
        return None
    return dict(by_step) if min(by_step, default=0) >= 0 else None


def _states(obstacle: Element, mends: set[NoteKind]) -> dict[int, _State]:
    """Return the states by step. The trajectory leaves out the initial state."""
    if obstacle.find("occupancySet") is not None:
        mends.add(NoteKind.UNCERTAIN_STATES)
    if exact := _exact_states(obstacle):
        return exact
    states = obstacle.findall("initialState") + obstacle.findall("trajectory/state")
    by_step: dict[int, _State] = {}
    for state in states:
        time = _value(state, "time", mends)
        if time is None or not 0 <= time < math.inf:
            raise malformed(f"a state's time is {time}")
        heading = _value(state, "orientation", mends)
        # Without an orientation, `velocity` is along x, and is not the speed.
        speed = None if heading is None else _value(state, "velocity", mends)
        by_step[int(time)] = (*_position(state, mends), heading, speed)
    return by_step


def _track(obstacle: Element, dt: float, *, is_static: bool) -> _Track:
    mends: set[NoteKind] = set()
    length, width, dx, dy, turn = _box(obstacle.findall("shape/*"))
    states = _states(obstacle, mends)
    check_limit(max(states, default=0), MAX_STATES, "states")
    step = np.array(sorted(states), int)
    rows = [states[at] for at in step.tolist()]
    x, y, heading, speed = np.array(rows, float).reshape(-1, 4).T
    if is_static:
        speed[:] = 0
    elif unstated := [i for i, row in enumerate(rows) if row[3] is None]:
        mends.add(NoteKind.DERIVED_MOTION)
        velocity = np.gradient(x + 1j * y, step * dt) if len(rows) > 1 else np.zeros(1)
        speed[unstated] = np.abs(velocity[unstated])
        for i in unstated:
            if rows[i][2] is None:
                heading[i] = np.angle(velocity[i]) if speed[i] or not i else heading[i - 1]
    columns = np.zeros((len(step), 9))
    columns[:, 0] = x + dx
    columns[:, 1] = y + dy
    columns[:, 3] = heading + turn
    columns[:, 4] = speed * np.cos(heading)
    columns[:, 5] = speed * np.sin(heading)
    columns[:, 6:8] = length, width
    return _Track(step, columns, mends)


def _walls(obstacle: Element) -> list[Polyline]:
    """Return the outlines of a static obstacle that is a wall, with the outside on their left."""
    shapes = obstacle.findall("shape/*")
    is_polygon = any(shape.tag == "polygon" for shape in shapes)
    is_boundary = plain(word(obstacle, "type")) == "roadboundary"
    if not is_boundary and not (is_polygon and max(_box(shapes)[:2]) > LONGEST_BOX):
        return []
    walls = []
    for x, y, heading, _ in list(_states(obstacle, set()).values())[:1]:
        for corners in map(_corners, shapes):
            if not np.isfinite([*corners.flat, x, y, heading or 0]).all():
                raise malformed("a wall has a point that is not finite")
            ring = shapely.LinearRing([*corners, corners[0], corners[0]])
            outline = np.array(shapely.remove_repeated_points(ring).coords) @ (1, 1j)
            middle = complex(*shapely.Polygon(ring).centroid.coords[0])
            placed = (outline - middle) * np.exp(1j * (heading or 0)) + middle + complex(x, y)
            xy = np.column_stack([placed.real, placed.imag])
            walls.append(xy[::-1] if ring.is_ccw else xy)
    return [Polyline(MapKind.ROAD_EDGE, xy, subtype=BOUNDARY) for xy in walls]


class Obstacles(NamedTuple):
    tracks: RawTracks
    walls: list[Polyline]
    unread: dict[int, str]  # by track: why it has no states
    notes: tuple[Note, ...]


def read_obstacles(root: Element, dt: float) -> Obstacles:
    """An obstacle that cannot be read costs its own track, and no more."""
    obstacles = []
    tracks: list[_Track] = []
    static = []
    walls = []
    unread = {}
    mends = Counter[NoteKind]()
    for obstacle in (element for element in root if element.tag in _TAGS):
        is_static = obstacle.tag == "staticObstacle" or word(obstacle, "role") == "static"
        try:
            if is_static and (outlines := _walls(obstacle)):
                walls += outlines
                mends[NoteKind.OBSTACLES_AS_EDGES] += 1
                continue
            track = _track(obstacle, dt, is_static=is_static)
        except BadInput as bad:
            unread[len(tracks)] = bad.detail
            track = _Track(np.zeros(0, int), np.zeros((0, 9)), set())
        mends.update(track.mends)
        obstacles.append(obstacle)
        tracks.append(track)
        static.append(is_static)

    steps = 1 + max((int(track.step[-1]) for track in tracks if len(track.step)), default=0)
    check_limit(len(tracks) * steps, MAX_STATES, "states")
    for index, track in enumerate(tracks):
        if static[index] and len(track.step):
            tracks[index] = _Track(np.arange(steps), np.tile(track.columns[0], (steps, 1)), set())
    kind, notes = agent_kinds([word(e, "type") for e in obstacles], _KINDS, AgentKind.OTHER)
    raw = tracks_from_rows(
        ids=[obstacle.get("id", str(index)) for index, obstacle in enumerate(obstacles)],
        kind=kind,
        steps=steps,
        agent=np.repeat(np.arange(len(tracks)), [len(track.step) for track in tracks] or 0),
        step=np.concatenate([np.zeros(0, int), *(track.step for track in tracks)]),
        columns=np.concatenate([np.zeros((0, 9)), *(track.columns for track in tracks)]),
    )
    for mend, detail in _MENDS.items():
        notes += noted(mend, mends[mend], detail)
    return Obstacles(raw, walls, unread, notes)
