"""The exam's counts, what its reference proves, and authored scenes in the pipeline."""

import json
import runpy
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

import milemark
from milemark import FeatureConfig, MilemarkError, Road, Scenario, SimConfig
from milemark.cli.main import app
from milemark.cli.viewing import open_viewer
from milemark.learn.config import TrainConfig
from milemark.learn.worlds import WorldSampler
from milemark.metrics.passable import witnesses
from milemark.pipeline.driver_spec import DriverSpec
from milemark.pipeline.exam import drive_cases, under_exam_conditions
from milemark.pipeline.training import training_corpus
from milemark.scenarios.exam import FAMILIES, exam_cases
from milemark.sim.memory.bank import MapBank
from support.roads import FORK, ONWARD, along, road_scene
from support.stages import Pipeline, count

EXAMPLE = Path(__file__).parents[2] / "examples" / "cut_in.py"


@pytest.fixture(scope="module")
def cases():
    return exam_cases()


def outcomes(scenes, driver):
    subject = DriverSpec.of(driver, SimConfig(task="route"), FeatureConfig())
    return [ended.outcome for ended in drive_cases(scenes, under_exam_conditions(subject))]


def passable(*scenes):
    return [found is not None for found in witnesses(scenes, MapBank(torch.device("cpu")))]


def at_speed(target):
    """A planner that heeds nobody, and goes straight on at some m/s."""

    def planner(obs):
        push = (target - 40 * obs.ego[:, 0]) / 2
        return torch.stack([push.clamp(-1, 1), torch.zeros_like(push)], dim=1)

    return planner


def test_neither_standing_still_nor_heeding_nobody_passes_a_case(cases):
    assert len({case.scene.id for case in cases}) == len(cases) >= 400
    scenes = [case.scene for case in cases[::3]]
    assert {case.family for case in cases[::3]} == set(FAMILIES)
    assert "success" not in outcomes(scenes, at_speed(0))
    assert set(outcomes(scenes, "blind")) == {"collision", "stop_sign"}


def test_a_slow_driver_still_meets_the_pedestrian_and_cannot_wait_out_a_cut_in(cases):
    walkers = [c.scene for c in cases if c.family == "pedestrian" and c.parameters["speed"] == 60]
    assert set(outcomes(walkers, at_speed(7))) == {"collision"}
    cut_ins = [c.scene for c in cases if c.family == "cut_in" and c.parameters["speed"] == 60]
    assert set(outcomes(cut_ins, at_speed(6.5))) == {"too_slow"}


def test_a_planner_with_feature_builders_sees_the_scripted_agents(cases):
    planner = runpy.run_path(str(EXAMPLE.with_name("planner.py")))["Planner"]
    gentle = next(case.scene for case in cases if case.family == "braking_lead")
    assert outcomes([gentle], planner) == ["success"]


def lone_lane(obstacle_gap, distance=1):
    """A car at 20 m/s needs 33.3 m to stop, and goes 4 m before it may react."""
    road = Road.straight(oncoming=0, speed_limit=20, shoulder=0)
    test = Scenario(road, seconds=10)
    test.ego(road.lane(), at=10, speed=20, distance=distance)
    test.obstacle("car", road.lane(), at=14.6 + obstacle_gap)
    return test.scene("wall")


def test_a_case_is_passable_as_the_stopping_distance_and_the_way_round_allow():
    assert passable(lone_lane(36), lone_lane(39), lone_lane(60, distance=80)) == [
        False,
        True,
        False,
    ]


def test_the_reference_does_not_react_to_what_it_cannot_see(cases):
    scene = next(c.scene for c in cases if c.scene.id.endswith("speed=40-other=8-clearance=1"))
    size = scene.agents.size.copy()
    size[2:, 2] = 0.5  # the vans that hide the child
    in_plain_view = replace(scene, agents=replace(scene.agents, size=size))
    assert passable(scene, in_plain_view) == [False, True]


def exam(*arguments):
    return CliRunner().invoke(app, ["exam", "--policy", "idm", *arguments])


def test_the_command_counts_alike_with_and_without_an_output(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    report = json.loads(exam("--family", "hidden_cyclist", "--json").stdout)
    # At 20 km/h from a wall 4 m away, it shows too late for a car at 50 or 60 km/h to stop.
    assert (report["cases"], report["passable"]) == (30, 28)
    assert report["passed"] + sum(report["failures"].values()) == 28
    assert report["families"]["hidden_cyclist"]["passed"] == report["passed"] > 20
    assert report["baselines"]["blind"]["failures"] == {"collision": 28}

    assert "no certification" in exam("--family", "hidden_cyclist", "--output", "out").stdout
    assert json.loads(Path("out/exam.json").read_text()) == report
    assert len(list(milemark.read("out/scenarios"))) == 30
    assert Image.open("out/pictures/hidden_cyclist.png").width > 500
    viewer = open_viewer(Path("out"))
    assert viewer.scene({"scene": report["results"][0]["id"], "mode": "self_play"})
    listed = viewer.tracks({"driver": "idm", "mode": "self_play", "tag": "not_counted"})
    assert listed["total"] == 2

    assert "no family 'cutin'" in str(exam("--family", "cutin").exception)
    assert "same for everyone" in str(exam("--set", "sim.on_contact=ignore").exception)


def test_authored_scenes_and_failures_are_counted_and_practised_but_not_cloned(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(sys, "argv", ["cut_in.py", str(tmp_path / "cases")])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    log = road_scene([along(ONWARD, 0, 10.0), along(ONWARD, 30, 3.0), along(ONWARD, 150)], FORK)
    milemark.write(
        [log, replace(log, id="failure", chosen=(0,), derived_from="road")], tmp_path / "logs"
    )
    milemark.write(replace(road_scene([along(ONWARD, 7, 7.0)]), id="held"), tmp_path / "held")

    rest = [tmp_path / "held"], ["cache.features=[]"]
    alone = Pipeline(tmp_path / "alone", [tmp_path / "cases"], *rest)
    with pytest.raises(MilemarkError, match="Authored scenarios have no log to clone"):
        alone.run(until="filter")

    both = Pipeline(tmp_path / "both", [tmp_path / "cases", tmp_path / "logs"], *rest)
    both.run(until="filter")
    dropped = {"no_log": 7, "not_chosen": 8, "log_collision": 2}
    assert both.counts["filter"]["track"] == count(19, 2, dropped)
    outputs = tmp_path / "both" / "outputs"
    corpus = training_corpus(outputs / "cache/scenes", outputs / "filter/selection.parquet")
    worlds = WorldSampler(corpus, TrainConfig(), SimConfig(task="route"), 0).draw("round")
    tests = [world for world in worlds if world.spec.scene.id != "road"]
    assert len({world.spec.scene.id for world in tests}) == 7
    assert {(*world.spec.agents, world.earliest, world.latest) for world in tests} == {(0, 0, 0)}
