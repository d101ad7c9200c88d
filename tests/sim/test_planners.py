import runpy
from dataclasses import asdict, replace

import numpy as np
import pytest
import torch

from milemark import FeatureDataset, MilemarkError, SimConfig, Simulator, evaluate
from milemark.drivers.built_in import BUILT_IN, drive
from milemark.drivers.features import SimulatedFeatures
from milemark.drivers.planners import PlannerDriver
from milemark.features import builders
from milemark.features.building import Builders, Frame
from milemark.features.config import BUILT_IN as BUILDERS
from milemark.features.config import TARGETS, FeatureConfig
from milemark.features.past import past_of
from milemark.metrics.outcomes import outcomes_of
from milemark.scene import Signals, SignalState
from milemark.store.scenes import SceneStore
from support.logs import KERBS, car, scene
from support.real_data import ROOT
from support.roads import FORK, LEFT, ON, road_scene, through_fork
from support.stages import Pipeline


def simulated_features(sim, config):
    return SimulatedFeatures(sim, config)()


def test_features_at_the_start_step_are_the_cached_ones_and_later_follow_the_simulation(
    tmp_path, demo_folder
):
    names = tuple(name for name in BUILDERS if name not in TARGETS)
    inputs = FeatureConfig(
        features=names, max_segments=1024, segment_length=40, segment_tolerance=0.2
    )
    chosen = [f"cache.features=[{', '.join(inputs.features)}, ego_future]"]
    run = Pipeline(tmp_path, [next(demo_folder.glob("synthetic.*"))], settings=chosen).run("cache")
    scenes = [ref.load() for ref in SceneStore(run.outputs / "cache/scenes")]
    sim = Simulator(
        scenes,
        SimConfig(task="route", start_step=10),
        agents=[[s.ego] for s in scenes],
        record=True,
    )
    features = simulated_features(sim, inputs)
    for row, cached in enumerate(FeatureDataset(tmp_path, "all")):
        assert cached.keys() - features.keys() == {
            "scene_id",
            "step",
            "ego_future",
            "ego_future_mask",
        }
        assert all(torch.equal(values[row], cached[name]) for name, values in features.items())
    before = sim.pose[:, 3]
    sim.step(torch.tensor([[-0.5, 0]] * len(sim)))
    speeds = simulated_features(sim, inputs)["ego_history"][:, -4:, 4]
    torch.testing.assert_close(speeds, before[:, None] - 0.3 * torch.arange(4), atol=0.02, rtol=0)


@pytest.mark.parametrize("columns", [4, 3, 2])
def test_a_planner_that_returns_the_logged_future_scores_as_the_expert_does(demo_scenes, columns):
    def planner(obs):
        """Stands where each agent is driven to, and reads its log from there."""
        futures = []
        for world, agent in zip(sim.world, sim.agent, strict=True):
            frame = Frame(sim.played(world), agent, int(sim.steps[world]), FeatureConfig())
            futures.append(Builders(("ego_future",))(frame)["ego_future"][:, :columns])
        return np.array(futures)

    sim, results = Simulator(demo_scenes[:5], record=True), []
    for driver in (BUILT_IN["expert"], PlannerDriver(planner)):
        drive(sim, driver)
        results.append(outcomes_of(sim))
    assert [o.outcome for o in results[0]] == [o.outcome for o in results[1]]
    assert np.mean([o.ade for o in results[1]]) == pytest.approx(
        np.mean([o.ade for o in results[0]]), abs=0.01 if columns == 4 else 0.05
    )


def test_a_planner_that_asks_for_the_target_is_refused():
    def planner(obs, features):
        return features["ego_future"]

    planner.features = ["ego_history", "ego_future"]
    with pytest.raises(MilemarkError, match=r"ego_future .* training target"):
        PlannerDriver(planner)


@pytest.fixture
def with_builder(monkeypatch):
    """Runs a builder of the user's own in closed loop, at step 10 of a scene."""

    def run(log, agent, builder):
        monkeypatch.setattr(builders, "theirs", builder, raising=False)
        sim = Simulator([log], SimConfig(start_step=10), agents=[[agent]], record=True)
        return simulated_features(sim, FeatureConfig(features=(f"{builders.__name__}:theirs",)))

    return run


@pytest.mark.parametrize("edges", [KERBS, ()], ids=["with a map", "without"])
def test_a_builder_cannot_tell_apart_scenes_that_differ_only_after_now(with_builder, edges):
    def lights(count, steps):
        state = np.full((count, steps), SignalState.GO, np.uint8)
        stop_points = np.tile(np.float32([50, 0, 0]), (count, 1))
        return Signals(np.arange(count), stop_points, state, np.ones((count, steps), bool))

    def seen(log, signals):
        def spy(frame):
            frames.append(frame)
            return np.zeros(1)

        frames = []
        points = (signals.stop_point - log.origin).astype(np.float32)
        log = replace(log, signals=replace(signals, stop_point=points), ego=1)
        with_builder(log, 1, spy)
        return asdict(frames[0])

    absent = car(y=4, invalid=range(31))
    plain = scene([absent, car(), car(9, 4)], edges=edges)

    newcomer = car(y=-4, steps=61, invalid=range(11))
    swerving = car(steps=61)
    swerving.position[11:, 1] += 2
    leaving = car(9, 4, steps=61, invalid=range(11, 61))
    eventful = scene([newcomer, swerving, leaving], edges=edges)
    eventful = replace(eventful, tags=("changing_lane",), off_map=(2,))
    changing = lights(2, 61)
    changing.state[0, 11:] = SignalState.STOP
    changing.valid[1, :11] = changing.state[1, :11] = 0

    frame = seen(plain, lights(1, 31))
    np.testing.assert_equal(seen(eventful, changing), frame)
    assert frame["scene"]["agents"]["id"][frame["agent"]] == "2"
    assert frame["scene"]["agents"]["valid"].shape == (2, 11)


def test_the_built_in_features_are_those_of_the_played_past(demo_scenes):
    sim = Simulator(demo_scenes[:3], SimConfig(start_step=4, traffic="idm"), record=True)
    for _ in range(2):
        sim.step(torch.tensor([[-0.8, 0.1]] * len(sim)))
    config = FeatureConfig(features=("ego_history", "agents", "vector_map", "signals", "lanes"))
    features = simulated_features(sim, config)
    for row in np.flatnonzero(sim.active.numpy()):
        past = past_of(sim.played(sim.world[row]), 10)
        frame = Frame(past.scene, past.index_of(sim.agent[row]), 10, config)
        for name, expected in Builders(config.features)(frame).items():
            np.testing.assert_allclose(features[name][row], expected, atol=1e-3, err_msg=name)


def test_a_builder_that_asks_for_goals_in_closed_loop_is_told_why_it_gets_none(with_builder):
    with pytest.raises(MilemarkError, match="goals lie in the future"):
        with_builder(scene([car()]), 0, lambda frame: frame.scene.agents.goal()[frame.agent])


def test_bad_trajectories_are_refused(demo_scenes):
    sim = Simulator(demo_scenes[:1])
    with pytest.raises(MilemarkError, match="2 to 4"):
        sim.track(torch.zeros(len(sim), 8, 5))
    with pytest.raises(MilemarkError, match="NaN"):
        sim.track(torch.full((len(sim), 8, 2), torch.nan))


def test_the_example_planner_takes_a_turn_and_stops_for_a_red_light_and_a_braking_car():
    planner = runpy.run_path(str(ROOT / "examples/planner.py"))["Planner"]
    stopping = through_fork(ON, 40, np.linspace(10, 0, 61))
    scenes = [
        replace(road_scene([through_fork(LEFT, 10, speed=7)], FORK), id="turn"),
        replace(road_scene([stopping], FORK, {ON: SignalState.STOP}), id="light"),
        replace(road_scene([through_fork(ON, 100), through_fork(ON, 80)], FORK), id="convoy"),
    ]
    scores = evaluate(scenes, planner)
    assert (scores["agents"], scores["log_replay"]["success"]) == (4, 1)
    assert scores["tags"]["left"]["success"] == 1
    assert scores["braking"] == {"pairs": 1, "hits": 0, "hits_at_6": 0}
    assert scores["baselines"]["blind"]["log_replay"]["red_light"] == 1
