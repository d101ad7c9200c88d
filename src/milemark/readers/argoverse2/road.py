"""The JSON map of an Argoverse 2 scenario."""

import codecs
from itertools import chain
from operator import attrgetter
from pathlib import Path

import msgspec
import numpy as np

from milemark.base.arrays import Array
from milemark.ledger.notes import Note
from milemark.readers.areas import DrivableArea, open_ends, polygons
from milemark.readers.kinds import unknown_map_types
from milemark.readers.listing import LogFile
from milemark.readers.polylines import Polyline
from milemark.readers.problems import JSON_MARKS, MAX_SCENE_BYTES, check_limit, malformed, parsing
from milemark.scene import LaneType, MapKind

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
