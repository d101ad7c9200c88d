import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

from milemark import FeatureDataset, MilemarkError, SimConfig, Simulator
from milemark.drivers.built_in import BUILT_IN, drive
from milemark.drivers.planners import PlannerDriver, simulated_features
from milemark.features.config import FeatureConfig
from milemark.metrics.outcomes import outcomes_of
from milemark.store.scenes import SceneStore
from support.commands import milemark
from support.real_data import ROOT
from support.stages import Pipeline


def test_features_at_the_start_step_are_the_cached_ones_and_later_follow_the_simulation(
    tmp_path, demo_folder
):
    run = Pipeline(tmp_path, [next(demo_folder.glob("synthetic.*"))]).run("cache")
    scenes = [ref.load() for ref in SceneStore(run.outputs / "cache/scenes")]
    sim = Simulator(scenes, SimConfig(start_step=10), agents=[[s.ego] for s in scenes], record=True)
    features = simulated_features(sim, FeatureConfig())
    for row, cached in enumerate(FeatureDataset(tmp_path, "all")):
        assert cached.keys() - features.keys() == {"scene_id", "step"}
        assert all(torch.equal(values[row], cached[name]) for name, values in features.items())
    before = sim.pose[:, 3]
    sim.step(torch.tensor([[-0.5, 0]] * len(sim)))
    speeds = simulated_features(sim, FeatureConfig())["ego_history"][:, -4:, 4]
    torch.testing.assert_close(speeds, before[:, None] - 0.3 * torch.arange(4), atol=0.02, rtol=0)


@pytest.mark.parametrize("columns", [4, 3, 2])
def test_a_planner_that_returns_ego_future_scores_as_the_expert_does(demo_scenes, columns):
    def planner(obs, features):
        return features["ego_future"][..., :columns]

    planner.features = ["ego_future"]
    sim, results = Simulator(demo_scenes[:5], record=True), []
    for driver in (BUILT_IN["expert"], PlannerDriver(planner)):
        drive(sim, driver)
        results.append(outcomes_of(sim))
    assert [o.outcome for o in results[0]] == [o.outcome for o in results[1]]
    assert np.mean([o.ade for o in results[1]]) == pytest.approx(
        np.mean([o.ade for o in results[0]]), abs=0.01 if columns == 4 else 0.05
    )


def test_bad_trajectories_are_refused(demo_scenes):
    sim = Simulator(demo_scenes[:1])
    with pytest.raises(MilemarkError, match="2 to 4"):
        sim.track(torch.zeros(len(sim), 8, 5))
    with pytest.raises(MilemarkError, match="NaN"):
        sim.track(torch.full((len(sim), 8, 2), torch.nan))


def test_the_example_planner_trains_and_is_scored(tmp_path, demo_folder):
    logs = next(demo_folder.glob("synthetic.*"))
    Pipeline(tmp_path, [logs], settings=["cache.anchor_stride=5"]).run("filter")
    shutil.copy(ROOT / "examples/planner.py", tmp_path)
    subprocess.run([sys.executable, "planner.py"], cwd=tmp_path, check=True, capture_output=True)
    words = [
        "--policy",
        "planner:Planner",
        "--agents",
        "ego",
        "--set",
        "sim.start_step=10",
        "--json",
    ]
    scores = json.loads(milemark("evaluate", logs, *words, cwd=tmp_path).stdout)
    assert (scores["driver"], scores["agents"]) == ("planner:Planner", 12)
    assert scores["log_replay"]["progress"] > 0.3
