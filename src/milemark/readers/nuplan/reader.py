"""The reader of nuPlan logs. It holds one window in memory at a time."""

import re
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from milemark.base.arrays import Array
from milemark.ledger.notes import Note
from milemark.ledger.reasons import Reason
from milemark.readers.assemble import RawTracks, assemble, light_table, tracks_from_rows
from milemark.readers.boxes import with_objects_still
from milemark.readers.config import NuplanConfig
from milemark.readers.kinds import agent_kinds, light_states, plain
from milemark.readers.listing import Listing, LogFile, ReadSpan, Span
from milemark.readers.nuplan.city_map import CityMap, city_map
from milemark.readers.nuplan.files import MAP_FILE, drive_of, map_name
from milemark.readers.polylines import road_map
from milemark.readers.problems import (
    MAX_LOG_ROWS,
    MAX_STATES,
    BadInput,
    check_limit,
    malformed,
    parsing,
)
from milemark.readers.protocol import FileIndex, Reader
from milemark.readers.sqlite import ERRORS, read_only, table_names
from milemark.scene import TIME_STEP, AgentKind, MapKind, RoadMap, Scene, Signals

CLOCK_SLACK = 0.03  # seconds: a step with no frame this near is invalid
NO_FRAME = -1


class Clock(NamedTuple):
    """A log's F frames, in order of time."""

    tokens: list[bytes]
    seconds: Array  # [F], from the first
    tags: list[tuple[int, str]]  # frame and type, in order


def read_clock(database: sqlite3.Connection) -> Clock:
    (count,) = database.execute("select count(*) from lidar_pc").fetchone()
    if not count:
        raise BadInput(Reason.EMPTY_FILE, "the log has no frames")
    check_limit(count, MAX_LOG_ROWS, "frames")
    frames = database.execute("select token, timestamp from lidar_pc order by timestamp, token")
    tokens, times = zip(*frames, strict=True)
    frame_of = {token: frame for frame, token in enumerate(tokens)}
    tagged = database.execute(
        "select lidar_pc_token, type || '' from scenario_tag where type is not null"
    )
    tags = {(frame_of[token], tag) for token, tag in tagged if token in frame_of}
    if not all(isinstance(token, bytes) for token in tokens):
        raise ValueError("a frame's token is not a blob")
    return Clock(list(tokens), (np.array(times, np.int64) - times[0]) / 1e6, sorted(tags))


def _by_tags(clock: Clock, stride: float) -> list[int]:
    """Tags repeat on adjacent frames, so each rests for a stride."""
    anchors = set()
    rested: dict[str, float] = {}
    for frame, tag in clock.tags:
        if clock.seconds[frame] >= rested.get(tag, 0):
            anchors.add(frame)
            rested[tag] = clock.seconds[frame] + stride - CLOCK_SLACK
    return sorted(anchors)


def anchors(clock: Clock, config: NuplanConfig) -> list[int]:
    """Return the frames that name the windows."""
    if config.tokens:
        wanted = {token.lower() for token in config.tokens}
        found = [frame for frame, token in enumerate(clock.tokens) if token.hex() in wanted]
        if not found:
            raise BadInput(Reason.NO_WINDOW, "it has no frame in cache.nuplan.tokens")
        return found
    if config.windows == "tags":
        if not clock.tags:
            detail = "it has no tagged frame, and cache.nuplan.windows is tags"
            raise BadInput(Reason.NO_WINDOW, detail)
        return _by_tags(clock, config.stride)
    turn = np.floor((clock.seconds + CLOCK_SLACK) / config.stride)
    first = np.unique(turn, return_index=True)[1]
    return first[(first == 0) | (clock.seconds[first] + TIME_STEP < clock.seconds[-1])].tolist()


def window_frames(seconds: Array, anchor: int, config: NuplanConfig) -> tuple[Array, int]:
    """Return the frame or NO_FRAME at each 0.1 s step of a window, and the anchor's step.

    A window is cut to its log. One that follows others and is cut short is a stub, and is dropped.
    """
    steps = round(config.seconds / TIME_STEP) + 1
    before = round(config.lead / TIME_STEP) if config.is_anchored else 0
    offsets = np.arange(steps) - before
    times = seconds[anchor] + offsets * TIME_STEP
    is_logged = (times > -CLOCK_SLACK) & (times < seconds[-1] + CLOCK_SLACK)
    times = times[is_logged]
    if anchor and not config.is_anchored and len(times) < steps:
        raise BadInput(
            Reason.SHORT_WINDOW,
            f"the log ends {times[-1] - times[0]:.1f} s into it, "
            f"and cache.nuplan.seconds is {config.seconds:g}",
        )
    nearest = np.rint(np.interp(times, seconds, np.arange(len(seconds)))).astype(int)
    frames = np.where(np.abs(seconds[nearest] - times) <= CLOCK_SLACK, nearest, NO_FRAME)
    return frames, int((offsets[is_logged] < 0).sum())


EGO_SIZE = (5.176, 2.297, 1.777)
AXLE_TO_CENTRE = 1.461  # the ego's logged position is its rear axle
_FIXED = ("traffic_cone", "barrier", "czone_sign", "generic_object")
_KINDS = {
    "vehicle": AgentKind.VEHICLE,
    "bicycle": AgentKind.CYCLIST,
    "pedestrian": AgentKind.PEDESTRIAN,
    **dict.fromkeys(_FIXED, AgentKind.OTHER),
}

Steps = Mapping[bytes, int]  # a window's steps, by their frames' tokens


class WindowTracks(NamedTuple):
    tracks: RawTracks  # the ego is the first
    is_fixed: Array  # bool [A]
    notes: tuple[Note, ...]


def steps_of(frames: Array, clock: Clock) -> Steps:
    return {clock.tokens[f]: step for step, f in enumerate(frames.tolist()) if f != NO_FRAME}


def index_lights(database: sqlite3.Connection) -> None:
    """Copy the light states to a temporary table with an index, since logs have none on them."""
    database.executescript(
        """create temp table lights as
            select lidar_pc_token, lane_connector_id, status from traffic_light_status;
        create index temp.lights_by_frame on lights (lidar_pc_token)"""
    )


def _rows(database: sqlite3.Connection, query: str, steps: Steps) -> list[Any]:
    """Return the rows of a query that ends in a column of frame tokens, for a window's frames."""
    cursor = database.execute(f"{query} in ({', '.join('?' * len(steps))})", list(steps))
    rows = cursor.fetchmany(MAX_STATES + 1)
    check_limit(len(rows), MAX_STATES, "or more rows in one window")
    return rows


def _ego_states(database: sqlite3.Connection, steps: Steps) -> tuple[list[int], Array]:
    """Return the ego's steps, and its states in the columns of `tracks_from_rows`."""
    query = """select frame.token, x, y, z, qw, qx, qy, qz, vx, vy
        from lidar_pc frame join ego_pose on ego_pose.token = ego_pose_token where frame.token"""
    rows = _rows(database, query, steps)
    if not rows:
        raise malformed("the window has no ego pose")
    x, y, z, qw, qx, qy, qz, forward, left = np.array([row[1:] for row in rows], np.float64).T
    yaw = np.arctan2(2 * (qw * qz + qx * qy), qw**2 + qx**2 - qy**2 - qz**2)
    cos = np.cos(yaw)
    sin = np.sin(yaw)
    centre = (x + AXLE_TO_CENTRE * cos, y + AXLE_TO_CENTRE * sin, z + EGO_SIZE[2] / 2)
    velocity = (forward * cos - left * sin, forward * sin + left * cos)  # logged in its own frame
    states = np.column_stack([*centre, yaw, *velocity, np.tile(EGO_SIZE, (len(rows), 1))])
    return [steps[row[0]] for row in rows], states


def read_tracks(database: sqlite3.Connection, steps: Steps, length: int) -> WindowTracks:
    ego_steps, ego_states = _ego_states(database, steps)
    query = """select lidar_pc_token, track.rowid, x, y, z, yaw, vx, vy, b.length, b.width, b.height
        from lidar_box b left join track on track.token = track_token where lidar_pc_token"""
    rows = _rows(database, query, steps)
    boxes = np.array([row[1:] for row in rows], np.float64).reshape(-1, 10)
    if np.isnan(boxes[:, 0]).any():
        raise malformed("a box names a track that the log lacks")
    numbers, agent = np.unique(boxes[:, 0].astype(int), return_inverse=True)
    query = """select lower(hex(track.token)), coalesce(name, '') || ''
        from track left join category on category.token = category_token where track.rowid = ?"""
    labels = [database.execute(query, [number]).fetchone() for number in numbers.tolist()]
    categories = ["vehicle", *(category for _, category in labels)]
    kind, notes = agent_kinds(categories, _KINDS, AgentKind.OTHER)
    tracks = tracks_from_rows(
        ids=["ego", *(token for token, _ in labels)],
        kind=kind,
        steps=length,
        agent=np.concatenate([np.zeros(len(ego_steps), int), agent + 1]),
        step=np.array(ego_steps + [steps[row[0]] for row in rows]),
        columns=np.concatenate([ego_states, boxes[:, 1:]]),
    )
    return WindowTracks(tracks, np.array([plain(name) in _FIXED for name in categories]), notes)


def read_lights(
    database: sqlite3.Connection, steps: Steps, length: int, road: RoadMap
) -> tuple[Signals, tuple[Note, ...]]:
    """A light stands where its lane connector begins. Those beyond the scene's map are left out."""
    index = {road.id[lane]: lane for lane in np.flatnonzero(road.kind == MapKind.LANE)}
    query = "select lidar_pc_token, lane_connector_id, status from lights where lidar_pc_token"
    rows = [
        (steps[token], index[connector], str(status))
        for token, connector, status in _rows(database, query, steps)
        if connector in index
    ]
    step, lane = np.array([row[:2] for row in rows], int).reshape(-1, 2).T
    state, notes = light_states([row[2] for row in rows])
    return light_table(road.id[lane], step, state, road.points[road.start[lane]], length), notes


def read_route(database: sqlite3.Connection, frame: bytes) -> set[int]:
    """Return the ids of the roadblocks on the ego's route at a frame."""
    query = """select coalesce(roadblock_ids, '') || '' from lidar_pc frame
        left join scene on scene.token = scene_token where frame.token = ?"""
    (route,) = database.execute(query, [frame]).fetchone()
    return {int(word) for word in re.findall("[0-9]+", route)}


_SQLITE = b"SQLite format 3\0"
_WHAT = "it is not a sound nuPlan log"


def _location(map_path: Path) -> str:
    return map_name(map_path).partition("/")[0]


def _newest_map(city: str, companions: tuple[Path, ...]) -> Path:
    versions = [path for path in companions if _location(path) == city]
    if not versions:
        detail = f"its map, {city}/<version>/{MAP_FILE}, is not among the sources"
        raise BadInput(Reason.MISSING_MAP, detail)
    return max(versions, key=lambda path: [*map(int, re.findall("[0-9]+", map_name(path)))])


class NuplanReader(Reader):
    name = "nuplan"
    suffixes = (".db",)

    def __init__(self, config: NuplanConfig) -> None:
        self._config = config

    def companions(self, path: Path, files: FileIndex) -> list[Path]:
        return files.named(MAP_FILE) if self.promises(path.name) else []

    def recognises(self, log: LogFile) -> bool:
        return log.stored_head.startswith(_SQLITE)

    def list_scenes(self, log: LogFile) -> Listing:
        with read_only(log.path, _WHAT) as database:
            if not {"lidar_pc", "lidar_box", "ego_pose"} <= table_names(database):
                raise BadInput(Reason.NOT_A_LOG, "an SQLite file without nuPlan's tables")
            cities = database.execute("select map_version || '' from log").fetchall()
            if len(cities) != 1:
                raise malformed(f"it holds {len(cities)} logs, and a nuPlan database holds one")
            clock = read_clock(database)
        map_path = _newest_map(str(cities[0][0]).removesuffix(".gpkg"), log.companions)
        spans = [Span(anchor, 1) for anchor in anchors(clock, self._config)]
        return Listing(self.name, spans, companions=(map_path,))

    @contextmanager
    def open(self, log: LogFile, listing: Listing) -> Iterator[ReadSpan]:
        (map_path,) = listing.companions
        city = city_map(map_path)
        with read_only(log.path, _WHAT) as database:
            clock = read_clock(database)
            index_lights(database)
            query = "select coalesce(logfile, hex(token)) || '' from log"
            drive = drive_of(database.execute(query).fetchone()[0])

            def read(span: Span) -> Scene:
                with parsing(_WHAT, *ERRORS):
                    scene = self._window(database, clock, city, span.offset)
                return replace(scene, recording=drive, location=_location(map_path))

            yield read

    def _window(
        self, database: sqlite3.Connection, clock: Clock, city: CityMap, anchor: int
    ) -> Scene:
        config = self._config
        frames, anchor_step = window_frames(clock.seconds, anchor, config)
        steps = steps_of(frames, clock)
        tracks, is_fixed, notes = read_tracks(database, steps, len(frames))
        path = tracks.position[: tracks.valid[0].sum(), :2]
        route = read_route(database, clock.tokens[anchor])
        road = road_map(city.around(path[np.isfinite(path).all(axis=1)], config.map_margin, route))
        signals, light_notes = read_lights(database, steps, len(frames), road)
        scene = assemble(
            scene_id=clock.tokens[anchor].hex(),
            format_name=self.name,
            dt=TIME_STEP,
            ego=0,
            tracks=tracks,
            road=road,
            signals=signals,
            has_heights=False,
        )
        last = anchor if config.is_anchored else int(frames.max())
        scene = replace(
            scene.with_notes(notes + light_notes),
            tags=tuple(sorted({tag for frame, tag in clock.tags if anchor <= frame <= last})),
            current_time_index=anchor_step if config.is_anchored else None,
        )
        return city.area.mark_off_map(with_objects_still(scene, is_fixed))
