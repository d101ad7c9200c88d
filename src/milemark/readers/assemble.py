"""From a format's raw arrays to a `Scene`. Sentinels, bad values and large coordinates end here."""

import hashlib
import math
from dataclasses import dataclass, replace

import numpy as np

from milemark.base.arrays import Array, owners, starts
from milemark.jit.compiler import compiled
from milemark.ledger.notes import Note, NoteKind, noted
from milemark.ledger.reasons import Reason
from milemark.readers import problems
from milemark.readers.problems import check_limit, malformed
from milemark.readers.text import escaped
from milemark.scene import (
    TIME_STEP,
    AgentKind,
    Agents,
    RoadMap,
    Scene,
    Signals,
    SignalState,
    TrackFault,
    heading32,
)


@dataclass(frozen=True, eq=False)
class RawTracks:
    """V valid states in source coordinates, in order of agent and then step.

    Invalid states are left out by the reader, so that nothing can depend on what they hold.
    """

    id: list[str]  # [A]
    kind: Array  # [A], AgentKind
    valid: Array  # bool [A, T]
    position: Array  # float64 [V, 3]
    heading: Array  # [V] radians
    velocity: Array  # [V, 2]
    size: Array  # [V, 3]


def tracks_from_rows(
    ids: list[str], kind: Array, steps: int, agent: Array, step: Array, columns: Array
) -> RawTracks:
    """From a row per valid state, in any order. `columns` [V, 9] holds x, y, z, heading, vx, vy,
    length, width and height."""
    check_limit(len(ids) * steps, problems.MAX_STATES, "states")
    if len(step) and not 0 <= step.min() <= step.max() < steps:
        raise malformed(f"a state lies outside the scene's {steps} steps")
    valid = np.zeros((len(ids), steps), bool)
    valid[agent, step] = True
    if valid.sum() != len(step):
        raise malformed("a track has two states at one step")
    rows = columns[np.argsort(agent * steps + step)]
    return RawTracks(ids, kind, valid, rows[:, :3], rows[:, 3], rows[:, 4:6], rows[:, 6:])


def no_tracks(steps: int) -> RawTracks:
    return RawTracks(
        id=[],
        kind=np.zeros(0, int),
        valid=np.zeros((0, steps), bool),
        position=np.zeros((0, 3)),
        heading=np.zeros(0),
        velocity=np.zeros((0, 2)),
        size=np.zeros((0, 3)),
    )


def light_table(lane_id: Array, step: Array, state: Array, point: Array, steps: int) -> Signals:
    """Signals from N observations: lane [N], step [N], state [N] and stop point [N, 3]."""
    if len(step) and not 0 <= step.min() <= step.max() < steps:
        raise malformed(f"a traffic light has a state outside the scene's {steps} steps")
    lanes, first, light = np.unique(lane_id, return_index=True, return_inverse=True)
    check_limit(len(lanes) * steps, problems.MAX_STATES, "light states")
    states = np.zeros((len(lanes), steps), np.uint8)
    valid = np.zeros((len(lanes), steps), bool)
    states[light, step] = np.where((state >= 0) & (state <= max(SignalState)), state, 0)
    valid[light, step] = True
    return Signals(lanes.astype(np.int64), point[first], states, valid)


def no_lights(steps: int) -> Signals:
    nothing = np.zeros(0, np.int64)
    return light_table(nothing, nothing, nothing, np.zeros((0, 3), np.float32), steps)


def _origin(tracks: RawTracks, road: RoadMap) -> Array:
    """Whole metres near the middle of the scene: a median, which a wild track cannot move."""
    points = road.points if len(road.points) else tracks.position
    points = points[:: max(1, len(points) // 256)]
    points = points[np.isfinite(points).all(axis=1)]
    if not len(points):
        return np.zeros(3)
    return np.round(np.sort(points, axis=0)[len(points) // 2]) + 0.0  # no -0.0


def _without_stray_sizes(tracks: RawTracks) -> tuple[RawTracks, tuple[Note, ...]]:
    """Replace the impossible sizes of each track that has sound ones in most of its states."""
    size = tracks.size
    if not size.size or (size.min() >= 0 and size.max() <= problems.MAX_SIZE):
        return tracks, ()
    is_sound = (size.min(axis=1) >= 0) & (size.max(axis=1) <= problems.MAX_SIZE)
    start = starts(tracks.valid.sum(axis=1))
    size = size.copy()
    mended = 0
    for agent in np.unique(owners(start)[~is_sound]):
        own = slice(start[agent], start[agent + 1])
        if is_sound[own].mean() > 0.5:
            size[own] = np.median(size[own][is_sound[own]], axis=0)
            mended += 1
    detail = "a few sizes of a track are impossible; it has the median of the others"
    return replace(tracks, size=size), noted(NoteKind.BAD_SIZES, mended, detail)


def _faults(tracks: RawTracks, position: Array) -> list[TrackFault]:
    fields = (
        ("position", position, -problems.MAX_DISTANCE, problems.MAX_DISTANCE),
        ("heading", tracks.heading[:, None], -problems.MAX_ANGLE, problems.MAX_ANGLE),
        ("velocity", tracks.velocity, -problems.MAX_SPEED, problems.MAX_SPEED),
        ("size", tracks.size, 0.0, problems.MAX_SIZE),
    )
    faults = []
    for name, values, low, high in fields:
        if not values.size or (values.min() >= low and values.max() <= high):
            continue
        agent, step = np.nonzero(tracks.valid)
        finite = np.isfinite(values)
        for reason, bad, limits in (
            (Reason.NON_FINITE, ~finite, ""),
            (
                Reason.OUT_OF_RANGE,
                finite & ((values < low) | (values > high)),
                f", outside {low:g} to {high:g}",
            ),
        ):
            row, column = np.nonzero(bad)
            found = np.unique(agent[row], return_index=True, return_counts=True)
            for index, first, count in zip(*found, strict=True):
                value = values[row[first], column[first]]
                detail = f"{name} is {value:g} at step {step[row[first]]}{limits}"
                faults.append(TrackFault(int(index), reason, name, int(count), detail))
    return faults


def _median_size(size: Array, valid: Array) -> Array:
    """[A, 3] from the sizes [V, 3] of the valid states; 0 for an agent that has none."""
    table = np.full((3, *valid.shape), np.inf, np.float32)
    slots = np.flatnonzero(valid)
    for plane, column in zip(table, size.T, strict=True):
        plane.reshape(-1)[slots] = column
    table.sort(axis=2)
    count = valid.sum(axis=1)
    agent = np.arange(len(valid))
    middle = (table[:, agent, np.maximum(count - 1, 0) // 2] + table[:, agent, count // 2]) / 2
    return np.ascontiguousarray(np.where(count > 0, middle, np.float32(0)).T)


def _unique_ids(ids: list[str]) -> Array:
    """A repeated id gets the agent's index as a suffix."""
    seen: dict[str, int] = {}
    return np.array(
        [name if seen.setdefault(name, i) == i else f"{name}~{i}" for i, name in enumerate(ids)],
        dtype=str,
    )


def _agents(tracks: RawTracks, position: Array, faults: list[TrackFault]) -> Agents:
    valid = tracks.valid.copy()
    valid[[fault.agent for fault in faults]] = False
    usable = valid[tracks.valid] if faults else slice(None)
    slots = np.flatnonzero(valid)

    def spread(values: Array) -> Array:
        table = np.zeros((valid.size, *values.shape[1:]), np.float32)
        for target, column in zip(np.atleast_2d(table.T), np.atleast_2d(values.T), strict=True):
            target[slots] = column  # a column at a time is several times quicker
        return table.reshape(*valid.shape, *values.shape[1:])

    known = (tracks.kind >= 0) & (tracks.kind <= max(AgentKind))
    return Agents(
        id=_unique_ids([escaped(name) for name in tracks.id]),
        kind=np.where(known, tracks.kind, AgentKind.UNKNOWN).astype(np.uint8),
        size=_median_size(tracks.size[usable], valid),
        position=spread(position[usable]),
        heading=spread(heading32(tracks.heading[usable].astype(np.float64))),
        velocity=spread(tracks.velocity[usable]),
        valid=valid,
    )


def _recentre(points: Array, origin: Array, what: str) -> Array:
    local = np.empty(points.shape, np.float32)
    for axis in range(3):  # a column at a time is several times quicker
        np.subtract(points[:, axis], origin[axis], out=local[:, axis], casting="same_kind")
    if (
        local.size
        and not -problems.MAX_DISTANCE <= local.min() <= local.max() <= problems.MAX_DISTANCE
    ):
        raise malformed(
            f"{what} is not finite, or lies over {problems.MAX_DISTANCE / 1000:g} km from the rest"
        )
    return local


@compiled
def map_metres(points: Array, start: Array) -> float:
    """Return the length in plan of all polylines, end to end."""
    metres = 0.0
    for line in range(len(start) - 1):
        own = points[start[line] : start[line + 1]]
        for i in range(1, len(own)):
            metres += math.sqrt((own[i, 0] - own[i - 1, 0]) ** 2 + (own[i, 1] - own[i - 1, 1]) ** 2)
    return metres


def _road(road: RoadMap, origin: Array) -> RoadMap:
    points, start = _recentre(road.points, origin, "a map point"), road.start.astype(np.int64)
    check_limit(map_metres(points, start), problems.MAX_MAP_METRES, "metres of map")
    limit = road.speed_limit
    return RoadMap(
        id=road.id.astype(np.int64),
        kind=road.kind.astype(np.uint8),
        subtype=np.where((road.subtype > 0) & (road.subtype < 256), road.subtype, 0).astype(
            np.uint8
        ),
        speed_limit=np.where((limit > 0) & (limit < problems.MAX_SPEED), limit, 0).astype(
            np.float32
        ),
        start=start,
        points=points,
        links=road.links.astype(np.int32).reshape(-1, 3),
        on_route=road.on_route.astype(bool),
        sign_lanes=road.sign_lanes.astype(np.int32).reshape(-1, 2),
        light_groups=road.light_groups.astype(np.int32).reshape(-1, 2),
    )


def _content_id(agents: Agents, road: RoadMap, origin: Array) -> str:
    """Hash which states are valid, and their x and y in source centimetres; or else the map's."""
    points = agents.position[agents.valid] if len(agents) else road.points
    centimetres = np.round((points[:, :2] + origin[:2]) * 100) + 0.0
    content = repr(agents.valid.shape).encode() + agents.valid.tobytes() + centimetres.tobytes()
    return hashlib.sha256(content).hexdigest()[:16]


def assemble(
    *,
    scene_id: str,
    format_name: str,
    dt: float,
    ego: int | None,
    tracks: RawTracks,
    road: RoadMap,
    signals: Signals,
    has_heights: bool,
) -> Scene:
    """`road` and `signals` hold float64 source coordinates. An empty id becomes a content hash."""
    count, steps = tracks.valid.shape
    if not steps:
        raise malformed("it has no time steps")
    cached_steps = max(steps, (steps - 1) * dt / TIME_STEP)
    check_limit(max(count, len(signals), 1) * cached_steps, problems.MAX_STATES, "states")
    if not scene_id.isprintable() or len(scene_id) > 200:
        raise malformed(f"its id {scene_id[:40]!r} is not a printable name of up to 200 characters")
    origin = _origin(tracks, road)
    position = tracks.position - origin
    tracks, notes = _without_stray_sizes(tracks)
    strange = tracks.kind[~((tracks.kind >= 0) & (tracks.kind <= max(AgentKind)))]
    notes += noted(NoteKind.UNKNOWN_TYPE, len(strange), f"such as the number {strange[:1]}")
    faults = _faults(tracks, position)
    agents = _agents(tracks, position, faults)
    road = _road(road, origin)
    return Scene(
        id=scene_id or _content_id(agents, road, origin),
        format=format_name,
        dt=dt,
        origin=origin,
        ego=ego if ego is not None and 0 <= ego < count else None,
        agents=agents,
        map=road,
        signals=replace(signals, stop_point=_recentre(signals.stop_point, origin, "a stop point")),
        has_heights=has_heights,
        faults=tuple(faults),
        notes=notes,
    )
