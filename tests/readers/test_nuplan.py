import math
import sqlite3
from contextlib import closing

import numpy as np
import pytest

import milemark
from milemark.readers.config import NuplanConfig, ReadConfig
from milemark.readers.nuplan import city_map
from milemark.scene import AgentKind, Link, MapKind, SignalState
from milemark.store.scenes import SceneStore
from support.nuplan import CITY, EAST, NORTH, token, write_log, write_map
from support.stages import Pipeline, contents, count


@pytest.fixture
def root(tmp_path):
    write_map(tmp_path / "nuplan")
    return tmp_path / "nuplan"


def read(path, **settings):
    return list(milemark.read(path, ReadConfig(nuplan=NuplanConfig(**settings))))


def test_a_log_is_cut_into_windows_at_10_hz_and_finds_its_map_in_the_data_set(root):
    log = write_log(root / "splits/mini/a.db")
    before = contents(root)
    problems = []
    (first,) = milemark.read(log, on_problem=problems.append)
    assert contents(root) == before
    assert (first.id, first.steps) == (token(4, 1000).hex(), 151)
    assert first.tags == ("near_cone", "traversing_intersection")
    assert [(p.record, p.reason) for p in problems] == [(1, "short_window")]
    assert [scene.steps for scene in read(log, seconds=5, stride=5)] == [51] * 3
    assert (first.location, first.recording, first.ego) == (CITY, "log-1", 0)
    agents = first.agents
    assert agents.kind.tolist() == [AgentKind.VEHICLE, AgentKind.VEHICLE, AgentKind.OTHER]
    assert agents.valid.sum(axis=1).tolist() == [151, 151, 141]
    np.testing.assert_allclose(agents.size[:2], [(5.176, 2.297, 1.777), (4.6, 1.9, 1.6)], rtol=1e-6)
    assert agents.position[1, 10, :2] + first.origin[:2] == pytest.approx(
        [EAST + 38, NORTH + 4.02], abs=1e-4
    )


def test_the_ego_is_moved_from_its_rear_axle_and_its_velocity_into_the_world(root):
    scene = read(write_log(root / "a.db", yaw=math.pi / 2))[0]
    assert scene.agents.position[0, 0, :2] + scene.origin[:2] == pytest.approx(
        [EAST + 10, NORTH + 1.481], abs=1e-4
    )
    assert scene.agents.heading[0, 0] == pytest.approx(math.pi / 2)
    assert scene.agents.velocity[0, 0] == pytest.approx([0, 8], abs=1e-6)


@pytest.mark.parametrize(
    ("route", "expected"), [("10 30", {11, 12, 31, 32}), ("20,30", {21, 22, 31, 32}), (None, set())]
)
def test_lanes_limits_route_lights_and_edges(root, route, expected):
    scene = read(write_log(root / "a.db", route=route))[0]
    road, ids = scene.map, scene.map.id.tolist()
    links = {(ids[a], ids[b], link) for a, b, link in road.links}
    assert {
        (12, 32, Link.SUCCESSOR),
        (32, 22, Link.SUCCESSOR),
        (12, 11, Link.LEFT),
        (11, 12, Link.RIGHT),
    } <= links
    assert len(links) == 8
    assert set(road.id[road.on_route]) == expected
    assert dict(
        zip(road.id[road.has_speed_limit], road.speed_limit[road.has_speed_limit], strict=True)
    ) == {12: 11, 22: 11}
    assert (scene.signals.lane_id.tolist(), scene.signals.state[0, 49:51].tolist()) == (
        [32],
        [SignalState.STOP, SignalState.GO],
    )
    assert scene.signals.stop_point[0, :2] + scene.origin[:2] == pytest.approx(
        [EAST + 100, NORTH], abs=1e-3
    )
    # Two kerbs with the road on their left: no wall at the junction, the sliver or the ends.
    edges = [
        road.polyline(i)[:, :2] + scene.origin[:2] - (EAST, NORTH)
        for i in np.flatnonzero(road.kind == MapKind.ROAD_EDGE)
    ]
    ends = sorted(np.round(edge[[0, -1]], 1).tolist() for edge in edges)
    assert ends == [[[0.3, -2], [299.7, -2]], [[299.7, 6], [0.3, 6]]]


def test_windows_by_tag_skip_repeats_and_are_cut_to_the_log(root):
    cone, junction = read(write_log(root / "a.db"), windows="tags", seconds=8)
    assert (cone.tags, cone.steps) == (("near_cone",), 61)
    assert (junction.id, junction.tags, junction.steps) == (
        token(4, 1200).hex(),
        ("traversing_intersection",),
        81,
    )
    assert junction.agents.position[1, 30, 0] + junction.origin[0] == pytest.approx(EAST + 30 + 80)


def test_missing_frames_are_invalid_steps(root):
    scene = read(write_log(root / "a.db", missing=range(39, 46)))[0]
    assert np.flatnonzero(~scene.agents.valid[0]).tolist() == [20, 21, 22]


@pytest.mark.parametrize(
    ("statement", "reason"),
    [
        ("update log set map_version = 'sg-one-north'", "missing_map"),
        ("drop table lidar_box", "not_a_log"),
        ("drop table track", "malformed"),
        ("delete from log", "malformed"),
        ("insert into log select * from log", "malformed"),
        ("delete from lidar_pc", "empty_file"),
        ("update lidar_box set x = 'west'", "malformed"),
        ("delete from track", "malformed"),
    ],
)
def test_a_bad_log_is_counted_with_its_cause(root, statement, reason):
    write_log(root / "good.db", frames=30)
    with closing(sqlite3.connect(write_log(root / "bad.db", frames=30))) as database, database:
        database.execute(statement)
    problems = []
    assert len(list(milemark.read(root, on_problem=problems.append))) == 1
    assert [(problem.path.name, problem.reason) for problem in problems] == [("bad.db", reason)]


def test_a_damaged_map_is_named(root):
    path = next(root.glob("maps/*/*/map.gpkg"))
    path.write_bytes(path.read_bytes()[:9000])
    with pytest.raises(milemark.MilemarkError, match=r"its map, .*map\.gpkg"):
        read(write_log(root / "a.db", frames=30))


def change(path, *statements):
    with closing(sqlite3.connect(path)) as database, database:
        for statement in statements:
            database.execute(statement)
    return path


def test_cones_stand_still_and_lanes_and_lines_keep_their_types(root):
    jitter = "update lidar_box set x = x + rowid % 3 * 0.1, vx = 0.3 where length < 1"
    (scene,) = read(change(write_log(root / "a.db", frames=60), jitter))
    cone = scene.agents.position[2, scene.agents.valid[2]]
    assert (np.ptp(cone, axis=0).max(), np.abs(scene.agents.velocity[2]).max()) == (0, 0)
    road = scene.map
    lanes = road.kind == MapKind.LANE
    assert dict(zip(road.id[lanes], road.subtype[lanes], strict=True)) == (
        dict.fromkeys([11, 21, 31], 3) | dict.fromkeys([12, 22, 32], 2)
    )
    assert road.subtype[road.kind == MapKind.ROAD_LINE].tolist() == [2, 1, 2] * 2


def test_listed_tokens_choose_the_windows_and_those_not_found_are_named(root, tmp_path):
    for number in (1, 2):
        write_log(root / f"splits/{number}.db", number=number, frames=120)
    tokens = f"cache.nuplan.tokens=['{token(4, 1070).hex()}', 'ffff']"
    run = Pipeline(tmp_path / "w", [root / "splits"], settings=[tokens]).run("cache")
    (scene,) = (ref.load() for ref in SceneStore(run.outputs / "cache/scenes"))
    assert (scene.id, scene.current_time_index) == (token(4, 1070).hex(), 30)
    assert run.counts["cache"]["file"] == count(3, 2, {"no_window": 1})
    assert "1 of the 2 cache.nuplan.tokens gave no scene" in run.summaries["cache"].notes[0]


def test_slices_of_one_drive_are_one_group_and_sensor_data_is_one_row(root, tmp_path):
    names = ["05.12_veh-35_00010_00020", "05.12_veh-35_00900_00950", "05.12_veh-36_00010_00020"]
    for number, name in enumerate(names, 1):
        log = write_log(root / f"{name}.db", number=number, frames=30)
        change(log, f"update log set logfile = '{name}'")
    (root / "sensor_blobs/CAM_F0").mkdir(parents=True)
    for image in "abc":
        (root / f"sensor_blobs/CAM_F0/{image}.jpg").touch()
    run = Pipeline(tmp_path / "w", [root]).run("cache")
    first, second, third = SceneStore(run.outputs / "cache/scenes").index["group"].to_pylist()
    assert first == second != third
    assert [row.id for row in run.rows("survey", "file") if row.reason] == ["sensor_blobs"]
    assert run.counts["survey"]["file"]["in"] == 5


def test_logs_go_through_the_pipeline_with_their_map_read_once(root, tmp_path, monkeypatch):
    write_map(root, version="9.9.1")
    for number in (1, 2, 3):
        write_log(root / f"splits/{number}.db", number=number)
    reads = []
    original = city_map.CityMap
    monkeypatch.setattr(city_map, "CityMap", lambda package: reads.append(1) or original(package))
    run = Pipeline(tmp_path / "w", [root / "splits"]).run()
    assert len(reads) == 1
    assert run.counts["cache"]["file"] == count(5, 4, {"unused_map": 1})
    assert [row.id for row in run.rows("cache", "file") if row.reason] == [
        f"maps/{CITY}/9.9.1/map.gpkg"
    ]
    assert run.counts["filter"]["track"] == count(9, 6, {"not_a_vehicle": 3})
    assert run.counts["evaluate"]["scene"]["kept"] in (1, 2)
    assert run.summaries["evaluate"].metrics["expert.self_play.success"] == 1


@pytest.mark.parametrize(("word", "state", "is_noted"), [("RED", 4, False), ("blue", 0, True)])
def test_a_lights_status_is_read_in_any_case_or_noted(root, word, state, is_noted):
    statement = f"update traffic_light_status set status = '{word}'"
    (scene,) = read(change(write_log(root / "a.db", frames=60), statement))
    assert set(scene.signals.state[scene.signals.valid].tolist()) == {state}
    assert any(note.detail == repr(word) for note in scene.notes) is is_noted
