import json

import numpy as np
import pytest

import milemark
from milemark.scene import MapKind, wrap_angle
from support.real_data import SHARED, WAYMO, listed, needs_samples, needs_waymo


def assert_true_figures(scene, truth):
    agents = scene.agents
    assert (len(agents), agents.valid.sum()) == (truth["agents"], truth["valid"])
    sums = (agents.position[agents.valid] + scene.origin).sum(axis=0)
    assert sums[:2] == pytest.approx([truth["sum_x"], truth["sum_y"]], abs=0.001 * truth["valid"])
    assert np.abs(agents.heading.astype(float)).max() <= np.pi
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
