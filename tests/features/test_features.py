import math
import sys

import numpy as np
import pytest
import shapely
import torch
from torch.utils.data import DataLoader, default_collate

from milemark import FeatureDataset, MilemarkError
from milemark.drivers.routes import LoggedRoutes
from milemark.features.building import Builders, Frame
from milemark.features.config import FeatureConfig
from milemark.filters.controlled import controlled_agents
from milemark.pipeline.cache import reading
from milemark.readers.waymo_scenario import decode
from milemark.scene import MapKind, SignalState
from support.logs import KERBS, car, scenario, scene, street
from support.protos import write_records
from support.roads import FORK, LEFT, road_scene, through_fork
from support.stages import Pipeline, count


def build(log, step=10, **settings):
    config = FeatureConfig(**settings)
    return Builders(config.features)(Frame(log, 0, step, config))


def test_features_are_in_the_egos_frame_nearest_first_and_masked():
    north = math.pi / 2
    movers = [
        car(100, 200, north, invalid=[9, 12]),  # at (100, 210) at step 10
        car(100, 240, 0, speed=0, kind=2),
        car(97, 210, math.pi, speed=0, invalid=[8]),
        car(100, 212, speed=0, invalid=[10]),
        car(100, 400, speed=0),
    ]
    message = scenario("s", movers, edges=[[(105, 212), (105, 218)]])
    message.features.add(id=1, stop_sign={"position": {"x": 100, "y": 211}})
    message.features.add(
        id=2, crosswalk={"points": [{"x": x, "y": y} for x, y in ((90, 230), (94, 230), (90, 233))]}
    )
    for step in range(11):
        message.frames.add().lights.add(
            lane=5, state=4 if step < 10 else 6, stop_point={"x": 99, "y": 220}
        )
    f = build(
        decode(message.SerializeToString()),
        history_steps=2,
        future_steps=25,
        max_agents=3,
        max_segments=6,
    )

    def close(actual, expected):
        np.testing.assert_allclose(actual, expected, atol=1e-4)

    close(f["ego_history"], [[-2, 0, 1, 0, 10, 0, 4, 2], [0] * 8, [0, 0, 1, 0, 10, 0, 4, 2]])
    assert f["agents_mask"].tolist() == [[False, True, True], [True] * 3, [False] * 3]
    close(f["agents"][:, -1, :4], [[0, 3, 0, 1], [30, 0, 0, -1], [0] * 4])
    assert (f["ego_id"], f["agents_id"].tolist()) == (1, [3, 2, 0])
    assert f["agents_kind"].tolist() == [1, 2, 0]
    close(f["vector_map"][:2], [[1, 0, 1, 0], [2, -5, 8, -5]])
    assert f["vector_map_kind"].tolist() == [
        MapKind.STOP_SIGN,
        MapKind.ROAD_EDGE,
        *[MapKind.CROSSWALK] * 3,
        0,
    ]
    close(f["signals"][:2], [[10, 1], [0, 0]])
    assert (f["signals_state"][0], f["signals_mask"].sum()) == (6, 1)
    close(f["ego_future"][:3], [[1, 0, 0, 10], [0] * 4, [3, 0, 0, 10]])
    assert f["ego_future_mask"].tolist() == [True, False] + [True] * 18 + [False] * 5


def test_the_nearest_segments_are_those_of_a_plain_sort(demo_scenes):
    def distances(ends):
        return shapely.distance(shapely.linestrings(ends.reshape(-1, 2, 2)), shapely.Point(0, 0))

    every = build(demo_scenes[0], step=0, max_segments=16384, radius=2000)
    ordered = np.sort(distances(every["vector_map"][every["vector_map_mask"]]))
    for slots, radius in ((40, 80), (2000, 30)):
        f = build(demo_scenes[0], step=0, max_segments=slots, radius=radius)
        found = distances(f["vector_map"][f["vector_map_mask"]])
        np.testing.assert_allclose(found, ordered[ordered <= radius][:slots], atol=1e-3)


def test_the_route_the_lane_graph_and_the_others_futures():
    movers = [through_fork(LEFT), car(-10, 4, steps=61, invalid=[12])]
    log = road_scene(movers, FORK, {LEFT: SignalState.ARROW_GO})
    config = FeatureConfig(features=("route", "lanes", "vector_map", "signals", "agents_future"))
    f = Builders(config.features)(Frame(log, 0, 10, config), LoggedRoutes(log).of(0).at(10))
    # It is 20 m before a quarter circle of radius 20 m, after which the route goes north.
    np.testing.assert_allclose(f["route"][[0, 5]], [[0, 0, 0, 12], [10, 0, 0, 12]], atol=1)
    np.testing.assert_allclose(f["route"][-1, [0, 2]], [40, math.pi / 2], atol=0.05)
    assert f["lanes_mask"].sum() == 4
    slot = {log.map.id[line]: k for k, line in enumerate(f["lanes_line"][:4])}
    assert np.argwhere(f["lanes_links"]).tolist() == [[slot[1], k] for k in (1, 2, 3)]
    assert np.flatnonzero(f["lanes_light"]).tolist() == [slot[LEFT]]
    assert f["signals_lane"][0] == f["lanes_line"][slot[LEFT]]
    np.testing.assert_allclose(f["lanes"][slot[1], [0, -1]], [[-130, 0], [20, 0]], atol=0.01)
    expected = [[21, 4, 0, 10], [0] * 4, [23, 4, 0, 10]]
    np.testing.assert_allclose(f["agents_future"][0, :3], expected, atol=0.01)
    assert f["agents_future_mask"].sum(axis=1)[:2].tolist() == [49, 0]
    assert np.flatnonzero(f["lanes_on_route"]).tolist() == sorted([slot[1], slot[LEFT]])
    marked = f["vector_map_line"][f["vector_map_on_route"]]
    assert set(log.map.id[marked]) == {1, LEFT}


def test_the_drivable_area_is_what_the_road_edges_enclose_on_the_agents_level():
    outline = [(-20, -6), (25, -6), (8, 0.3), (25, 20), (3, 20), (3, 6), (-20, 6), (-20, -6)]
    island = [(-9, -2), (-9, 1), (-4, -1), (-9, -2)]
    bridge = [(1, -50, 7), (1, 50, 7)]
    log = scene([car(heading=0.4, speed=0)], edges=[outline, island, bridge])
    f = build(log, features=("drivable_area",), area_cells=44, area_cell_size=1.5)
    x, y = np.meshgrid(*[1.5 * np.arange(-21.5, 22)] * 2, indexing="ij")
    cos, sin = math.cos(0.4), math.sin(0.4)
    road = shapely.Polygon(outline, [island])
    expected = shapely.contains_xy(road, x * cos - y * sin, x * sin + y * cos)
    assert f["drivable_area_mask"]
    np.testing.assert_array_equal(f["drivable_area"], expected)
    assert not build(scene([car()]), features=("drivable_area",))["drivable_area_mask"]


def test_samples_come_from_every_demonstration_and_a_full_map_is_noted(tmp_path):
    late, jumpy = car(y=-4, speed=7, invalid=range(15)), car(20, 4)
    jumpy.heading[20] = 3
    movers = [car(), car(y=4, speed=5), late, jumpy, car(-20, speed=0)]
    logs = write_records(tmp_path / "t.tfrecord", scenario("t", movers, edges=KERBS))
    settings = ["cache.samples=demonstrations", "cache.anchor_stride=10", "cache.max_segments=2"]
    run = Pipeline(tmp_path / "w", [logs], settings=settings).run("filter")
    assert run.counts["cache"]["feature"] == count(5 * 4 * 3, 5 * 11, {"no_anchor": 5})
    assert "vector_map is full in 11 of 11 samples" in run.summaries["cache"].notes[0]
    data = FeatureDataset(tmp_path / "w", "train")
    speeds = {name: data[k]["ego_history"][-1, 4].item() for k, name in enumerate(data.ids)}
    expected = {f"t/{n}@{step}": v for n, v in ((1, 10), (2, 5)) for step in (10, 20, 30)}
    assert speeds == expected | {"t/3@20": 7, "t/3@30": 7}


def test_no_agents_and_no_map_is_a_valid_masked_feature_of_the_same_shape(demo_scenes):
    alone, busy = build(scene([car()]), step=0), build(demo_scenes[0], step=0)
    assert {k: (v.shape, v.dtype) for k, v in alone.items()} == {
        k: (v.shape, v.dtype) for k, v in busy.items()
    }
    assert {v.dtype for v in alone.values() if v.dtype.kind == "f"} == {np.dtype("float32")}
    assert not any(v.any() for k, v in alone.items() if not k.startswith("ego"))
    assert alone["ego_history_mask"].tolist() == [False] * 10 + [True]


def test_scenes_and_features_are_counted_apart_and_a_loader_serves_a_split(tmp_path):
    train = write_records(
        tmp_path / "t.tfrecord", *(street(f"t{i}") for i in range(5)), street("short", steps=8)
    )
    held = write_records(tmp_path / "v.tfrecord", scenario("v", [car(invalid=[20])]))
    run = Pipeline(tmp_path / "w", [train], [held], ["cache.anchor_stride=10"]).run("filter")
    assert run.counts["cache"]["scene"] == count(7, 7)
    assert run.counts["cache"]["feature"] == count(5 * (6 * 3 + 1), 5 * 17, {"no_anchor": 5 * 2})
    data = FeatureDataset(tmp_path / "w", "train")
    loader = DataLoader(
        data,
        4,
        shuffle=True,
        num_workers=2,
        multiprocessing_context="spawn",
        generator=torch.manual_seed(0),
    )
    batches = list(loader)
    served = [
        (name, int(step))
        for batch in batches
        for name, step in zip(batch["scene_id"], batch["step"], strict=True)
    ]
    assert served != sorted(served) == [(f"t{i}", step) for i in range(5) for step in (10, 20, 30)]
    assert batches[0]["agents"].shape == (4, 32, 11, 8)
    (together,) = DataLoader(data, batch_sampler=[[7, 0, 3]])
    one_by_one = default_collate([data[index] for index in (7, 0, 3)])
    assert together.pop("scene_id") == one_by_one.pop("scene_id")
    torch.testing.assert_close(together, one_by_one, atol=0, rtol=0)

    def relabelled(samples):
        samples[1]["step"] = -1
        return default_collate(samples)

    (changed,) = DataLoader(data, batch_sampler=[[0, 1]], collate_fn=relabelled)
    assert changed["step"].tolist() == [10, -1]
    sample = FeatureDataset(tmp_path / "w", "validation")[-2]
    assert (sample["scene_id"], sample["ego_future"][0].tolist()) == ("v", [1, 0, 0, 10])


BUILDER = """
def speed(frame):
    if frame.scene.id.startswith("bad") and frame.step == 20:
        return 1 / 0
    return frame.scene.agents.velocity[frame.agent, frame.step] * {factor}
"""


def test_a_users_builder_is_stored_whole_or_not_at_all_and_editing_it_opens_no_source(
    tmp_path, monkeypatch
):
    logs = write_records(tmp_path / "a.tfrecord", scenario("good", [car()]), street("bad"))
    settings = ["cache.features=[ego_history, 'my_builder:speed']", "cache.anchor_stride=10"]
    run = Pipeline(tmp_path / "w", [logs], settings=settings)
    monkeypatch.chdir(tmp_path / "w")
    monkeypatch.setattr(sys, "path", [*sys.path])
    codes = set()
    for factor in (1, 20):
        (tmp_path / "w/my_builder.py").write_text(BUILDER.format(factor=factor))
        sys.modules.pop("my_builder", None)
        run.run("cache")
        codes.add((run.outputs / "survey/cache.code").read_text())
        assert run.counts["cache"]["feature"] == count(12, 6, failed={"feature_error": 6})
        assert [(s["scene_id"], s["speed"][0]) for s in FeatureDataset(split="all")] == [
            ("good", 10 * factor)
        ] * 3
        monkeypatch.setattr(reading, "Formats", None)
    assert len(codes) == 2
    assert (
        "ZeroDivisionError: division by zero (my_builder.py, line 4)"
        in run.summaries["cache"].failures[0].detail
    )


def test_an_empty_split_or_a_missing_stage_is_an_error(tmp_path):
    run = Pipeline(
        tmp_path / "w",
        [write_records(tmp_path / "a.tfrecord", street("a"))],
        settings=["cache.features=[]"],
    )
    with pytest.raises(MilemarkError, match="milemark run --until cache"):
        FeatureDataset(tmp_path / "w")
    assert run.run("filter").counts["cache"]["feature"] == count(0, 0)
    with pytest.raises(MilemarkError, match=r"cache\.features"):
        FeatureDataset(tmp_path / "w")


def test_every_demo_car_is_on_the_drivable_area(demo_scenes):
    for log in demo_scenes:
        config = FeatureConfig(features=("drivable_area",), area_cells=1)
        builders = Builders(config.features)
        for agent in controlled_agents(log):
            assert builders(Frame(log, agent, 0, config))["drivable_area"].all()
