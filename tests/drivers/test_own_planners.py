"""A user's planner in generated traffic, as traffic, in a file, and in open loop."""

import importlib
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import milemark
from milemark import EvaluateConfig, FeatureConfig, MilemarkError, SimConfig, Simulator
from milemark.drivers.built_in import drive, start_drive
from milemark.drivers.planners import PlannerDriver
from milemark.learn.config import NetworkConfig
from milemark.learn.policy import Policy
from milemark.tracking.mlflow_model import _load_pyfunc
from support.logs import KERBS, LANES, car, scene
from support.roads import lane, road_scene, straight

ROUTE = SimConfig(task="route")
ROAD = road_scene([], [lane(1, straight((0, 0), (400, 0))), lane(2, straight((400, 4), (0, 4)))])
TIMES = 0.1 * torch.arange(1, 11)


def generated(**settings):
    config = milemark.TrafficConfig(cars=8, erratic=0, pedestrians=0, seconds=30)
    world = milemark.generate_traffic(ROAD, config, seed=1)
    return Simulator([world], replace(ROUTE, **settings), record=True)


@pytest.mark.parametrize("noise", [0, 0.01])
def test_a_generated_car_has_the_route_and_the_past_of_its_present_life_alone(noise):
    sim, lives = generated(perception_noise=noise), 0
    config = FeatureConfig(features=("ego_history", "agents", "route", "lanes"))
    build, obs = milemark.SimulatedFeatures(sim, config), sim.reset()
    swerve, ages = torch.tensor([[0.5, 0.3]] * len(sim)), torch.zeros(len(sim))
    for _ in range(25):
        f, active = build(), sim.active
        assert (f["ego_history_mask"].sum(dim=1)[active] <= 3 * ages[active] + 1).all()
        assert (f["ego_history_mask"].sum(dim=1)[active] >= (3 * ages[active]).clamp(1, 11)).all()
        torch.testing.assert_close(
            f["ego_history"][active, -1, 4], sim.pose[active, 3], atol=0.3, rtol=0.05
        )
        moves = f["agents"][..., :2].diff(dim=2).norm(dim=3)
        assert (moves[f["agents_mask"][..., 1:] & f["agents_mask"][..., :-1]] < 3).all()
        assert (f["route"][active, 0, :2].norm(dim=1) < 5).all()
        assert f["lanes_on_route"][active].sum(dim=1).eq(1).all()
        result = sim.step(swerve, restart=True)
        is_new = result.terminated | result.truncated | ~active
        ages, lives = torch.where(is_new, 0, ages + 1), lives + int(result.terminated.sum())
    assert lives > len(obs.ego)


class Counting:
    """Swerves, and counts each row's calls."""

    def reset(self, seed):
        self.calls = 0

    def __call__(self, obs):
        self.calls = (self.calls + 1) * obs.ego.any(dim=1)
        return torch.tensor([[0.5, 0.3]] * len(obs.ego))


class Forgetting(Counting):
    features = ("ego_history",)

    def reset_rows(self, mask):
        self.calls[mask] = 0

    def __call__(self, obs, features):
        actions = super().__call__(obs)
        seen = features["ego_history_mask"].sum(dim=1)
        assert ((self.calls == 1) == (seen == 1)).all()
        return actions


def test_a_planner_with_state_is_told_of_each_new_car_or_gets_no_endurance():
    sim, driver = generated(), PlannerDriver(Counting())
    obs = start_drive(sim, driver)
    with pytest.raises(MilemarkError, match="reset_rows"):
        for _ in range(25):
            obs = sim.step(driver(sim, obs), restart=True).obs
    logs = [scene([car(steps=11)], edges=KERBS, lanes=LANES), ROAD]
    settings = EvaluateConfig(endurance_worlds=1)
    assert milemark.evaluate(logs, Counting(), ROUTE, settings=settings)["endurance"] is None
    assert (
        milemark.evaluate([ROAD], Forgetting(), ROUTE, settings=settings)["endurance"]["incidents"]
        > 8
    )


class Recurrent(nn.Module):
    def __init__(self, shapes=None, outputs=2):
        super().__init__()
        self.memory = torch.zeros(outputs)

    def forward(self, inputs):
        ego = inputs["ego"] if isinstance(inputs, dict) else inputs.ego
        self.memory = self.memory + 0.1
        return self.memory.expand(len(ego), -1)


def test_a_network_that_hides_state_is_refused():
    with pytest.raises(MilemarkError, match="cannot keep state"):
        Policy(ROUTE, NetworkConfig(kind=f"{__name__}:Recurrent", inputs=("ego",)))
    with pytest.raises(MilemarkError, match="keeps state"):
        drive(Simulator([scene([car()])]), PlannerDriver(Recurrent()))


@pytest.mark.parametrize("answer", [None, "left", {"a": 1}, 0.5, torch.zeros(7, 2)])
def test_a_bad_answer_gets_an_error_that_says_what_to_return(answer):
    with pytest.raises(MilemarkError, match=r"A planner must return actions \[N, 2\]"):
        drive(Simulator([scene([car()])]), PlannerDriver(lambda obs: answer))


MODULE = """
import torch

class Follower(torch.nn.Module):
    features, observes = ("ego_history", "agents", "route"), ()

    def __init__(self, sight):
        super().__init__()
        self.sight, self.braking = sight, torch.nn.Parameter(torch.zeros(()))

    def forward(self, obs, features):
        ahead = features["agents"][:, 0, -1, :1]
        braking = self.braking * ((ahead > 0) & (ahead < self.sight))
        times = 0.1 * torch.arange(1, 11)
        speeds = (features["ego_history"][:, -1, 4:5] - braking * times).clamp(min=0)
        plan = torch.stack([0.1 * speeds.cumsum(dim=1), 0 * speeds], dim=2)
        return torch.stack([plan, -plan], dim=1)
"""


@pytest.fixture
def follower(tmp_path, monkeypatch):
    (tmp_path / "following.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "following", raising=False)
    planner = importlib.import_module("following").Follower(sight=25)
    planner.braking.data += 6
    return planner


def test_a_planner_as_traffic_brakes_for_the_callers_agent_which_replay_runs_into(follower):
    log = scene([car(30, steps=61), car(steps=61)], edges=KERBS, lanes=LANES)
    for traffic in (None, milemark.PlannerTraffic(follower)):
        sim = Simulator([log], ROUTE, agents=[[0]], traffic=traffic, record=True)
        drive(sim, lambda sim, obs: torch.tensor([[-1.0 * (sim.pose[0, 3] > 1), 0]]))
        assert (sim.events().collision_step[0] > 0) == (traffic is None)
    behind = sim.played(0).agents
    assert 15 < behind.position[1, -1, 0] - behind.position[1, 0, 0] < 36


def test_a_planners_file_brings_its_weights_arguments_and_settings(follower, tmp_path, capsys):
    file, sizes = tmp_path / "p.safetensors", FeatureConfig(max_agents=1)
    milemark.save_planner(follower, file, {"sight": 25}, features=sizes)
    log = scene([car(steps=61), car(45, speed=0, steps=61)], edges=KERBS, lanes=LANES)
    settings = EvaluateConfig(endurance_worlds=0, agents="ego")
    scores = milemark.evaluate([log], file, settings=settings)
    assert (scores["driver"], scores["task"]) == ("following:Follower", "route")
    assert (
        scores["log_replay"]["collision"]
        == 0
        < scores["baselines"]["blind"]["log_replay"]["collision"]
    )

    features = {"ego_history": np.full((1, 11, 8), 10.0), "agents": np.full((1, 1, 11, 8), 9.0)}
    assert _load_pyfunc(str(file)).predict(features)[0, 0, 0, 0] == pytest.approx(0.94)
    with pytest.raises(MilemarkError, match="holds a planner"):
        milemark.load_policy(file)
    with pytest.raises(MilemarkError, match=r"cannot be made from the arguments.*sight"):
        milemark.save_planner(follower, tmp_path / "other")
    (tmp_path / "following.py").write_text(MODULE + "# edited\n")
    milemark.load_planner(file)
    assert "following has changed since" in capsys.readouterr().err


def test_open_loop_scores_are_those_worked_out_by_hand():
    def sample(speed, steps):
        """It is at 10 m/s now, and goes straight on at `speed`, on a route 1 m to its left."""
        future = torch.zeros(10, 4)
        future[:steps, 0] = speed * TIMES[:steps]
        route = torch.tensor([[2.0 * k - 0.5, 1, 0, 0] for k in range(50)])
        return {
            "ego_history": torch.tensor([[0, 0, 1, 0, 10.0, 0, 4, 2]]),
            "ego_future": future,
            "ego_future_mask": torch.arange(10) < steps,
            "route": route,
            "route_mask": torch.arange(50) < 3,
        }

    def planner(obs, features):
        assert "ego_future" not in features
        modes = torch.stack([torch.tensor([[11.0], [7]]) * TIMES, torch.zeros(2, 10)], dim=2)
        return modes.expand(len(features["route"]), -1, -1, -1)

    samples = [sample(10, 10), sample(7, 10), sample(10, 5)]
    scores = milemark.evaluate_open_loop(samples, planner, horizons=[0.5, 1])
    assert (scores["samples"], scores["modes"], scores["horizons"]["0.5s"]["samples"]) == (3, 2, 3)
    own = scores["horizons"]["1s"]
    assert own["samples"] == 2
    first = {"ade": 0.55 * 2.5, "fde": 2.5, "miss_rate": 0.5}
    best = {"min_ade": 0.55 * 0.5, "min_fde": 0.5, "min_miss_rate": 0}
    assert own["planner"] == pytest.approx(first | best, abs=1e-5)
    assert own["constant_velocity"]["fde"] == pytest.approx(1.5)
    assert own["constant_speed_on_route"] == pytest.approx(own["constant_velocity"], abs=1e-5)
    with pytest.raises(MilemarkError, match="2 s is not within the 1 s"):
        milemark.evaluate_open_loop(samples, planner, horizons=[2])
