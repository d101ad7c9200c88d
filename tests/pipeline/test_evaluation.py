"""The evaluate stage's tags and reuse of baselines, and `milemark.evaluate`."""

import json
from dataclasses import replace

import pytest
import torch

import milemark
from milemark import EvaluateConfig, MilemarkError, SimConfig
from milemark.drivers import batches
from milemark.drivers.planners import PlannerDriver
from milemark.metrics import braking, closed_loop, endurance
from milemark.metrics.record import Record
from milemark.metrics.rows import read_rows
from milemark.pipeline import evaluation_batch, scoring
from milemark.pipeline.scoring import even_batches
from milemark.scene import AgentKind
from support.logs import KERBS, LANES, UNSEEN_LANES, car, convoy, scenario, scene
from support.protos import write_records
from support.stages import Pipeline, contents, count

NO_ENDURANCE = EvaluateConfig(endurance_worlds=0)
ROUTE = SimConfig(task="route")


def two_speeds(name, y=0.0, lanes=LANES):
    return scenario(name, [car(y=y, speed=25), car(y=y + 4)], edges=KERBS, lanes=lanes)


@pytest.fixture
def pipeline(tmp_path):
    def make(*settings):
        logs = write_records(tmp_path / "a.tfrecord", two_speeds("a", 0.3), convoy("b", 9))
        held = write_records(
            tmp_path / "v.tfrecord", two_speeds("v", lanes=UNSEEN_LANES), convoy("w")
        )
        return Pipeline(tmp_path / "w", [logs], [held], settings)

    return make


def test_tags_are_counted_and_slice_every_drivers_scores(pipeline):
    run = pipeline().run()
    counted = run.summaries["filter"].metrics
    assert (counted["tags.straight"], counted["tags.high_speed"], counted["tags.left"]) == (8, 2, 0)
    scores = json.loads((run.outputs / "evaluate/scores.json").read_text())
    tags = scores["baselines"]["expert"]["tags"]
    assert tags["straight"]["agents"] == 4
    # Clopper and Pearson's interval for two scenes of two.
    assert tags["straight"]["intervals"]["success"] == pytest.approx([0.158, 1], abs=0.03)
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
    assert everyone == {"policy", "unshielded", "lattice", "idm", "blind", "expert"}
    assert drivers_of_a_run(run) == {"policy", "unshielded"}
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
    together, alone = [[1, 2]] * 3 + [[0, 2]] * 7, [[[1]] * 3, [[2]] * 10]
    assert [ids for _, ids in first] == [together, *alone, *alone]  # the three modes
    assert first == drives(seed=0)
    assert first[0][0] != drives(seed=1)[0][0]
    assert len(read_rows(tmp_path / "rows.parquet")) == 2 * 3 * 5  # agents, modes and drivers


def queue(name, cars=3, lanes=LANES):
    return replace(scene([car(20 * n) for n in range(cars)], edges=KERBS, lanes=lanes), id=name)


def test_one_call_of_a_planner_never_holds_two_worlds_of_one_scene(monkeypatch):
    def planner(obs):
        return torch.zeros(len(obs.ego), 2)

    def spy(self, sim, obs):
        calls.append([world.id[0] for world in sim.scenes])
        return call(self, sim, obs)

    calls, call = [], PlannerDriver.__call__
    monkeypatch.setattr(PlannerDriver, "__call__", spy)
    logs = [queue("a"), queue("b"), replace(queue("a, edited"), derived_from="a")]
    scores = milemark.evaluate(logs, planner, ROUTE, settings=NO_ENDURANCE)
    assert scores["braking"]["pairs"] == 6
    assert {"".join(scenes) for scenes in calls} == {"ab", "a"}


def test_batches_are_bounded_and_change_no_result(monkeypatch, tmp_path):
    def evaluated():
        settings = EvaluateConfig(endurance_worlds=3)
        scores = milemark.evaluate(logs, "idm", settings=settings, rows=tmp_path / "rows")
        return scores, read_rows(tmp_path / "rows").to_pylist()

    def spy(worlds, *args, **options):
        sizes.append((len(worlds), sum(len(w.scene.agents) * w.scene.steps for w in worlds)))
        return milemark.Simulator(worlds, *args, **options)

    logs, sizes = [queue("a", 5), queue("b", 2)], []
    at_once = evaluated()
    monkeypatch.setattr(batches, "MAX_AGENT_STEPS", 500)
    for module in (closed_loop, braking, endurance):
        monkeypatch.setattr(module, "Simulator", spy)
    assert evaluated() == at_once
    assert max(size for worlds, size in sizes if worlds > 1) <= 500


@pytest.mark.parametrize("worlds", [1, 5, 11])
def test_endurance_has_as_many_worlds_as_are_asked_for_though_some_maps_hold_none(worlds):
    logs = [queue("a", 1), queue("b", 1), *(queue(name, 1, lanes=()) for name in "cde")]
    scores = milemark.evaluate(logs, "idm", settings=EvaluateConfig(endurance_worlds=worlds))
    assert (scores["endurance"]["worlds"], scores["agents"]) == (worlds, 5)


@pytest.mark.parametrize("kind", [AgentKind.PEDESTRIAN, AgentKind.CYCLIST])
def test_an_ego_that_is_no_vehicle_is_not_driven(kind):
    log = queue("a", 1)
    walker = replace(
        log, id="w", ego=0, agents=replace(log.agents, kind=log.agents.kind * 0 + kind)
    )
    settings = EvaluateConfig(agents="ego", endurance_worlds=0)
    assert milemark.evaluate([log, walker], "idm", settings=settings)["agents"] == 1


def test_single_tracks_are_selected_and_the_rows_record_what_was_asked(pipeline):
    run = pipeline("evaluate.tracks=[v/2]", "sim.start_step=3").run()
    assert run.counts["evaluate"] == {
        "scene": count(4, 1, {"training_split": 2, "id_not_chosen": 1}),
        "track": count(2, 1, {"id_not_chosen": 1}),
    }
    record = Record.read(run.outputs / "evaluate/agents.parquet")
    assert (record.slice, record.conditions["sim.start_step"]) == ({"evaluate.tracks": ["v/2"]}, 3)
    metrics = run.summaries["evaluate"].metrics
    assert (metrics["braking.pairs"], "braking.hits" in metrics) == (0, False)
    assert metrics["idm.endurance.km_per_incident_lower_bound"] > 0


def test_a_selected_track_that_is_not_there_is_named():
    settings = EvaluateConfig(tracks=("a/1", "a/9"), endurance_worlds=0)
    with pytest.raises(MilemarkError, match=r"evaluate\.tracks names 'a/9'"):
        milemark.evaluate([queue("a"), queue("b")], "idm", settings=settings)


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


@pytest.mark.parametrize(
    ("scenes", "worlds", "sizes"),
    [(16, 0, [16]), (17, 0, [8, 9]), (40, 1, [13, 13, 14]), (10, 10, [5, 5]), (2, 80, [1, 1])],
)
def test_batches_are_even_and_long_endurance_makes_more_of_them(scenes, worlds, sizes):
    jobs = [evaluation_batch.Assignment(n, [], {}, False, worlds) for n in range(scenes)]
    cut = even_batches(jobs)
    assert [len(batch) for batch in cut] == sizes
    assert [job for batch in cut for job in batch] == jobs


def test_auto_takes_a_gpu_only_for_a_large_network_on_many_scenes(monkeypatch):
    monkeypatch.setattr(scoring, "choose_device", lambda: "cuda")
    monkeypatch.setenv("MILEMARK_WORKERS", "4")
    sizes = [(2000, 40_000), (2000, 7_000_000), (10, 9_000_000), (2000, 9_000_000)]
    assert [scoring.evaluation_device(*size) for size in sizes] == ["cpu"] * 3 + ["cuda"]
    monkeypatch.setenv("MILEMARK_DEVICE", "cuda")
    assert scoring.evaluation_device(10, 0) == "cuda"


def test_python_takes_scenes_with_an_agent_first_as_the_stage_does():
    idle = [replace(scene([car(speed=0)]), id=f"idle-{number}") for number in range(20)]
    settings = EvaluateConfig(max_scenes=1)
    scores = milemark.evaluate([*idle, scene([car()])], "pursuit", settings=settings)
    assert (scores["scenes"], scores["agents"]) == (1, 1)
