"""A small nuPlan data set, built from the devkit's schema. GDAL writes the map, in degrees.

Two lanes run east for 100 m; connectors cross a 20 m junction; two more lanes run on for 180 m.
"""

import math
import sqlite3
from contextlib import closing

import numpy as np
import pyogrio.raw
import pyproj
import shapely

EAST, NORTH = 664_000.0, 3_996_000.0
CITY = "us-nv-las-vegas-strip"
START = 1_620_000_000_000_000
_TO_DEGREES = pyproj.Transformer.from_crs(32611, 4326, always_xy=True)
_SCHEMA = """
create table log (token blob, vehicle_name text, date text, timestamp integer, logfile text, location text, map_version text);
create table ego_pose (token blob primary key, timestamp integer, x float, y float, z float, qw float, qx float, qy float, qz float, vx float, vy float, vz float, epsg integer, log_token blob);
create table lidar_pc (token blob primary key, next_token blob, prev_token blob, ego_pose_token blob, lidar_token blob, scene_token blob, filename text, timestamp integer);
create table lidar_box (token blob, lidar_pc_token blob, track_token blob, next_token blob, prev_token blob, x float, y float, z float, width float, length float, height float, vx float, vy float, vz float, yaw float, confidence float);
create table track (token blob primary key, category_token blob, width float, length float, height float);
create table category (token blob primary key, name text, description text);
create table scene (token blob primary key, log_token blob, name text, goal_ego_pose_token blob, roadblock_ids text);
create table scenario_tag (token blob, lidar_pc_token blob, type text, agent_track_token blob);
create table traffic_light_status (token blob, lidar_pc_token blob, lane_connector_id integer, status text);
"""  # noqa: E501


def _layer(path, name, rows, offset=(EAST, NORTH), to_degrees=_TO_DEGREES):
    shapes = [row.pop("shape", None) for row in rows]
    geometry = None
    if shapes[0] is not None:
        placed = shapely.transform(shapes, lambda xy: xy + np.array(offset))
        geometry = shapely.to_wkb(
            shapely.transform(placed, to_degrees.transform, interleaved=False)
        )
    columns = [
        np.array([row[key] for row in rows], object if isinstance(value, str) else None)
        for key, value in rows[0].items()
    ]
    options = {"geometry_type": shapes[0].geom_type, "crs": "EPSG:4326"} if shapes[0] else {}
    pyogrio.raw.write(path, geometry, columns, list(rows[0]), layer=name, driver="GPKG", **options)


def write_map(root, version="9.15.1915"):
    path = root / "maps" / CITY / version / "map.gpkg"
    path.parent.mkdir(parents=True)
    lanes, bounds, centres, connectors = [], [], [], []
    for block, (west, east) in ((10, (0, 100)), (20, (120, 300))):
        bounds += [
            {
                "fid": 100 + block + k,
                "boundary_type_fid": 0 if k == 1 else 2,
                # The left one is drawn backwards, as one shared with an oncoming lane may be.
                "shape": shapely.LineString([(west, y), (east, y)][:: 1 if k else -1]),
            }
            for k, y in enumerate((6, 2, -2))
        ]
        for k, y in enumerate((4, 0)):
            sides = {"left_boundary_fid": 100 + block + k, "right_boundary_fid": 101 + block + k}
            lane = {
                "fid": block + k + 1,
                "lane_group_fid": block,
                "lane_index": k,
                "lane_type_fid": 1 - k,
                "speed_limit_mps": 11.0 if k else math.nan,
            }
            lanes.append(lane | sides | {"shape": shapely.box(west, y - 2, east, y + 2)})
            centres.append((lane["fid"], math.nan, [(west, y), (east, y)]))
    for k, y in enumerate((4, 0)):
        ends = {"exit_lane_fid": 11 + k, "entry_lane_fid": 21 + k, "lane_group_connector_fid": 30}
        connectors.append(
            {"fid": 31 + k, **ends, "shape": shapely.LineString([(100, y), (120, y)])}
        )
        centres.append((math.nan, 31 + k, [(100, y), (120, y)]))
    for name, rows in {
        "meta": [{"key": "projectedCoordSystem", "value": "epsg:32611"}],
        "lanes_polygons": lanes,
        "lane_connectors": connectors,
        "boundaries": bounds,
        "baseline_paths": [
            {"lane_fid": a, "lane_connector_fid": b, "shape": shapely.LineString(xy)}
            for a, b, xy in centres
        ],
        "road_segments": [
            {"fid": 1, "shape": shapely.box(0, -2, 100, 6)},
            {"fid": 2, "shape": shapely.box(120.05, -2, 300, 6)},
        ],
        "intersections": [{"fid": 1, "shape": shapely.box(100, -2, 120, 6)}],
        "crosswalks": [{"fid": 40, "shape": shapely.box(101, -2, 104, 6)}],
    }.items():
        _layer(path, name, rows)
    return path


def _drive(log):
    """Return a log's city, its coordinate system, and its ego's path."""
    with closing(sqlite3.connect(f"{log.as_uri()}?mode=ro&immutable=1", uri=True)) as database:
        (city,) = database.execute("select map_version from log").fetchone()
        (system,) = database.execute("select epsg from ego_pose").fetchone()
        path = np.array(database.execute("select x, y from ego_pose order by timestamp").fetchall())
    return city, system, shapely.LineString(path).simplify(0.1)


def write_stand_in_maps(root, logs):
    """Write a map for each city of some real logs, with a road along each ego's path."""
    cities = {}
    for city, system, path in (_drive(log) for log in logs):
        cities.setdefault((city, system), []).append(path)
    for (city, system), paths in cities.items():
        file = root / "maps" / city / "1.0.0" / "map.gpkg"
        file.parent.mkdir(parents=True)
        layers = {"meta": [{"key": "projectedCoordSystem", "value": f"epsg:{system}"}]}
        for number, path in enumerate(paths):
            lane = 10 * number + 1
            sides = {"left_boundary_fid": lane, "right_boundary_fid": lane + 1}
            place = {"lane_group_fid": number, "lane_index": 0}
            ends = {"exit_lane_fid": lane, "entry_lane_fid": -1, "lane_group_connector_fid": -1}
            onward = shapely.LineString([path.coords[-1], np.add(path.coords[-1], 0.1)])
            for name, rows in {
                "lanes_polygons": [{"fid": lane, **place, **sides, "shape": path.buffer(2)}],
                "lane_connectors": [{"fid": lane + 1, **ends, "shape": onward}],
                "boundaries": [{"fid": lane + k, "shape": path} for k in (0, 1)],
                "baseline_paths": [
                    {"lane_fid": lane, "lane_connector_fid": math.nan, "shape": path},
                    {"lane_fid": math.nan, "lane_connector_fid": lane + 1, "shape": onward},
                ],
                "road_segments": [{"fid": lane, "shape": path.buffer(8)}],
                "intersections": [{"fid": lane, "shape": onward.buffer(8)}],
            }.items():
                layers.setdefault(name, []).extend(rows)
        to_degrees = pyproj.Transformer.from_crs(system, 4326, always_xy=True)
        for name, rows in layers.items():
            _layer(file, name, rows, (0, 0), to_degrees)


def token(kind, number):
    return bytes([kind]) + number.to_bytes(7, "big")


def write_log(path, *, frames=400, number=1, yaw=0.0, route="10 30", missing=()):
    """At 20 Hz the ego's rear axle goes east from x = 10 at 8 m/s.

    A car leads, at another gap for each `number`; a cone stands by.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript(_SCHEMA)

        def insert(table, **row):
            database.execute(
                f"insert into {table} ({', '.join(row)}) values ({', '.join('?' * len(row))})",
                [*row.values()],
            )

        insert(
            "log",
            token=token(0, number),
            logfile=f"log-{number}",
            location="las_vegas",
            map_version=f"{CITY}.gpkg",
        )
        insert("scene", token=token(1, 0), roadblock_ids=route)
        for k, name in enumerate(("vehicle", "traffic_cone")):
            insert("category", token=token(2, k), name=name)
            insert("track", token=token(3, k), category_token=token(2, k))
        for frame in sorted(set(range(frames)) - set(missing), reverse=True):
            pc, x = token(4, 1000 * number + frame), EAST + 10 + 0.4 * frame
            turn = {"qw": math.cos(yaw / 2), "qx": 0, "qy": 0, "qz": math.sin(yaw / 2)}
            insert(
                "ego_pose",
                token=token(5, frame),
                timestamp=0,
                x=x,
                y=NORTH + number / 50,
                z=600,
                vx=8,
                vy=0,
                **turn,
            )
            time = START + 50_000 * frame + frame % 3 * 200
            insert(
                "lidar_pc",
                token=pc,
                ego_pose_token=token(5, frame),
                scene_token=token(1, 0),
                timestamp=time,
            )
            box = {"lidar_pc_token": pc, "z": 600.8, "height": 1.6, "vy": 0, "yaw": 0}
            insert(
                "lidar_box",
                track_token=token(3, 0),
                x=x + 20 + (number - 1) / 2,
                y=NORTH + 4 + number / 50,
                length=4.6,
                width=1.9,
                vx=8,
                **box,
            )
            if frame >= 20:
                insert(
                    "lidar_box",
                    track_token=token(3, 1),
                    x=EAST + 50,
                    y=NORTH + 9,
                    length=0.4,
                    width=0.4,
                    vx=0,
                    **box,
                )
            insert(
                "traffic_light_status",
                lidar_pc_token=pc,
                lane_connector_id=32,
                status="red" if frame < 100 else "green",
            )
            if 200 <= frame < 210:
                insert("scenario_tag", lidar_pc_token=pc, type="traversing_intersection")
            if frame == 20:
                insert("scenario_tag", lidar_pc_token=pc, type="near_cone")
    return path
