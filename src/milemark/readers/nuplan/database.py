"""A window's tracks and lights, from a nuPlan log. Its pickled calibration blobs are never read."""

import re
import sqlite3
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from milemark.base.arrays import Array
from milemark.ledger.notes import Note
from milemark.readers.assemble import RawTracks, light_table, tracks_from_rows
from milemark.readers.kinds import agent_kinds, light_states, plain
from milemark.readers.nuplan.windows import NO_FRAME, Clock
from milemark.readers.problems import MAX_STATES, check_limit, malformed
from milemark.scene import AgentKind, MapKind, RoadMap, Signals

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
