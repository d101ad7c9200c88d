"""A nuPlan city map, read once from its GeoPackage and then cut to each scene."""

import sqlite3
from collections import defaultdict
from collections.abc import Collection
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from milemark.base.arrays import Array
from milemark.readers.areas import DrivableArea, Geometry, open_ends
from milemark.readers.polylines import Polyline
from milemark.readers.problems import malformed, parsing
from milemark.readers.sqlite import read_only, table_names
from milemark.scene import LaneType, MapKind

_AREAS = ("road_segments", "intersections", "generic_drivable_areas", "carpark_areas")
_ENVELOPE_BYTES = (0, 32, 48, 48, 64, 0, 0, 0)
_STOP_SIGN = 1
_LANE_TYPES: dict[int | None, LaneType] = {0: LaneType.STREET, 1: LaneType.BIKE_LANE}
_LINE_TYPES: dict[int | None, int] = {0: 1, 2: 2}  # to Waymo's broken white, and solid white
EDGE_POINTS = 50  # in a piece of an edge, which may otherwise run round a whole city

Record = dict[str, Any]


def _projection(source: str, target: str) -> Any:
    import pyproj  # slow to import

    with parsing("its map's coordinate system", pyproj.exceptions.ProjError):
        return pyproj.Transformer.from_crs(source, target, always_xy=True)


class _GeoPackage:
    def __init__(self, database: sqlite3.Connection) -> None:
        database.row_factory = sqlite3.Row
        self._database = database
        systems = database.execute(
            "select value from meta where key = 'projectedCoordSystem'"
        ).fetchall()
        if not systems:
            raise malformed("its map names no projectedCoordSystem")
        self._system = systems[0][0]

    def layer(self, name: str, *, required: bool = True) -> dict[int, Record]:
        """Rows by fid, each with its `shape` in the metres of the logs."""
        if not required and name not in table_names(self._database):
            return {}
        query = """select column_name, organization || ':' || organization_coordsys_id
            from gpkg_geometry_columns join gpkg_spatial_ref_sys using (srs_id)
            where table_name = ?"""
        if not (found := self._database.execute(query, [name]).fetchone()):
            raise malformed(f"its map has no layer {name}")
        column = found[0]
        projection = _projection(found[1], self._system)
        rows = [
            dict(row)
            for row in self._database.execute(f"select rowid as fid, * from {name} order by 1")
        ]
        rows = [row for row in rows if row[column]]
        blobs = [row[column][8 + _ENVELOPE_BYTES[row[column][3] >> 1 & 7] :] for row in rows]
        shapes = shapely.transform(
            shapely.from_wkb(np.array(blobs, object)), projection.transform, interleaved=False
        )
        if not np.isfinite(shapely.get_coordinates(shapes)).all():
            raise malformed(f"its map's layer {name} has a point that cannot be projected")
        pairs = zip(rows, shapes, strict=True)
        return {row["fid"]: row | {"shape": shape} for row, shape in pairs if not shape.is_empty}


def _fid(value: Any) -> int | None:
    """A reference to another row may be stored as an integer, a float or text."""
    return None if value in (None, "") else int(float(value))


def _xy(shape: Geometry) -> Array:
    return shapely.get_coordinates(shape)


def _lane_type(lane: Record) -> LaneType:
    return _LANE_TYPES.get(_fid(lane.get("lane_type_fid")), LaneType.UNKNOWN)


def _along(boundary: Array, centre: Array) -> Array:
    """Return a lane's boundary in the lane's direction. Oncoming lanes share one."""
    as_drawn = np.linalg.norm(boundary[[0, -1]] - centre[[0, -1]], axis=1).sum()
    reversed_ = np.linalg.norm(boundary[[-1, 0]] - centre[[0, -1]], axis=1).sum()
    return boundary if as_drawn <= reversed_ else boundary[::-1]


def _lanes(package: _GeoPackage) -> tuple[list[Polyline], dict[int, int | None], list[Array]]:
    """Return lanes, connectors and painted lines, each lane's roadblock, and the open ends."""
    lanes = package.layer("lanes_polygons")
    bounds = package.layer("boundaries")
    centres = {
        (column, _fid(path[column])): _xy(path["shape"])
        for path in package.layer("baseline_paths").values()
        for column in ("lane_fid", "lane_connector_fid")
    }
    onward = defaultdict(list)
    entered = set()
    lines = []
    roadblock = {}
    for fid, row in package.layer("lane_connectors").items():
        # A connector comes from its *exit* lane and leads to its *entry* lane.
        source = _fid(row["exit_lane_fid"])
        target = _fid(row["entry_lane_fid"])
        onward[source].append(fid)
        entered.add(target)
        roadblock[fid] = _fid(row["lane_group_connector_fid"])
        lines.append(
            Polyline(
                kind=MapKind.LANE,
                points=centres["lane_connector_fid", fid],
                id=fid,
                subtype=_lane_type(lanes.get(source, {}) if source is not None else {}),
                speed_limit=float(row.get("speed_limit_mps") or 0),
                successors=[] if target is None else [target],
            )
        )
    by_place = {
        (_fid(row["lane_group_fid"]), _fid(row["lane_index"])): [fid] for fid, row in lanes.items()
    }
    painted: dict[int, Record] = {}
    ends = []
    for fid, row in lanes.items():
        roadblock[fid] = _fid(row["lane_group_fid"])
        index = _fid(row["lane_index"]) or 0
        centre = centres["lane_fid", fid]
        lines.append(
            Polyline(
                kind=MapKind.LANE,
                points=centre,
                id=fid,
                subtype=_lane_type(row),
                speed_limit=float(row.get("speed_limit_mps") or 0),
                successors=onward[fid],
                left=by_place.get((roadblock[fid], index - 1), []),
                right=by_place.get((roadblock[fid], index + 1), []),
            )
        )
        sides = [bounds[int(float(row[f"{side}_boundary_fid"]))] for side in ("left", "right")]
        painted |= {side["fid"]: side for side in sides}
        left, right = (_along(_xy(side["shape"]), centre) for side in sides)
        ends += open_ends(left, right, has_entry=fid in entered, has_exit=bool(onward[fid]))
    for fid, row in painted.items():
        subtype = _LINE_TYPES.get(_fid(row.get("boundary_type_fid")), 0)
        lines.append(Polyline(MapKind.ROAD_LINE, _xy(row["shape"]), fid, subtype))
    return lines, roadblock, ends


class CityMap:
    def __init__(self, package: _GeoPackage) -> None:
        lines, self._roadblock, ends = _lanes(package)
        layers = (package.layer(name, required=name in _AREAS[:2]) for name in _AREAS)
        self.area = DrivableArea([row["shape"] for layer in layers for row in layer.values()])
        for edge in self.area.edges(ends):
            xy = np.asarray(edge.points)
            lines += [
                edge._replace(points=xy[i : i + EDGE_POINTS + 1])
                for i in range(0, len(xy) - 1, EDGE_POINTS)
            ]
        for fid, row in package.layer("crosswalks", required=False).items():
            outline = shapely.get_exterior_ring(shapely.get_parts(row["shape"])[0])
            lines.append(Polyline(MapKind.CROSSWALK, _xy(outline)[:-1], fid))
        for fid, row in package.layer("stop_polygons", required=False).items():
            if _fid(row["stop_polygon_type_fid"]) == _STOP_SIGN:
                lines.append(Polyline(MapKind.STOP_SIGN, _xy(row["shape"].centroid), fid))
        self._lines = lines
        corners = [(*np.min(line.points, axis=0), *np.max(line.points, axis=0)) for line in lines]
        self._tree = shapely.STRtree(shapely.box(*np.array(corners).reshape(-1, 4).T))

    def around(self, path: Array, margin: float, route: Collection[int]) -> list[Polyline]:
        """The whole polylines near any point of `path` [n, 2]. `route` holds roadblock ids."""
        near = self._tree.query(shapely.box(*(path - margin).T, *(path + margin).T))[1]
        lines = [self._lines[index] for index in np.unique(near)]
        return [
            line._replace(
                on_route=line.kind == MapKind.LANE and self._roadblock[line.id or 0] in route
            )
            for line in lines
        ]


@lru_cache(maxsize=4)  # nuPlan has four cities
def _load(path: Path, _modified: int) -> CityMap:
    what = f"its map, {'/'.join(path.parts[-3:])}"
    with (
        read_only(path, what) as database,
        parsing(f"{what}, lacks or garbles", LookupError, shapely.errors.ShapelyError),
    ):
        return CityMap(_GeoPackage(database))


def city_map(path: Path) -> CityMap:
    return _load(path, path.stat().st_mtime_ns)
