"""Going on from a policy, and practising on found failures."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

import milemark
from milemark.base.errors import SettingError
from milemark.base.hashing import file_hash
from milemark.learn.policy_file import TrainingGroups
from milemark.learn.practice import varied, without_logs
from milemark.learn.worlds import Corpus
from milemark.pipeline.training import failed_scenarios, favouring
from support import streets
from support.logs import UNSEEN_LANES, convoy
from support.protos import write_records
from support.roads import along, straight
from support.stages import SMALL_PPO, Pipeline

POLICY = "train/policy.safetensors"


def weights(file):
    return torch.cat([own.flatten() for own in milemark.load_policy(file).parameters()])


def going_on(folder, route_run, *settings):
    """A pipeline that starts from the shared policy, and is scored on that one's training logs."""
    logs = write_records(folder / "new.tfrecord", convoy("new", 7, lanes=UNSEEN_LANES))
    seen = route_run.workspace.root.parent / "logs/a.tfrecord"
    settings = [*SMALL_PPO, "train.start_from=start.safetensors", *settings]
    run = Pipeline(folder / "w", [logs], [seen], settings)
    shutil.copyfile(route_run.outputs / POLICY, folder / "w/start.safetensors")
    return run


def test_a_child_has_its_parents_weights_hash_and_training_scenes(tmp_path, route_run):
    settings = ["train.fine_tuning.budget=0.5", "evaluate.search_agents=0"]
    run = going_on(tmp_path, route_run, *settings).run()
    parent, child = (own.outputs / POLICY for own in (route_run, run))
    assert 0 < (weights(child) - weights(parent)).norm() < 0.1 * weights(parent).norm()
    assert milemark.load_policy(child).parent == file_hash(parent)
    assert 750 <= run.summaries["train"].metrics["ppo_decisions"] < 1500
    assert "cloning.loss" not in run.summaries["train"].curves
    assert run.summaries["evaluate"].metrics["held_out"] is False


def test_the_start_policys_content_decides_whether_training_is_current(tmp_path, route_run):
    run = going_on(tmp_path, route_run)

    def codes():
        run.run_stage("survey")
        return [(run.outputs / f"survey/{name}.code").read_text() for name in ("rollout", "train")]

    first, start = codes(), tmp_path / "w/start.safetensors"
    start.write_bytes(start.read_bytes())
    assert codes() == first
    start.write_bytes(start.read_bytes()[:-1] + b"\x01")
    assert [new == old for new, old in zip(codes(), first, strict=True)] == [True, False]
    start.unlink()
    with pytest.raises(SettingError, match="neither a file nor"):
        codes()


def test_a_policy_of_another_network_is_refused_by_the_setting(tmp_path, route_run):
    with pytest.raises(SettingError, match=r"train\.network\.width is 64, and the policy has 128"):
        going_on(tmp_path, route_run, "train.network.width=64").run("train")


def test_what_is_unknown_of_a_parent_is_unknown_of_its_child():
    own, old = TrainingGroups.of([[1]], [[5]]), TrainingGroups.of([[2]])
    assert own.joined(None) is None
    assert (own.joined(old).keys.tolist(), own.joined(old).roads) == ([1, 2], None)
    assert own.joined(TrainingGroups.of([[2]], [[6]])).roads.tolist() == [5, 6]


def test_in_practice_a_driver_that_brakes_is_neither_charged_for_lagging_nor_run_into():
    right, left = (straight((-200, y), (200, y)) for y in (0, 3.5))
    others = [along(right, 175, 10, steps=91), along(left, 175, 10, steps=91)]
    failure = replace(streets.street(others=others), chosen=(0,), derived_from="log")
    config = milemark.SimConfig(task="route")
    lagging = list(vars(config.route_reward)).index("behind_log")

    def stopped_in(scene):
        sim = milemark.Simulator([scene], config)
        sim.reset()
        charge, hit = 0.0, False
        while sim.active.any():
            result = sim.step(torch.tensor([[-min(float(sim.pose[0, 3]) / 1.8, 0.5), 0.0]]))
            charge, hit = (
                charge + float(result.reward_terms[0, lagging]),
                hit or result.collision[0],
            )
        return charge < 0, bool(hit)

    practice = without_logs(failure, np.array([0]))
    assert stopped_in(failure) == (True, True)
    assert stopped_in(practice) == (False, False)
    assert [mission.agent for mission in practice.missions] == [0, 1]
    edited = without_logs(replace(failure, objects_of_interest=(0, 1)), np.array([0]))
    assert [mission.agent for mission in edited.missions] == [0]


def test_a_variation_moves_only_the_edited_road_user_and_only_a_little():
    left = straight((-200, 3.5), (200, 3.5))
    others = [along(left, 180, 10, steps=91), along(left, 220, 4, steps=91)]
    edit = {"chosen": (0,), "derived_from": "log", "objects_of_interest": (0, 2)}
    failure, random = replace(streets.street(others=others), **edit), np.random.default_rng(0)
    moves = np.array([varied(failure, random).agents.position for _ in range(30)])
    moves -= failure.agents.position
    assert not moves[:, :2].any()
    assert np.ptp(moves[:, 2], axis=1).max() < 1e-3  # it keeps its speed, also at its track's ends
    assert 1.5 < np.abs(moves[:, 2, :, 0]).max() <= 0.5 * 4 + 0.3
    assert 0.2 < np.abs(moves[:, 2, :, 1]).max() <= 0.3


def test_the_scenarios_that_the_parent_fails_are_drawn_more_often(route_run):
    right = straight((-200, 0), (200, 0))
    walls = [[], [along(right, 206, 0, steps=91)], [], []]  # a car that stands 2 m ahead
    scenes = [replace(streets.street(others=others), chosen=(0,)) for others in walls]
    loaders = [lambda scene=scene: (scene, np.array([0])) for scene in scenes]
    corpus = Corpus(loaders, logged=[], maps=[], scenarios=range(4))
    failed = failed_scenarios(corpus, milemark.load_policy(route_run.outputs / POLICY))
    assert favouring(corpus, failed).scenarios == [0, 1, 1, 1, 1, 2, 3]
