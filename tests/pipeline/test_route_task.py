"""What the route task adds to the stages: more tracks, maps, and routes without lanes."""

import json

import numpy as np
import pytest

from milemark import MilemarkError, Simulator, load_policy, read
from milemark.tf.export import export_model
from support.logs import KERBS, LANES, car, convoy, scenario, street
from support.protos import write_records
from support.stages import GOAL, Pipeline, count
from support.towns import write_town

RED = 4  # in Waymo's numbering


def scores_of(run):
    return json.loads((run.outputs / "evaluate/scores.json").read_text())


@pytest.fixture
def junction(tmp_path):
    """The left lane has a red light at x = 60."""
    movers = [
        car(),
        car(-30, invalid=range(13)),
        car(52, 4, speed=0),
        car(52, -4, speed=0),  # parked beside the lanes
        car(-20, -5.5, invalid=range(5)),  # late, and on the kerb
    ]
    lanes = [LANES[0], [(-50, 4), (60, 4)], [(60, 4), (150, 4)]]
    message = scenario("j", movers, edges=KERBS, lanes=lanes)
    for _ in range(31):
        message.frames.add().lights.add(lane=104, state=RED, stop_point={"x": 60, "y": 4})
    return write_records(tmp_path / "j.tfrecord", message)


def test_late_and_waiting_vehicles_are_learned_from_but_not_scored(tmp_path, junction):
    run = Pipeline(tmp_path / "w", [junction], settings=["rollout.noise=0"]).run()
    assert run.counts["filter"]["track"] == count(5, 3, {"goal_too_near": 1, "log_offroad": 1})
    details = {row.id: row.detail for row in run.rows("filter", "track")}
    assert "first appears at step 13" in details["j/2"]
    assert "waits at a light" in details["j/3"]
    # A decision lasts 3 ticks. The late car's log has 17, and the others' 30.
    steps = {row.id: row.children for row in run.rows("rollout", "episode")}
    assert steps == {f"j/{a}#{r}": n for a, n in {1: 10, 2: 6, 3: 10}.items() for r in (0, 1)}
    assert run.counts["rollout"]["step"] == run.counts["train"]["step"] == count(52, 52)
    assert run.counts["evaluate"]["track"] == count(1, 1)


@pytest.mark.parametrize(
    ("setting", "kept"),
    [
        ("filter.also_learn_from=[late]", ["j/1", "j/2"]),
        ("filter.also_learn_from=[waiting]", ["j/1", "j/3"]),
        (GOAL, ["j/1"]),
    ],
)
def test_each_kind_of_extra_track_is_a_choice(tmp_path, junction, setting, kept):
    run = Pipeline(tmp_path / "w", [junction], settings=[setting]).run("filter")
    assert [row.id for row in run.rows("filter", "track") if not row.reason] == kept


def test_bare_maps_alone_train_a_driver_and_every_map_and_lane_is_counted(map_run):
    rollout = map_run.counts["rollout"]
    assert rollout["map"] == count(4, 2, {"held_out": 1, "no_drivable_lane": 1})
    assert rollout["lane"] == count(8, 6, {"lane_touches_edge": 2})
    assert rollout["track"] == count(0, 0)
    assert map_run.counts["train"]["step"]["kept"] == rollout["step"]["kept"] > 0
    assert map_run.summaries["train"].metrics["ppo_decisions"] >= 500
    scores = scores_of(map_run)
    assert (scores["self_play"], scores["agents"], scores["held_out"]) == (None, 0, True)
    assert scores["endurance"]["worlds"] == 2
    assert scores["endurance"]["lanes_left_out"] == pytest.approx(1 / 4, abs=0.01)
    assert scores["baselines"]["idm"]["endurance"]["km"] > 1


def test_maps_beside_logs_are_learned_on_and_the_logs_are_scored(tmp_path):
    write_town(tmp_path / "logs/A.xodr")
    write_records(tmp_path / "logs/a.tfrecord", convoy("a"))
    settings = ["rollout.max_episodes=10", "train.ppo.steps=300", "train.ppo.generated_worlds=2"]
    settings += ["train.ppo.scenes=1", "train.ppo.replay_worlds=2"]
    run = Pipeline(tmp_path / "w", [tmp_path / "logs"], settings=settings).run()
    assert "A" in [row.id for row in run.rows("rollout", "map") if not row.reason]
    assert any(row.id.startswith("A~traffic") for row in run.rows("train", "episode"))
    assert run.counts["evaluate"]["track"] == count(2, 2)


@pytest.mark.parametrize(
    ("settings", "length", "complaint"),
    [
        ([GOAL], 200, "--set sim.task=route"),
        ([GOAL, "filter.also_learn_from=[maps]"], 200, "--set sim.task=route"),
        (["filter.also_learn_from=[late]"], 200, "maps in filter.also_learn_from"),
        ([], 8, "no map to drive on"),
        (["evaluate.endurance_worlds=0"], 200, "evaluate.endurance_worlds"),
        (["train.ppo.steps=9", "train.ppo.generated_worlds=0"], 200, "train.ppo.generated_worlds"),
    ],
)
def test_bare_maps_that_cannot_be_used_say_why(tmp_path, settings, length, complaint):
    town = write_town(tmp_path / "A.xodr", length)
    run = Pipeline(tmp_path / "w", [town], settings=[*settings, "rollout.max_episodes=1"])
    with pytest.raises(MilemarkError, match=complaint):
        run.run()


def test_scenes_without_lanes_are_driven_along_their_logs_and_counted_as_such(tmp_path):
    logs = write_records(tmp_path / "a.tfrecord", street("a"))
    settings = ["train.ppo.steps=100", "train.ppo.scenes=2", "train.ppo.replay_worlds=2"]
    run = Pipeline(tmp_path / "w", [logs], settings=settings).run()
    assert run.counts["rollout"]["map"] == count(1, 0, {"no_drivable_lane": 1})
    assert "2 of 2 demonstrations lie on no lane" in run.summaries["rollout"].notes[0]
    scores = scores_of(run)
    assert scores["routes"] == {"on_lanes": 0, "partly_on_lanes": 0, "off_lanes": 2}
    assert scores["endurance"] is None
    assert scores["baselines"]["expert"]["self_play"]["success"] == 1


def test_the_saved_model_acts_as_the_policy_does(route_run, tmp_path, capsys):
    tf = pytest.importorskip("tensorflow")
    file = route_run.outputs / "train/policy.safetensors"
    policy = load_policy(file)
    export_model(file, tmp_path / "model")
    assert "without the shield" in capsys.readouterr().err
    assert policy.config.kind == "table"
    serve = tf.saved_model.load(tmp_path / "model").signatures["serving_default"]
    # Among them are a car that is off its lane's heading, and one that stands.
    movers = [car(), car(9, 0.5, heading=0.1, speed=3), car(15, speed=0)]
    logs = write_records(tmp_path / "a.tfrecord", scenario("s", movers, lanes=LANES))
    sim = Simulator(list(read(logs)), policy.sim, agents=[[0, 1, 2]])
    obs = sim.reset()
    for _ in range(8):
        served = serve(**{name: tf.constant(getattr(obs, name).numpy()) for name in policy.fields})
        np.testing.assert_allclose(served["action"], policy(obs), atol=1e-4)
        obs = sim.step(policy(obs)).obs
