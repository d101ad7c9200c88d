"""Argoverse 2 motion forecasting: a Parquet file of states, and a JSON map beside it."""

import codecs
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from milemark.base.arrays import Array
from milemark.ledger.reasons import Reason
from milemark.readers.areas import DrivableArea, open_ends, polygons
from milemark.readers.assemble import RawTracks, assemble, no_lights, tracks_from_rows
from milemark.readers.config import AssumedSizes
from milemark.readers.listing import LogFile
from milemark.readers.maps import argoverse2_map
from milemark.readers.polylines import Polyline, road_map
from milemark.readers.problems import (
    MAX_SCENE_BYTES,
    MAX_STATES,
    BadInput,
    check_limit,
    malformed,
    parsing,
)
from milemark.scene import TIME_STEP, AgentKind, MapKind, Scene

FORMAT = "argoverse2"
_EGO = "AV"
_STATE = ("position_x", "position_y", "heading", "velocity_x", "velocity_y")
_TEXT = ("track_id", "object_type", "scenario_id", "city")
_COLUMNS = pa.schema(
    [(name, pa.float64()) for name in _STATE]
    + [(name, pa.string()) for name in _TEXT]
    + [("timestep", pa.int64()), ("num_timestamps", pa.int64())]
)
# object_type -> kind, and the field of AssumedSizes
_TYPES = {
    "vehicle": (AgentKind.VEHICLE, "vehicle"),
    "bus": (AgentKind.VEHICLE, "bus"),
    "pedestrian": (AgentKind.PEDESTRIAN, "pedestrian"),
    "cyclist": (AgentKind.CYCLIST, "cyclist"),
    "motorcyclist": (AgentKind.CYCLIST, "cyclist"),
    "riderless_bicycle": (AgentKind.OTHER, "cyclist"),
}
_MARKS = {
    "DASHED_WHITE": 1,
    "SOLID_WHITE": 2,
    "DOUBLE_SOLID_WHITE": 3,
    "DASHED_YELLOW": 4,
    "DOUBLE_DASH_YELLOW": 5,
    "SOLID_YELLOW": 6,
    "DOUBLE_SOLID_YELLOW": 7,
}
_STREET, _BIKE_LANE = 2, 3


class _Point(msgspec.Struct):
    x: float
    y: float


class _Lane(msgspec.Struct):
    id: int
    centerline: list[_Point]
    left_lane_boundary: list[_Point]
    right_lane_boundary: list[_Point]
    predecessors: list[int]
    successors: list[int]
    lane_type: str = ""
    left_lane_mark_type: str = "NONE"
    right_lane_mark_type: str = "NONE"
    left_neighbor_id: int | None = None
    right_neighbor_id: int | None = None


class _Area(msgspec.Struct):
    area_boundary: list[_Point]


class _Crossing(msgspec.Struct):
    id: int
    edge1: list[_Point]
    edge2: list[_Point]


class _Map(msgspec.Struct):
    lane_segments: dict[str, _Lane]
    drivable_areas: dict[str, _Area]
    pedestrian_crossings: dict[str, _Crossing] = {}


def find_map(log: LogFile) -> str:
    name = argoverse2_map(log.path.name)
    if name in log.maps:
        return name
    with parsing("it is not valid Parquet", pa.ArrowException, OSError):
        if "track_id" not in pq.read_schema(log.path).names:
            raise BadInput(Reason.NOT_A_LOG, "a Parquet file without tracks")
    raise BadInput(Reason.MISSING_MAP, f"its map, {name}, is not among the sources")


def _xy(points: list[_Point]) -> Array:
    return np.array([(point.x, point.y) for point in points]).reshape(-1, 2)


def _read_map(path: Path) -> tuple[list[Polyline], DrivableArea]:
    check_limit(path.stat().st_size, MAX_SCENE_BYTES, "bytes of map")
    with parsing(f"its map, {path.name}", msgspec.DecodeError, UnicodeDecodeError):
        content = msgspec.json.decode(path.read_bytes().removeprefix(codecs.BOM_UTF8), type=_Map)
    lanes = sorted(content.lane_segments.values(), key=lambda lane: lane.id)
    known = {lane.id for lane in lanes}
    lines, ends = [], []
    for lane in lanes:
        left, right = _xy(lane.left_lane_boundary), _xy(lane.right_lane_boundary)
        if not (len(left) and len(right)):
            raise malformed(f"lane {lane.id} of its map has no boundary")
        beside = [
            [] if other is None else [other]
            for other in (lane.left_neighbor_id, lane.right_neighbor_id)
        ]
        subtype = _BIKE_LANE if lane.lane_type == "BIKE" else _STREET
        lines.append(
            Polyline(
                MapKind.LANE,
                _xy(lane.centerline),
                lane.id,
                subtype,
                0,
                lane.successors,
                beside[0],
                beside[1],
            )
        )
        for points, mark in ((left, lane.left_lane_mark_type), (right, lane.right_lane_mark_type)):
            if mark != "NONE":
                lines.append(Polyline(MapKind.ROAD_LINE, points, subtype=_MARKS.get(mark, 0)))
        entry, exit_ = (
            not known.isdisjoint(others) for others in (lane.predecessors, lane.successors)
        )
        ends += open_ends(left, right, has_entry=entry, has_exit=exit_)
    for crossing in sorted(content.pedestrian_crossings.values(), key=lambda crossing: crossing.id):
        lines.append(
            Polyline(MapKind.CROSSWALK, _xy(crossing.edge1 + crossing.edge2[::-1]), crossing.id)
        )
    area = DrivableArea(
        polygons([_xy(area.area_boundary) for _, area in sorted(content.drivable_areas.items())])
    )
    return lines + area.edges(ends), area


def _read_states(path: Path) -> pa.Table:
    with parsing("it is not an Argoverse 2 table", pa.ArrowException, OSError, KeyError):
        with pq.ParquetFile(path) as file:
            check_limit(file.metadata.num_rows, MAX_STATES, "states")
            table = file.read(_COLUMNS.names).select(_COLUMNS.names).cast(_COLUMNS)
        table.validate(full=True)
    if not len(table) or any(table[name].null_count for name in _COLUMNS.names[len(_STATE) :]):
        raise malformed("it has no rows, or a row without its id, type or step")
    return table


def _tracks(table: pa.Table, sizes: AssumedSizes) -> RawTracks:
    """`observed` is not read: it means history, and an absent state simply has no row."""
    ids, first, agent = np.unique(
        table["track_id"].to_pylist(), return_index=True, return_inverse=True
    )
    types = [
        _TYPES.get(name, (AgentKind.OTHER, "other"))
        for name in table["object_type"].take(first).to_pylist()
    ]
    size = np.array([getattr(sizes, field) for _, field in types])
    x, y, *motion = (table[name].to_numpy() for name in _STATE)
    columns = np.column_stack([x, y, np.zeros_like(x), *motion, size[agent]])
    step = table["timestep"].to_numpy()
    steps = max(table["num_timestamps"][0].as_py(), 1)
    return tracks_from_rows(
        ids.tolist(), np.array([kind for kind, _ in types]), steps, agent, step, columns
    )


def read(path: Path, map_path: Path, sizes: AssumedSizes) -> Scene:
    table = _read_states(path)
    tracks = _tracks(table, sizes)
    lines, area = _read_map(map_path)
    scene = assemble(
        scene_id=table["scenario_id"][0].as_py(),
        format_name=FORMAT,
        dt=TIME_STEP,
        ego=tracks.id.index(_EGO) if _EGO in tracks.id else None,
        tracks=tracks,
        road=road_map(lines),
        signals=no_lights(tracks.valid.shape[1]),
        has_heights=False,
    )
    return area.mark_off_map(replace(scene, assumed_sizes=True, location=table["city"][0].as_py()))
