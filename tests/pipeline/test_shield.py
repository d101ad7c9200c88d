"""The shield, `lattice` and impairments, through the commands and `milemark.evaluate`."""

import json
from dataclasses import replace

import pyarrow.parquet as pq
import pytest
import torch

import milemark
from milemark import MilemarkError, SimConfig
from milemark.drivers.lattice_config import LatticeConfig
from milemark.pipeline.config import EvaluateConfig
from support.commands import output_of
from support.logs import KERBS, UNSEEN_LANES, car, convoy, scene
from support.protos import write_records

ROUTE = SimConfig(task="route")
ONE_WORLD = ("--set", "evaluate.endurance_worlds=1")
NO_WORLD = EvaluateConfig(endurance_worlds=0)


@pytest.fixture
def logs(tmp_path, monkeypatch):
    """In a folder that is no workspace."""
    monkeypatch.chdir(tmp_path)
    return write_records(tmp_path / "a.tfrecord", convoy("convoy", lanes=UNSEEN_LANES))


@pytest.fixture(scope="module")
def pair():
    """One car follows another."""
    return [scene([car(x, steps=61) for x in (0, 20)], edges=KERBS, lanes=UNSEEN_LANES)]


def coasts(obs):
    return torch.zeros(len(obs.ego), 2)


def test_a_shielded_driver_is_scored_with_and_without_its_shield(logs, tmp_path):
    words = ("evaluate", logs, "--policy", "blind", "--shield", *ONE_WORLD)
    shown = output_of(*words, "--output", "kept")
    scores = json.loads((tmp_path / "kept/evaluate/scores.json").read_text())
    assert scores["driver"] == "blind+shield"
    assert (scores["braking"]["hits"], scores["unshielded"]["braking"]["hits"]) == (0, 1)
    assert scores["unshielded"] == scores["baselines"]["blind"]
    rows = pq.read_table(tmp_path / "kept/evaluate/agents.parquet")
    drivers = ["blind+shield", "unshielded", "lattice", "idm", "blind", "expert"]
    assert rows["driver"].unique().to_pylist() == drivers

    on_logs, in_endurance = scores["shield"]["logs"], scores["shield"]["endurance"]
    assert on_logs["decisions"] == 3 * 2 * 20  # modes, cars, and decisions in 6 s
    assert 0 < in_endurance["decisions"] <= scores["endurance"]["cars"] * 200
    assert on_logs["share"] == on_logs["overruled"] == 0  # unedited, the convoy is safe
    for text in (shown, (tmp_path / "kept/evaluate/report.html").read_text()):
        assert f"The shield overruled {on_logs['share']:.2%} of 120 decisions on logs" in text
        assert "unshielded" in text

    compared = json.loads(output_of("compare", "unshielded", "kept", "--json"))
    assert (compared["a"]["driver"], compared["b"]["driver"]) == ("unshielded", "blind+shield")
    assert compared["trials"]["braking.hits"]["difference"] == -1
    assert "kept (lattice)" in output_of("compare", "lattice", "kept")


def test_a_users_planner_can_be_shielded_and_has_no_shield_by_default(pair):
    alone = milemark.evaluate(pair, coasts, ROUTE, settings=NO_WORLD)
    shielded = milemark.evaluate(pair, coasts, ROUTE, settings=NO_WORLD, shield=True)
    assert (alone["shield"], alone["unshielded"], alone["braking"]["hits"]) == (None, None, 1)
    assert (shielded["braking"]["hits"], shielded["shield"]["endurance"]) == (0, None)
    assert all(alone[part] == own for part, own in shielded["unshielded"].items())


def test_the_scores_count_the_decisions_that_the_shield_overruled(pair):
    def speeds_up(obs):
        return torch.tensor([1.0, 0.0]).repeat(len(obs.ego), 1)

    scores = milemark.evaluate(pair, speeds_up, ROUTE, settings=NO_WORLD, shield=True)
    on_logs = scores["shield"]["logs"]
    assert 0 < on_logs["overruled"] < on_logs["decisions"]
    assert on_logs["share"] == on_logs["overruled"] / on_logs["decisions"]


def test_a_policy_file_names_its_default_wherever_it_is_scored(logs, route_run):
    file = route_run.outputs / "train/policy.safetensors"
    stage = json.loads((route_run.outputs / "evaluate/scores.json").read_text())
    metrics = route_run.summaries["evaluate"].metrics
    assert metrics["shield.logs.share"] == stage["shield"]["logs"]["share"]
    for driver, own in {"unshielded": stage["unshielded"], **stage["baselines"]}.items():
        assert metrics[f"{driver}.log_replay.success"] == own["log_replay"]["success"]

    words = ("evaluate", logs, "--policy", file, "--no-shield", "--json", *ONE_WORLD)
    alone = json.loads(output_of(*words))
    assert alone["shield"] is None
    assert all(alone[part] == own for part, own in stage["unshielded"].items())
    for driver, is_shielded in [
        (milemark.load_policy(file), True),
        (milemark.load_driver(file), True),
        (milemark.load_driver(file, shield=False), False),
    ]:
        scores = milemark.evaluate(milemark.read(logs), driver, settings=NO_WORLD)
        assert bool(scores["shield"]) == is_shielded


def test_the_exam_and_the_search_take_the_shield(logs, tmp_path):
    words = ("exam", "--policy", "blind", "--shield", "--family", "standing_lead", "--json")
    report = json.loads(output_of(*words, "--set", "evaluate.lattice.headway=1.1"))
    assert report["unshielded"] == report["baselines"]["blind"]
    assert (
        min(report["passed"], report["baselines"]["lattice"]["passed"])
        > (report["unshielded"]["passed"])
    )
    words = ("search", logs, "--policy", "blind", "--rollouts", "8", "--json", "--output", "found")
    with pytest.raises(MilemarkError, match="has no shield"):
        output_of(*words, "--set", "evaluate.lattice.headway=1.1")
    assert json.loads(output_of(*words, "--shield"))["driver"] == "blind+shield"


def test_the_shield_and_lattice_are_refused_on_the_goal_task(logs, pair):
    for words, message in {
        ("pursuit", "--shield"): "needs a route to follow: pursuit drives the goal task",
        ("expert", "--shield"): "needs a route to follow: set sim.task=route",
        ("lattice", "--set", "sim.task=goal"): "needs sim.task=route",
        ("expert", "--set", "evaluate.lattice.headway=2"): "are for sim.task=route",
    }.items():
        with pytest.raises(MilemarkError, match=message):
            output_of("evaluate", logs, "--policy", *words)
    with pytest.raises(MilemarkError, match="needs a route to follow"):
        milemark.evaluate(pair, coasts, shield=True)


def test_lattices_settings_reach_the_baseline_and_are_not_answered_from_the_store(logs, tmp_path):
    output_of("init", tmp_path)

    def baselines(*words):
        words = ("--policy", "idm", "--set", "evaluate.endurance_worlds=0", *words)
        return json.loads(output_of("evaluate", logs, "--no-track", "--json", *words))["baselines"]

    usual, wary = baselines(), baselines("--set", "evaluate.lattice.headway=6")
    assert wary["idm"] == usual["idm"]
    assert wary["lattice"]["log_replay"]["ade"] != usual["lattice"]["log_replay"]["ade"]


def test_lattice_keeps_the_settings_that_it_was_loaded_with(pair):
    wary = LatticeConfig(headway=6)
    loaded = milemark.evaluate(
        pair, milemark.load_driver("lattice", lattice=wary), settings=NO_WORLD
    )
    assert loaded == milemark.evaluate(pair, "lattice", settings=replace(NO_WORLD, lattice=wary))


def test_impairments_touch_every_driver_but_the_expert(logs):
    swerving = car(steps=61)
    swerving.position[20:, 1] += 0.04 * (range(41) + swerving.heading[20:])
    scenes = [scene([swerving, car(20, steps=61)], edges=KERBS, lanes=UNSEEN_LANES)]
    impaired = replace(ROUTE, action_delay=8, perception_noise=1.0, occlusion=True)
    sound, hurt = (
        milemark.evaluate(scenes, "idm", config, settings=NO_WORLD)["baselines"]
        for config in (ROUTE, impaired)
    )
    assert [name for name in sound if sound[name] == hurt[name]] == ["expert"]
    with pytest.raises(MilemarkError, match="never impaired"):
        output_of("evaluate", logs, "--policy", "expert", "--set", "sim.action_delay=3")
