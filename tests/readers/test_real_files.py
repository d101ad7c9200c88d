import json

import numpy as np
import pytest

import milemark
from milemark.drivers.built_in import BUILT_IN, drive
from milemark.metrics.outcomes import outcomes_of
from milemark.scene import Link, MapKind, wrap_angle
from milemark.scene.lane_graph import infer_successors
from milemark.store.scenes import SceneStore
from support.nuplan import write_stand_in_maps
from support.real_data import (
    MORE,
    MORE_LIST,
    SHARED,
    WAYMO,
    listed,
    needs_more,
    needs_samples,
    needs_waymo,
)
from support.road_checks import clear_share, connected_share
from support.stages import Pipeline, count


def assert_true_figures(scene, truth):
    agents = scene.agents
    assert (len(agents), agents.valid.sum()) == (truth["agents"], truth["valid"])
    sums = (agents.position[agents.valid] + scene.origin).sum(axis=0)
    if "rear_axle" in [note.kind for note in scene.notes]:
        heading = agents.heading[scene.ego, agents.valid[scene.ego]]
        sums[:2] -= 1.3 * np.array([np.cos(heading).sum(), np.sin(heading).sum()])
    assert sums[:2] == pytest.approx([truth["sum_x"], truth["sum_y"]], abs=0.001 * truth["valid"])
    assert np.abs(agents.heading.astype(float)).max(initial=0) <= np.pi
    assert not any(
        field[~agents.valid].any() for field in (agents.position, agents.heading, agents.velocity)
    )


def polylines(scene):
    return {
        MapKind(k).name.lower(): int((scene.map.kind == k).sum()) for k in np.unique(scene.map.kind)
    }


@needs_samples
def test_waymos_scenario_samples_read_to_their_true_figures():
    entries = [entry for entry in listed("files.jsonl") if "waymo/scenario" in entry["file"]]
    assert len(entries) == 2
    for entry in entries:
        (scene,), truth = milemark.read(SHARED / entry["file"]), entry["truth"]
        assert_true_figures(scene, truth)
        assert (scene.id, scene.ego, scene.dt) == (truth["scenario_id"], truth["sdc_index"], 0.1)
        assert scene.agents.id[scene.ego] == str(truth["sdc_id"])
        assert polylines(scene) == truth["map_features"]
        assert len(scene.map.points) == sum(truth["map_points"].values())
        assert len(scene.signals) == truth["tl_lanes"]
        for lane, successor in scene.map.links[scene.map.links[:, 2] == 0, :2]:
            assert (
                np.linalg.norm(scene.map.polyline(lane)[-1] - scene.map.polyline(successor)[0]) < 1
            )


@needs_waymo
def test_every_listed_json_scene_reads_to_its_true_figures_and_unit():
    for entry in listed("waymo-scenes.jsonl"):
        (scene,), truth = milemark.read(WAYMO / entry["file"]), entry["truth"]
        assert_true_figures(scene, truth)
        assert (polylines(scene), len(scene.signals)) == (truth["roads"], truth["tl"])
        assert scene.ego == next(iter(truth["sdc_sized"]), None)
        logged = np.array(
            [
                item["heading"]
                for item in json.loads((WAYMO / entry["file"]).read_bytes())["objects"]
            ]
        )
        radians = np.radians(logged) if truth["unit"] == "deg" else logged
        assert np.abs(wrap_angle(scene.agents.heading - radians))[scene.agents.valid].max() < 1e-5


@needs_waymo
def test_the_same_scene_in_two_dialects_has_the_same_headings():
    older = sorted((WAYMO / "odd").glob("B__*"))
    assert len(older) == 5
    for path in older:
        (a,), (b,) = (
            milemark.read(path),
            milemark.read(WAYMO / "validation" / path.name.removeprefix("B__")),
        )
        assert np.abs(wrap_angle(a.agents.heading - b.agents.heading)).max() < 1e-5


@needs_samples
def test_every_sample_reads_to_its_true_figures():
    entries = [entry for entry in listed("files.jsonl") if "agents" in entry["truth"]]
    assert len(entries) == 17
    for entry in entries:
        (scene,), truth = milemark.read(SHARED / entry["file"]), entry["truth"]
        assert_true_figures(scene, truth)
        assert (scene.steps, scene.id) == (
            truth.get("steps", 91),
            truth.get("scenario_id", scene.id),
        )
        assert polylines(scene)["lane"] == truth.get("lanelets", polylines(scene)["lane"])
        if "sdc_index" in truth:
            assert (scene.ego, len(scene.signals)) == (truth["sdc_index"], truth["tl_lanes"])


@needs_samples
@pytest.mark.parametrize(("folder", "least"), [("commonroad", 0.8 * 223), ("argoverse2", 15)])
def test_most_moving_vehicles_are_controlled_and_the_expert_drives_them(folder, least):
    sim = milemark.Simulator(milemark.read(SHARED / folder))
    drive(sim, BUILT_IN["expert"])
    assert len(sim) >= least
    assert np.mean([outcome.outcome == "success" for outcome in outcomes_of(sim)]) >= 0.9


@needs_samples
def test_the_mixed_folder_goes_through_to_a_policy_and_equal_traffic_is_one_group(tmp_path):
    run = Pipeline(tmp_path, [SHARED]).run()
    assert run.counts["cache"]["scene"] == count(17, 17)
    assert run.counts["cache"]["file"] == count(24, 21, {"not_a_log": 3})
    index = SceneStore(run.outputs / "cache/scenes").index.to_pylist()
    assert {row["id"]: row["group"] for row in index if row["id"] != row["group"]} == {
        "USA_US101-4_3_T-1": "USA_US101-4_1_T-1"
    }
    assert max(row["size"] for row in index) <= 100_000


@needs_waymo
def test_two_windows_of_one_waymo_drive_are_one_group(tmp_path):
    names = (
        "tfrecord-00138-of-01000_326",
        "tfrecord-00441-of-01000_20",
        "tfrecord-00000-of-01000_325",
    )
    run = Pipeline(tmp_path, [WAYMO / "train" / f"{name}.json" for name in names]).run("cache")
    assert len(SceneStore(run.outputs / "cache/scenes").index["group"].unique()) == 2


def further(*folders):
    """Yield the scene and the true figures of each further listed file in some folders."""
    for entry in listed(MORE_LIST):
        if entry["file"].startswith(folders) and entry["truth"]:
            (scene,) = milemark.read(MORE / entry["file"])
            yield scene, entry["truth"]


def successors(links):
    return {(before, after) for before, after, link in links.tolist() if link == Link.SUCCESSOR}


@needs_more
def test_scenarionet_reads_to_its_true_figures_and_its_links_can_be_inferred():
    found = inferred = stated = scenes = 0
    for scene, truth in further("scenarionet", "nuscenes"):
        scenes += 1
        links = successors(scene.map.links)
        assert (scene.id, len(scene.agents)) == (truth["scenario_id"], truth["agents"])
        assert (polylines(scene)["lane"], len(scene.signals)) == (truth["lanes"], truth["lights"])
        added = sum(note.amount for note in scene.notes if note.kind == "inferred_links")
        assert len(links) - added == truth.get("successors", len(links) - added)
        beside = sum(note.amount for note in scene.notes if note.kind == "inferred_neighbours")
        bridged = sum(note.amount for note in scene.notes if note.kind == "uneven_clock")
        assert scene.steps - bridged == truth["steps"]
        assert bool(bridged) == (truth.get("gap_max", 0) > 0.15)
        if "valid" in truth and not bridged:
            assert_true_figures(scene, truth)
        links = successors(scene.map.links[: len(scene.map.links) - added - beside])
        guesses = successors(infer_successors(scene.map))
        found += len(guesses & links)
        inferred += len(guesses)
        stated += len(links)
    assert scenes == 395
    assert found / inferred >= 0.95
    assert found / stated >= 0.99


@needs_more
def test_awkward_commonroad_and_argoverse2_read_to_their_true_figures():
    pairs = list(further("commonroad", "argoverse2"))
    assert len(pairs) == 12
    for scene, truth in pairs:
        assert (scene.id, scene.dt) == (truth["scenario_id"], truth.get("true_dt", 0.1))
        assert polylines(scene).get("lane", 0) == truth.get(
            "lanelets", polylines(scene).get("lane")
        )
        assert scene.map.has_speed_limit.any() or not truth.get("value_signs")
        notes = {note.kind: note.amount for note in scene.notes}
        if scene.id == "ZAM_Zip-1_1_T-1":  # the list leaves out its 3 states without a heading
            assert scene.agents.valid.sum() == truth["valid"] + 3
        elif "obstacles_as_edges" in notes:
            assert len(scene.agents) + notes["obstacles_as_edges"] == truth["agents"]
        else:
            assert_true_figures(scene, truth)
            assert scene.steps == truth["steps"]


@needs_more
@pytest.mark.parametrize(
    ("folder", "least"), [("scenarionet/validation", 0.98), ("commonroad/wrong-clock", 0.95)]
)
def test_the_expert_drives_the_further_scenes(folder, least):
    sim = milemark.Simulator(milemark.read(MORE / folder))
    drive(sim, BUILT_IN["expert"])
    assert np.mean([outcome.outcome == "success" for outcome in outcomes_of(sim)]) >= least


@needs_more
def test_carlas_towns_are_drivable_and_connected():
    towns = [scene for scene, _ in further("opendrive")]
    assert len(towns) == 5
    for town in towns:
        assert clear_share(town.map) >= 0.99
        assert connected_share(town.map, town.map.links) >= 0.98


@needs_more
def test_real_nuplan_logs_read_to_their_true_figures_and_reach_a_policy(tmp_path, monkeypatch):
    write_stand_in_maps(tmp_path, sorted((MORE / "nuplan").iterdir()))
    monkeypatch.setenv("NUPLAN_MAPS_ROOT", str(tmp_path / "maps"))
    for entry in (entry for entry in listed(MORE_LIST) if entry["file"].startswith("nuplan")):
        *windows, _stub = entry["truth"]["windows"]
        for scene, truth in zip(milemark.read(MORE / entry["file"]), windows, strict=True):
            assert (scene.id, scene.steps) == (truth["id"], truth["steps"])
            assert_true_figures(scene, truth)
    run = Pipeline(tmp_path / "w", [MORE / "nuplan"]).run()
    assert run.counts["cache"]["scene"] == count(15, 12, {"short_window": 3})
    assert (run.outputs / "train/policy.safetensors").exists()
