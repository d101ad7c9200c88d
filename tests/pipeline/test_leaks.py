"""No score hides what its driver has seen, and no setting or input is silently without effect."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from milemark import MilemarkError, SimConfig, Simulator, evaluate, load_policy
from milemark.cli.evaluating import Wanted, describe, score_logs
from milemark.drivers.recording import record_expert
from milemark.learn.policy_file import TrainingGroups
from milemark.ledger.accounting import BalanceError
from milemark.metrics.endurance_rules import map_of
from milemark.metrics.record import Record
from milemark.pipeline import demonstrations
from milemark.pipeline.config import EvaluateConfig
from milemark.pipeline.held_out import remembered_keys, was_trained_on
from milemark.readers import waymo_scenario
from milemark.store.episodes import Episodes
from milemark.tf.episodes import export_episodes
from support.frozen import frozen_files
from support.logs import KERBS, car, scenario, scene, street
from support.protos import SequenceExample, payloads, write_records
from support.roads import lane, road_scene
from support.stages import Pipeline, mismatched_outs

POLICY = "outputs/train/policy.safetensors"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    logs = write_records(folder / "a.tfrecord", street("a", steps=61), street("b"))
    validation = write_records(folder / "v.tfrecord", street("v"))
    settings = ["train.network.inputs=[ego, lights, road, rays]", "sim.max_segments=0"]
    settings += ["train.network.kind=mlp"]
    return Pipeline(folder / "w", [logs], [validation], settings).run()


@pytest.fixture
def score(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def score(policy, scenes, *overrides):
        logs = write_records(tmp_path / "elsewhere.tfrecord", *scenes)
        return score_logs([logs], str(policy), None, list(overrides), None, Wanted())

    return score


def test_the_outs_of_dvc_yaml_are_just_what_the_stages_write(trained):
    assert mismatched_outs(trained.workspace) == set()


def later_cut(message, name, first):
    message.id = name.encode()
    del message.times[-first:]
    for track in message.tracks:
        del track.states[:first]
    return message


@pytest.mark.parametrize(
    ("scenes", "held_out", "label"),
    [
        ([street("v"), street("w")], True, "(held out)"),
        ([street("v"), street("b")], False, "(not held out: trained on 1 of the scenes)"),
        ([later_cut(street("a", steps=71), "other", 39)], False, "(not held out"),
    ],
    ids=["new scenes", "one training scene", "another cut of the recording"],
)
def test_a_policy_file_knows_its_training_scenes_in_any_folder(
    trained, score, scenes, held_out, label
):
    scores = score(trained.workspace.root / POLICY, scenes)
    assert scores["held_out"] is held_out
    assert any(line.startswith("Scores of") and label in line for line in describe(scores))
    assert json.loads((trained.outputs / "evaluate/scores.json").read_text())["held_out"] is True


def test_held_out_is_null_for_a_policy_that_does_not_record_its_training(score, tmp_path):
    scores = score(frozen_files("driving", tmp_path) / POLICY, [street("a")])
    assert scores["held_out"] is None
    assert "(not known to be held out)" in "\n".join(describe(scores))


def test_a_policy_file_of_version_2_tells_what_it_saw_and_claims_no_more(trained):
    policy = load_policy(trained.workspace.root / POLICY)
    policy.training_groups = TrainingGroups(policy.training_groups.keys)
    for name, held_out in (("a", False), ("w", None)):
        log = waymo_scenario.decode(street(name).SerializeToString())
        assert evaluate([log], policy)["held_out"] is held_out


def test_endurance_leaves_out_the_roads_of_training_for_all_drivers_and_says_so(tmp_path, score):
    def log(name, speed, length):
        lanes = [[(-50, y), (length, y)] for y in (0, 4)]
        return scenario(name, [car(speed=speed)], edges=KERBS, lanes=lanes)

    logs = write_records(tmp_path / "t.tfrecord", log("t", 9, 150))
    held = write_records(tmp_path / "v.tfrecord", log("seen", 10, 150), log("new", 11, 140))
    run = Pipeline(tmp_path / "w", [logs], [held], ["evaluate.endurance_worlds=2"]).run()
    scores = json.loads((run.outputs / "evaluate/scores.json").read_text())
    assert (scores["held_out"], scores["agents"]) == (True, 2)
    roads = {"maps": 2, "left_out": 1, "share_left_out": 0.5, "held_out": True}
    assert scores["endurance_roads"] == roads
    assert run.summaries["evaluate"].metrics["endurance_roads.share_left_out"] == 0.5
    assert "leaves out 1 of 2 maps (50%)" in (run.outputs / "evaluate/report.html").read_text()
    trials = Record.read(run.outputs / "evaluate/agents.parquet").trials
    for driver in ("policy", "idm"):
        assert [map_of(world) for world in trials[driver].endurance] == ["new"] * 2

    policy = run.workspace.root / POLICY
    scores = score(policy, [log("seen", 10, 150)])
    assert scores["endurance"] is scores["baselines"]["idm"]["endurance"] is None
    assert "leaves out 1 of 1 maps (100%)" in "\n".join(describe(scores))

    lanes = [lane(n, [(-49, y), (151, y)]) for n, y in enumerate((0, 4))]
    scores = evaluate([road_scene([], lanes)], policy, settings=EvaluateConfig(endurance_worlds=1))
    assert scores["held_out"] is scores["endurance_roads"]["held_out"] is False
    assert scores["endurance"]["worlds"] == 1


def test_one_key_a_piece_finds_every_cut_that_overlaps_by_two_seconds_and_a_named_recording():
    def cut(first, recording=""):
        movers = [car(y=4 * lane, speed=7.3 + lane, steps=300) for lane in range(4)]
        whole = scene(movers, f"cut{first}")
        steps = slice(first, first + 91)
        position = whole.agents.position[:, steps].copy()
        valid = whole.agents.valid[:, steps].copy()
        agents = replace(whole.agents, position=position, valid=valid)
        return replace(whole, agents=agents, recording=recording)

    groups = TrainingGroups.of([remembered_keys(cut(100), 1)])
    assert groups.keys.nbytes <= 72
    assert all(was_trained_on(cut(first), groups) for first in (29, 50, 101, 150, 171))
    assert not any(was_trained_on(cut(first), groups) for first in (0, 191))
    named = TrainingGroups.of([remembered_keys(cut(100, "log"), 1)])
    assert was_trained_on(cut(200, "log"), named)
    assert not was_trained_on(cut(200, "another log"), named)


def test_the_keys_that_policy_files_hold_never_change():
    """With other keys, every stored policy would call its training scenes held out."""
    log = replace(scene([car(steps=20)]), recording="log")
    assert remembered_keys(log, 1).tolist()[:3] == [
        7225431122552677041,
        2320618935298267131,
        -8414212885849694218,
    ]


def test_evaluate_obeys_a_choice_of_scenes(score):
    scenes = [street(name) for name in "abc"]
    scores = score("pursuit", scenes, "filter.scenes.ids=[b, typo]")
    assert scores["scenes"] == 1
    assert scores["ledger"]["filter"]["scene"]["dropped"] == {"id_not_chosen": 2}
    assert "No scene matches typo" in "\n".join(describe(scores))


@pytest.mark.parametrize(
    "setting",
    [
        "seed=1",
        "train.ppo.steps=5",
        "filter.min_steps=9",
        "cache.anchor_step=3",
        "cache.max_agents=3",
        "sim.traffic=idm",
        "sim.rays=3",
    ],
)
def test_evaluate_refuses_a_setting_that_it_does_not_use(score, setting):
    with pytest.raises(MilemarkError, match=f"does not use {setting.partition('=')[0]}: "):
        score("expert", [street("a")], setting)


def test_inputs_with_nothing_to_learn_from_are_named_and_cannot_steer_the_policy(trained):
    lights, road = trained.summaries["train"].notes
    assert "lists lights, but it is zero in every training episode" in lights
    assert "lists road, but sim.max_segments switches it off" in road
    policy = load_policy(trained.workspace.root / POLICY)
    obs = Simulator([scene([car()])], policy.sim).reset()
    lit = obs._replace(lights=torch.ones_like(obs.lights), light_mask=~obs.light_mask)
    assert torch.equal(policy(lit), policy(obs))
    assert not torch.equal(policy(obs._replace(rays=obs.rays + 0.1)), policy(obs))


@pytest.mark.parametrize(
    ("ids", "complaint"),
    [
        ("[v]", "no track to train on"),
        ("[v, parked]", "no track to train on"),
        ("[a]", "nothing to score"),
    ],
)
def test_a_choice_of_scenes_that_empties_a_side_is_named(tmp_path, ids, complaint):
    logs = write_records(tmp_path / "a.tfrecord", street("a"), scenario("parked", [car(speed=0)]))
    too_short = car(y=9, speed=30, invalid=range(2, 31))
    validation = write_records(tmp_path / "v.tfrecord", scenario("v", [car(), too_short]))
    run = Pipeline(tmp_path / "w", [logs], [validation], [f"filter.scenes.ids={ids}"])
    with pytest.raises(MilemarkError, match=rf"(?s){complaint}.*Change filter.scenes.ids") as error:
        run.run("filter")
    assert "Relax" not in str(error.value)


def test_rollout_does_not_balance_if_the_recording_stops_early(tmp_path, monkeypatch):
    def one_step(sim, ids, noise, seed):
        sim.step(sim.expert_actions())
        columns = {"action": np.zeros((len(ids), 2), np.float32)}
        return Episodes(ids, np.ones(len(ids), np.int64), columns), {}

    monkeypatch.setattr(demonstrations, "record_expert", one_step)
    run = Pipeline(tmp_path / "w", [write_records(tmp_path / "a.tfrecord", street("a"))])
    with pytest.raises(BalanceError, match="40 steps came in, but it kept 4"):
        run.run("rollout")


def test_the_executed_actions_replay_an_episodes_rewards_and_the_labels_do_not():
    sim = Simulator([scene([car()])], SimConfig())
    columns = record_expert(sim, ["e"], noise=0.5, seed=0).episodes.columns

    def rewards(actions):
        sim.reset()
        return [sim.step(action[None]).reward.item() for action in actions]

    assert np.abs(columns["executed_action"]).max() <= 1
    assert rewards(columns["executed_action"]) == columns["reward"].tolist()
    assert rewards(columns["action"]) != columns["reward"].tolist()


def test_exported_episodes_hold_the_executed_action(trained, tmp_path):
    export_episodes(trained.workspace.root, "train", tmp_path / "out")
    (file,) = (tmp_path / "out").iterdir()
    example = SequenceExample.FromString(next(payloads(file.read_bytes())))
    lists = {entry.key: entry.value for entry in example.lists.entries}
    assert len(lists[b"executed_action"].steps) == len(lists[b"action"].steps)
    assert lists[b"executed_action"] != lists[b"action"]
