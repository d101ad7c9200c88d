"""nuPlan log databases, cut into windows. The calibration blobs are pickles, and are never read."""

import re
import sqlite3
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from milemark.base.arrays import Array
from milemark.ledger.reasons import Reason
from milemark.readers.assemble import RawTracks, assemble, light_table, tracks_from_rows
from milemark.readers.config import NuplanConfig
from milemark.readers.listing import Listing, LogFile, ReadSpan, Span
from milemark.readers.nuplan_map import CityMap, city_map
from milemark.readers.polylines import road_map
from milemark.readers.problems import MAX_LOG_ROWS, BadInput, check_limit, malformed
from milemark.readers.sqlite import read_only, table_names
from milemark.scene import TIME_STEP, AgentKind, MapKind, RoadMap, Scene, Signals, SignalState

FORMAT = "nuplan"
SQLITE = b"SQLite format 3\0"
EGO_SIZE = (5.176, 2.297, 1.777)
AXLE_TO_CENTRE = 1.461  # the ego's logged position is its rear axle
CLOCK_SLACK = 0.03  # seconds: a step with no frame this near is invalid
_WHAT = "it is not a sound nuPlan log"
_KINDS = {
    "vehicle": AgentKind.VEHICLE,
    "bicycle": AgentKind.CYCLIST,
    "pedestrian": AgentKind.PEDESTRIAN,
}
_FRAMES = """with frame as (
    select token, ego_pose_token, row_number() over (order by timestamp, token) - 1 as number
    from lidar_pc
)"""


def drive_of(log_name: str) -> str:
    """Return the drive that a log is a slice of. Logs are named <start>_<vehicle>_<from>_<to>."""
    return re.sub(r"(_veh-\d+)_\d+_\d+$", r"\1", log_name)


class _Clock(NamedTuple):
    """A log's F frames, in order of time."""

    tokens: list[str]
    seconds: Array  # [F], from the first
    routes: list[str]  # of each frame's scene
    tags: list[tuple[int, str]]  # frame and type


def _read_clock(database: sqlite3.Connection) -> _Clock:
    frames = database.execute(
        """select lower(hex(p.token)), p.timestamp, coalesce(s.roadblock_ids, '') || ''
        from lidar_pc p left join scene s on s.token = p.scene_token
        order by p.timestamp, p.token"""
    ).fetchall()
    if not frames:
        raise BadInput(Reason.EMPTY_FILE, "the log has no frames")
    tokens, times, routes = zip(*frames, strict=True)
    tags = database.execute(
        f"""{_FRAMES} select distinct number, type || '' from scenario_tag
        join frame on frame.token = lidar_pc_token where type is not null order by 1, 2"""
    ).fetchall()
    return _Clock(list(tokens), (np.array(times, np.int64) - times[0]) / 1e6, list(routes), tags)


def _anchors(clock: _Clock, config: NuplanConfig) -> list[int]:
    """The frames that name the windows. Tags repeat on adjacent frames, so each rests a stride."""
    if config.windows == "stride":
        turn = np.floor((clock.seconds + CLOCK_SLACK) / config.stride)
        first = np.unique(turn, return_index=True)[1]
        return first[(first == 0) | (clock.seconds[first] + TIME_STEP < clock.seconds[-1])].tolist()
    anchors, rested = set(), dict[str, float]()
    for frame, tag in clock.tags:
        if clock.seconds[frame] >= rested.get(tag, 0):
            anchors.add(frame)
            rested[tag] = clock.seconds[frame] + config.stride - CLOCK_SLACK
    return sorted(anchors)


def list_scenes(log: LogFile, config: NuplanConfig) -> Listing:
    with read_only(log.path, _WHAT) as database:
        if not {"lidar_pc", "lidar_box", "ego_pose"} <= table_names(database):
            raise BadInput(Reason.NOT_A_LOG, "an SQLite file without nuPlan's tables")
        (city,) = database.execute("select map_version || '' from log").fetchone()
        anchors = _anchors(_read_clock(database), config)
    city = str(city).removesuffix(".gpkg")
    versions = [name for name in log.maps if name.partition("/")[0] == city]
    if not versions:
        raise BadInput(
            Reason.MISSING_MAP, f"its map, {city}/<version>/map.gpkg, is not among the sources"
        )
    if not anchors:
        raise BadInput(Reason.NO_WINDOW, "it has no tagged frame, and cache.nuplan.windows is tags")
    newest = max(versions, key=lambda name: [int(part) for part in re.findall("[0-9]+", name)])
    return Listing(FORMAT, [Span(anchor, 1) for anchor in anchors], map=newest)


def _numbers(database: sqlite3.Connection, query: str) -> Array:
    """A query's rows as float64, with NaN for NULL, sorted by the first column."""
    cursor = database.execute(query)
    chunks = [np.zeros((0, len(cursor.description)))]
    while rows := cursor.fetchmany(50_000):
        chunks.append(np.array(rows, np.float64))
        check_limit(sum(map(len, chunks)), MAX_LOG_ROWS, "rows in one table")
    table = np.concatenate(chunks)
    return table[np.argsort(table[:, 0], kind="stable")]


def _ego_rows(database: sqlite3.Connection) -> Array:
    """In the columns of the boxes, as track 0. Its velocity is logged in its own frame."""
    query = f"""{_FRAMES} select number, x, y, z, qw, qx, qy, qz, vx, vy
        from frame join ego_pose on ego_pose.token = ego_pose_token"""
    frame, x, y, z, qw, qx, qy, qz, forward, left = _numbers(database, query).T
    yaw = np.arctan2(2 * (qw * qz + qx * qy), qw**2 + qx**2 - qy**2 - qz**2)
    cos, sin = np.cos(yaw), np.sin(yaw)
    centre = (x + AXLE_TO_CENTRE * cos, y + AXLE_TO_CENTRE * sin, z + EGO_SIZE[2] / 2)
    velocity = (forward * cos - left * sin, forward * sin + left * cos)
    return np.column_stack(
        [frame, 0 * frame, *centre, yaw, *velocity, np.tile(EGO_SIZE, (len(frame), 1))]
    )


@dataclass(frozen=True)
class _Log:
    name: str
    clock: _Clock
    tracks: dict[int, tuple[str, AgentKind]]  # by number: id and kind
    states: Array  # frame, track number, then the columns of `tracks_from_rows`
    lights: Array  # frame, lane connector, SignalState


def _read_log(path: Path) -> _Log:
    with read_only(path, _WHAT) as database:
        tracks = database.execute(
            """select track.rowid, lower(hex(track.token)), name
            from track left join category on category.token = category_token"""
        ).fetchall()
        boxes = _numbers(
            database,
            f"""{_FRAMES} select number, track.rowid,
                x, y, z, yaw, vx, vy, b.length, b.width, b.height
            from lidar_box b left join frame on frame.token = lidar_pc_token
            left join track on track.token = track_token""",
        )
        if np.isnan(boxes[:, :2]).any():
            raise malformed("a box names a frame or a track that the log lacks")
        lights = _numbers(
            database,
            f"""{_FRAMES} select number, lane_connector_id,
                case status when 'green' then {SignalState.GO}
            when 'yellow' then {SignalState.CAUTION} when 'red' then {SignalState.STOP} else 0 end
            from traffic_light_status join frame on frame.token = lidar_pc_token""",
        )
        states = np.concatenate([_ego_rows(database), boxes])
        return _Log(
            database.execute("select coalesce(logfile, hex(token)) || '' from log").fetchone()[0],
            _read_clock(database),
            {0: ("ego", AgentKind.VEHICLE)}
            | {n: (token, _KINDS.get(kind, AgentKind.OTHER)) for n, token, kind in tracks},
            states[np.argsort(states[:, 0], kind="stable")],
            lights,
        )


def _frames(seconds: Array, anchor: int, config: NuplanConfig) -> Array:
    """The frame at each 0.1 s step of a window, cut to the log; -1 where frames are missing."""
    before = round(config.lead / TIME_STEP) if config.windows == "tags" else 0
    times = (
        seconds[anchor] + (np.arange(round(config.seconds / TIME_STEP) + 1) - before) * TIME_STEP
    )
    times = times[(times > -CLOCK_SLACK) & (times < seconds[-1] + CLOCK_SLACK)]
    nearest = np.rint(np.interp(times, seconds, np.arange(len(seconds)))).astype(int)
    return np.where(np.abs(seconds[nearest] - times) <= CLOCK_SLACK, nearest, -1)


def _at_frames(table: Array, frames: Array) -> tuple[Array, Array]:
    """The step and the other columns of a table's rows at these frames."""
    first, stop = (np.searchsorted(table[:, 0], frames, side) for side in ("left", "right"))
    rows = np.concatenate([np.arange(*bounds) for bounds in zip(first, stop, strict=True)])
    return np.repeat(np.arange(len(frames)), stop - first), table[rows, 1:]


def _tracks(log: _Log, frames: Array) -> RawTracks:
    step, rows = _at_frames(log.states, frames)
    numbers, agent = np.unique(rows[:, 0].astype(int), return_inverse=True)
    if not len(numbers) or numbers[0] != 0:
        raise malformed("the window has no ego pose")
    ids, kinds = zip(*(log.tracks[number] for number in numbers), strict=True)
    return tracks_from_rows(list(ids), np.array(kinds), len(frames), agent, step, rows[:, 1:])


def _signals(log: _Log, frames: Array, road: RoadMap) -> Signals:
    """A light stands where its lane connector begins. Those beyond the scene's map are left out."""
    step, rows = _at_frames(log.lights, frames)
    index = {road.id[lane]: lane for lane in np.flatnonzero(road.kind == MapKind.LANE)}
    lane = np.array([index.get(connector, -1) for connector in rows[:, 0].tolist()], int)
    lane, step, state = lane[lane >= 0], step[lane >= 0], rows[lane >= 0, 1]
    return light_table(road.id[lane], step, state, road.points[road.start[lane]], len(frames))


def _scene(log: _Log, city: CityMap, location: str, anchor: int, config: NuplanConfig) -> Scene:
    frames = _frames(log.clock.seconds, anchor, config)
    tracks = _tracks(log, frames)
    path = tracks.position[: tracks.valid[0].sum(), :2]
    route = {int(word) for word in re.findall("[0-9]+", log.clock.routes[anchor])}
    road = road_map(city.around(path[np.isfinite(path).all(axis=1)], config.map_margin, route))
    scene = assemble(
        scene_id=log.clock.tokens[anchor],
        format_name=FORMAT,
        dt=TIME_STEP,
        ego=0,
        tracks=tracks,
        road=road,
        signals=_signals(log, frames, road),
        has_heights=False,
    )
    first, last = anchor, anchor if config.windows == "tags" else frames.max()
    tags = tuple(sorted({tag for frame, tag in log.clock.tags if first <= frame <= last}))
    return city.area.mark_off_map(replace(scene, recording=log.name, location=location, tags=tags))


def reader(path: Path, map_path: Path, config: NuplanConfig) -> ReadSpan:
    """The log is read once, for its first window. A fault in it, or in the map, fails each one."""

    @cache
    def load() -> tuple[_Log, CityMap] | BadInput:
        try:
            return _read_log(path), city_map(map_path)
        except BadInput as bad:
            return bad

    def read(span: Span) -> Scene:
        if isinstance(loaded := load(), BadInput):
            raise loaded
        return _scene(*loaded, map_path.absolute().parts[-3], span.offset, config)

    return read
