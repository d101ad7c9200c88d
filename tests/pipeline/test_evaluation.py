"""The evaluate stage's tags and reuse of baselines, and `milemark.evaluate`."""

import json

import pytest
import torch

import milemark
from milemark import EvaluateConfig, MilemarkError, SimConfig
from milemark.metrics.rows import read_rows
from milemark.pipeline import evaluation, evaluation_batch
from support.logs import KERBS, LANES, car, convoy, scenario, scene
from support.protos import write_records
from support.stages import Pipeline, contents, count

NO_ENDURANCE = EvaluateConfig(endurance_worlds=0)


def two_speeds(name, y=0.0):
    return scenario(name, [car(y=y, speed=25), car(y=y + 4)], edges=KERBS, lanes=LANES)


@pytest.fixture
def pipeline(tmp_path):
    def make(*settings):
        logs = write_records(tmp_path / "a.tfrecord", two_speeds("a", 0.3), convoy("b", 9))
        held = write_records(tmp_path / "v.tfrecord", two_speeds("v"), convoy("w"))
        return Pipeline(tmp_path / "w", [logs], [held], settings)

    return make


def test_tags_are_counted_and_slice_every_drivers_scores(pipeline):
    run = pipeline().run()
    counted = run.summaries["filter"].metrics
    assert (counted["tags.straight"], counted["tags.high_speed"], counted["tags.left"]) == (8, 2, 0)
    scores = json.loads((run.outputs / "evaluate/scores.json").read_text())
    tags = scores["baselines"]["expert"]["tags"]
    assert (tags["straight"]["agents"], tags["straight"]["intervals"]["success"]) == (4, [1, 1])
    assert (tags["high_speed"]["agents"], tags["high_speed"]["success"]) == (1, 1)
    assert (tags["left"]["agents"], tags["left"]["success"]) == (0, None)
    fast = [("driver", "=", "policy"), ("mode", "=", "log_replay"), ("track", "=", "v/1")]
    (row,) = read_rows(run.outputs / "evaluate/agents.parquet", filters=fast).to_pylist()
    assert scores["tags"]["high_speed"]["ade"] == row["ade"]


def test_tags_select_for_evaluation_alone_or_for_training_alone(pipeline):
    run = pipeline("evaluate.track_tags=[high_speed]").run()
    assert run.counts["filter"]["track"] == count(8, 8)
    assert run.counts["evaluate"] == {
        "scene": count(4, 1, {"training_split": 2, "tag_not_chosen": 1}),
        "track": count(2, 1, {"tag_not_chosen": 1}),
    }
    run = pipeline("evaluate.track_tags=[]", "filter.track_tags=[high_speed]").run()
    assert run.counts["filter"]["track"] == count(8, 2, {"tag_not_chosen": 6})
    assert run.counts["evaluate"]["track"] == count(4, 4)


@pytest.mark.parametrize("section", ["filter", "evaluate"])
def test_a_tag_that_nobody_has_or_that_does_not_exist_names_its_setting(pipeline, section):
    for tag in ("u_turn", "uturn"):
        with pytest.raises(MilemarkError, match=rf"{section}\.track_tags.*{tag}"):
            pipeline(f"{section}.track_tags=[{tag}]").run()


def test_baselines_are_driven_again_only_if_their_work_changes_or_is_damaged(pipeline, monkeypatch):
    def drivers_of_a_run(run):
        driven.clear()
        run.run_stage("evaluate")
        return set(driven)

    def spy(worlds, drivers, *rest):
        driven.extend(drivers)
        return drive_modes(worlds, drivers, *rest)

    driven, drive_modes = [], evaluation_batch.drive_modes
    monkeypatch.setattr(evaluation_batch, "drive_modes", spy)
    run = pipeline().run()
    everyone, first = set(driven), contents(run.outputs / "evaluate")
    assert everyone == {"policy", "idm", "blind", "expert"}
    assert drivers_of_a_run(run) == {"policy"}
    assert contents(run.outputs / "evaluate") == first
    (entry,) = run.workspace.baselines.glob("*/*")
    entry.write_bytes(entry.read_bytes()[:-9])
    assert drivers_of_a_run(run) == everyone
    assert drivers_of_a_run(pipeline("evaluate.agents=ego")) == everyone


def test_from_python_a_policy_gets_the_stages_scores(route_run):
    policy = milemark.load_policy(route_run.outputs / "train/policy.safetensors")
    scenes = milemark.read(route_run.workspace.root.parent / "logs/v.tfrecord")
    scores = milemark.evaluate(scenes, policy, settings=EvaluateConfig(endurance_worlds=0))
    stage = json.loads((route_run.outputs / "evaluate/scores.json").read_text())
    assert (scores["task"], scores["held_out"]) == ("route", True)
    assert scores["braking"] == stage["braking"]
    assert scores["tags"]["straight"]["ade"] == pytest.approx(stage["log_replay"]["ade"], abs=0.01)


def test_a_planner_is_reset_with_a_repeatable_seed_and_keeps_its_rows(tmp_path):
    class Planner:
        features = ("ego_history", "route")

        def __init__(self):
            self.drives = []

        def reset(self, seed):
            self.drives.append((seed, []))

        def __call__(self, obs, features):
            self.drives[-1][1].append(features["ego_id"].tolist())
            return torch.zeros(len(obs.ego), 2)

    def drives(seed):
        planner = Planner()
        scores = milemark.evaluate([log], planner, seed=seed, rows=tmp_path / "rows.parquet")
        assert (scores["task"], scores["agents"], scores["held_out"]) == ("route", 2, None)
        return planner.drives

    log = scene([car(invalid=range(10, 31)), car(y=4)], edges=KERBS, lanes=LANES)
    first = drives(seed=0)
    assert [ids for _, ids in first] == [[[1, 2]] * 3 + [[0, 2]] * 7] * 3  # one for each mode
    assert first == drives(seed=0)
    assert first[0][0] != drives(seed=1)[0][0]
    assert len(read_rows(tmp_path / "rows.parquet")) == 2 * 3 * 4


@pytest.mark.parametrize(
    ("scenes", "driver", "config", "message"),
    [
        ([], "idm", None, "nobody to drive"),
        ([scene([car(speed=0)])], "pursuit", None, "nobody to drive"),
        ([scene([car()])] * 2, "pursuit", None, "2 scenes have the id 's'"),
        ([scene([car()])], "idm", SimConfig(task="goal"), "for the route task"),
    ],
)
def test_from_python_bad_input_is_named(scenes, driver, config, message):
    with pytest.raises(MilemarkError, match=message):
        milemark.evaluate(scenes, driver, config, settings=NO_ENDURANCE)


def test_auto_takes_a_gpu_only_for_a_large_network_on_many_scenes(monkeypatch):
    monkeypatch.setattr(evaluation, "choose_device", lambda: "cuda")
    monkeypatch.setenv("MILEMARK_WORKERS", "4")
    sizes = [(2000, 40_000), (2000, 7_000_000), (10, 9_000_000), (2000, 9_000_000)]
    assert [evaluation.evaluation_device(*size) for size in sizes] == ["cpu"] * 3 + ["cuda"]
    monkeypatch.setenv("MILEMARK_DEVICE", "cuda")
    assert evaluation.evaluation_device(10, 0) == "cuda"
