"""The worlds of each round: a part of them is new, whoever packs them."""

from contextlib import closing
from functools import partial

import numpy as np
import torch

from milemark import SimConfig
from milemark.learn.config import NetworkConfig, PpoConfig, TrainConfig
from milemark.learn.env import training_simulator
from milemark.learn.policy import Policy
from milemark.learn.worlds import Corpus, WorldSupply
from milemark.sim.memory import packing
from milemark.sim.memory.bank import MapBank
from milemark.sim.spec import default_agents

SIM = SimConfig(task="route")
CONFIG = TrainConfig(
    ppo=PpoConfig(scenes=4, replay_worlds=8, generated_worlds=4, cohorts=4, stretch=0)
)


def supply_of(scenes, processes):
    loaders = [partial(tuple, (scene, default_agents(scene, 0))) for scene in scenes]
    numbers = range(len(scenes))
    return closing(WorldSupply(Corpus(loaders, numbers, numbers), CONFIG, SIM, 0, processes))


def names(worlds):
    return [(world.spec.scene.id, *world.spec.agents) for world in worlds]


def first_observation(worlds):
    policy = Policy(SIM, NetworkConfig(kind="mlp", inputs=("ego", "route", "rays")))
    bank = MapBank(torch.device("cpu"))
    return training_simulator(worlds, policy, False, bank, "cpu", 1).reset()


def test_a_round_replaces_the_oldest_cohort_and_a_resumed_run_plays_the_same(demo_scenes):
    with supply_of(demo_scenes, 0) as supply, supply_of(demo_scenes, 0) as resumed:
        first, second = supply.worlds_of(0), supply.worlds_of(1)
        assert len(first) == 16
        assert list(map(id, second[:12])) == list(map(id, first[4:]))
        assert names(second[12:]) != names(first[:4])
        assert names(resumed.worlds_of(1)) == names(second)


def test_a_process_packs_the_worlds_that_a_thread_does_and_leaves_none_of_that_to_do(
    demo_scenes, monkeypatch
):
    with supply_of(demo_scenes[:3], 0) as thread, supply_of(demo_scenes[:3], 1) as process:
        expected = first_observation(thread.worlds_of(2))
        monkeypatch.delattr(packing.Packer, "pack")
        found = first_observation(process.worlds_of(2))
    assert expected.rays.any()
    for ours, theirs in zip(expected, found, strict=True):
        np.testing.assert_array_equal(theirs, ours)
