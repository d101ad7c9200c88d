"""The reader of Argoverse 2 scenarios: their JSON maps, and their Parquet files of states."""

import codecs
from dataclasses import replace
from itertools import chain
from operator import attrgetter
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from milemark.base.arrays import Array
from milemark.ledger.notes import Note
from milemark.ledger.reasons import Reason
from milemark.readers.areas import DrivableArea, open_ends, polygons
from milemark.readers.argoverse2.files import map_for
from milemark.readers.assemble import RawTracks, assemble, no_lights, tracks_from_rows
from milemark.readers.boxes import with_ego_centred
from milemark.readers.config import AssumedSizes
from milemark.readers.kinds import agent_kinds, plain, unknown_map_types
from milemark.readers.listing import Listing, LogFile, Span
from milemark.readers.polylines import Polyline, road_map
from milemark.readers.prediction import with_prediction
from milemark.readers.problems import (
    JSON_MARKS,
    MAX_SCENE_BYTES,
    MAX_STATES,
    BadInput,
    check_limit,
    malformed,
    parsing,
)
from milemark.readers.protocol import FileIndex, Reader
from milemark.scene import TIME_STEP, AgentKind, LaneType, MapKind, Scene

_MARKS = {
    "DASHED_WHITE": 1,
    "SOLID_WHITE": 2,
    "DOUBLE_SOLID_WHITE": 3,
    "DASHED_YELLOW": 4,
    "DOUBLE_DASH_YELLOW": 5,
    "SOLID_YELLOW": 6,
    "DOUBLE_SOLID_YELLOW": 7,
}
_KNOWN_TYPES = {  # of lanes and marks. A mark beyond the table above has no subtype
    *("VEHICLE", "BIKE", "BUS", "", *_MARKS, "NONE", "UNKNOWN", "SOLID_BLUE", "DOUBLE_DASH_WHITE"),
    *("DASH_SOLID_WHITE", "DASH_SOLID_YELLOW", "SOLID_DASH_WHITE", "SOLID_DASH_YELLOW"),
}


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


def _xy(points: list[_Point]) -> Array:
    return np.array([(point.x, point.y) for point in points]).reshape(-1, 2)


def _neighbour(lane: _Lane, other: _Lane | None) -> list[int]:
    """Return the other lane's id if it runs the same way. Most neighbours here are oncoming."""
    if other is None or len(lane.centerline) < 2 or len(other.centerline) < 2:
        return []
    own, theirs = (np.diff(_xy(each.centerline)[[0, -1]], axis=0)[0] for each in (lane, other))
    return [other.id] if own @ theirs > 0 else []


def read_map(path: Path) -> tuple[list[Polyline], DrivableArea, tuple[Note, ...]]:
    check_limit(path.stat().st_size, MAX_SCENE_BYTES, "bytes of map")
    text = LogFile(path).markup(JSON_MARKS)
    with parsing(f"its map, {path.name}", msgspec.DecodeError, UnicodeDecodeError):
        content = msgspec.json.decode(text.removeprefix(codecs.BOM_UTF8), type=_Map)
    lanes = sorted(content.lane_segments.values(), key=lambda lane: lane.id)
    by_id: dict[int | None, _Lane] = {lane.id: lane for lane in lanes}
    lines = []
    ends = []
    for lane in lanes:
        left = _xy(lane.left_lane_boundary)
        right = _xy(lane.right_lane_boundary)
        if not (len(left) and len(right)):
            raise malformed(f"lane {lane.id} of its map has no boundary")
        lines.append(
            Polyline(
                kind=MapKind.LANE,
                points=_xy(lane.centerline),
                id=lane.id,
                subtype=LaneType.BIKE_LANE if lane.lane_type == "BIKE" else LaneType.STREET,
                successors=lane.successors,
                left=_neighbour(lane, by_id.get(lane.left_neighbor_id)),
                right=_neighbour(lane, by_id.get(lane.right_neighbor_id)),
            )
        )
        for points, mark in ((left, lane.left_lane_mark_type), (right, lane.right_lane_mark_type)):
            if mark != "NONE":
                lines.append(Polyline(MapKind.ROAD_LINE, points, subtype=_MARKS.get(mark, 0)))
        has_entry = any(other in by_id for other in lane.predecessors)
        has_exit = any(other in by_id for other in lane.successors)
        ends += open_ends(left, right, has_entry=has_entry, has_exit=has_exit)
    for crossing in sorted(content.pedestrian_crossings.values(), key=lambda crossing: crossing.id):
        lines.append(
            Polyline(MapKind.CROSSWALK, _xy(crossing.edge1 + crossing.edge2[::-1]), crossing.id)
        )
    area = DrivableArea(
        polygons([_xy(area.area_boundary) for _, area in sorted(content.drivable_areas.items())])
    )
    types = map(attrgetter("lane_type", "left_lane_mark_type", "right_lane_mark_type"), lanes)
    return lines + area.edges(ends), area, unknown_map_types(chain(*types), _KNOWN_TYPES)


_EGO = "AV"
_SCORED = 2  # the object_category of a track to predict; the focal track's is 3
_STATE = ("position_x", "position_y", "heading", "velocity_x", "velocity_y")
_TEXT = ("track_id", "object_type", "scenario_id", "city")
_COLUMNS = pa.schema(
    [(name, pa.float64()) for name in _STATE]
    + [(name, pa.string()) for name in _TEXT]
    + [("timestep", pa.int64())]
)
_PREDICTION = pa.schema([("observed", pa.bool_()), ("object_category", pa.int64())])
_KINDS = {
    **dict.fromkeys(("vehicle", "bus"), AgentKind.VEHICLE),
    **dict.fromkeys(("cyclist", "motorcyclist"), AgentKind.CYCLIST),
    **dict.fromkeys(("riderless_bicycle", "static", "background"), AgentKind.OTHER),
    **dict.fromkeys(("construction", "unknown"), AgentKind.OTHER),
    "pedestrian": AgentKind.PEDESTRIAN,
}
_SIZES = {  # an object_type's field of AssumedSizes
    **{name: name for name in ("vehicle", "bus", "pedestrian", "cyclist")},
    **dict.fromkeys(("motorcyclist", "riderless_bicycle"), "cyclist"),
}


def _read_states(path: Path) -> pa.Table:
    with parsing("it is not an Argoverse 2 table", pa.ArrowException, OSError, KeyError):
        with pq.ParquetFile(path) as file:
            check_limit(file.metadata.num_rows, MAX_STATES, "states")
            optional = [field for field in _PREDICTION if field.name in file.schema_arrow.names]
            columns = pa.schema([*_COLUMNS, *optional])
            table = file.read(columns.names).select(columns.names).cast(columns)
        table.validate(full=True)
    if not len(table) or any(table[name].null_count for name in _COLUMNS.names[len(_STATE) :]):
        raise malformed("it has no rows, or a row without its id, type or step")
    return table


def _tracks(table: pa.Table, sizes: AssumedSizes) -> tuple[RawTracks, tuple[Note, ...]]:
    """An absent state has no row. The scene ends with the last row: early, in the test split."""
    ids, first, agent = np.unique(
        table["track_id"].to_pylist(), return_index=True, return_inverse=True
    )
    types = table["object_type"].take(first).to_pylist()
    kind, notes = agent_kinds(types, _KINDS, AgentKind.OTHER)
    size = np.array([getattr(sizes, _SIZES.get(plain(name), "other")) for name in types])
    x, y, *motion = (table[name].to_numpy() for name in _STATE)
    columns = np.column_stack([x, y, np.zeros_like(x), *motion, size[agent]])
    step = table["timestep"].to_numpy()
    steps = max(int(step.max()) + 1, 1)
    return tracks_from_rows(ids.tolist(), kind, steps, agent, step, columns), notes


def _with_prediction(scene: Scene, ids: list[str], table: pa.Table) -> Scene:
    """`observed` means history, and not validity. The focal track is the object of interest."""
    current = None
    if "observed" in table.column_names:
        current = max(table["timestep"].filter(table["observed"]).to_pylist(), default=None)
    category = {}
    if "object_category" in table.column_names:
        numbers = table["object_category"].fill_null(0).to_pylist()
        category = dict(zip(table["track_id"].to_pylist(), numbers, strict=True))
    scored = {agent: 0 for agent, name in enumerate(ids) if category.get(name, 0) >= _SCORED}
    focal = [name for name in ids if category.get(name, 0) > _SCORED]
    return with_prediction(scene, current, scored, focal)


class Argoverse2Reader(Reader):
    name = "argoverse2"

    def __init__(self, sizes: AssumedSizes) -> None:
        self._sizes = sizes

    def promises(self, file_name: str) -> bool:
        return bool(map_for(file_name))

    def name_key(self, file_name: str) -> str:
        return map_for(file_name)

    def companions(self, path: Path, files: FileIndex) -> list[Path]:
        """Return the map beside the log, or else the first of its name."""
        maps = files.named(map_for(path.name))
        return [other for other in maps if other.parent == path.parent] or maps[:1]

    def list_scenes(self, log: LogFile) -> Listing:
        name = map_for(log.path.name)
        if maps := tuple(path for path in log.companions if path.name == name):
            return Listing(self.name, [Span(0, log.path.stat().st_size)], companions=maps)
        with parsing("it is not valid Parquet", pa.ArrowException, OSError):
            if "track_id" not in pq.read_schema(log.path).names:
                raise BadInput(Reason.NOT_A_LOG, "a Parquet file without tracks")
        raise BadInput(Reason.MISSING_MAP, f"its map, {name}, is not among the sources")

    def read(self, log: LogFile) -> Scene:
        table = _read_states(log.path)
        tracks, notes = _tracks(table, self._sizes)
        lines, area, map_notes = read_map(self.list_scenes(log).companions[0])
        scene = assemble(
            scene_id=table["scenario_id"][0].as_py(),
            format_name=self.name,
            dt=TIME_STEP,
            ego=tracks.id.index(_EGO) if _EGO in tracks.id else None,
            tracks=tracks,
            road=road_map(lines),
            signals=no_lights(tracks.valid.shape[1]),
            has_heights=False,
        )
        scene = replace(scene, assumed_sizes=True, location=table["city"][0].as_py())
        scene = with_ego_centred(scene.with_notes(notes + map_notes))
        return area.mark_off_map(_with_prediction(scene, tracks.id, table))
