"""The check of a device against the CPU must see a real difference, and pass over a tie."""

import copy

import pytest
import torch

from milemark import SimConfig, Simulator
from milemark.sim import parity
from support.logs import car, scene


def failures(config, expected, found):
    counts = parity.Parity()
    parity.add_step(counts, config, expected, found)
    return [failure.split()[0] for failure in counts.failures]


def first_step(log, config):
    sim = Simulator([log], config)
    return sim.step(torch.zeros(len(sim), 2))


def test_the_known_answer_scene_has_every_kind_of_event():
    sim = Simulator([parity.crossing()], agents=[[0, 1, 2, 3]])
    for _ in range(4):
        sim.step(sim.expert_actions())
    events = sim.events()
    for steps in ("goal_step", "collision_step", "offroad_step", "red_light_step"):
        assert getattr(events, steps).max() > 0


@pytest.mark.parametrize("error", [0.01, float("nan")])
@pytest.mark.parametrize("name", ["ego", "partners", "road", "lights", "rays", "route", "hazards"])
def test_one_wrong_column_fails(name, error):
    config = SimConfig(task="route")
    expected = first_step(parity.crossing(), config)
    found = copy.deepcopy(expected)
    assert failures(config, expected, found) == []
    getattr(found.obs, name)[..., 1] += error
    assert failures(config, expected, found) == [name]


def test_a_rare_event_that_is_never_reported_fails_among_many_rows_that_agree():
    counts = parity.Parity()
    happened = torch.arange(10_000) < 3
    counts.add("red_light", happened, differs=happened)
    assert counts.failures == ["red_light differs in 3 of 3 rows"]


@pytest.mark.parametrize(("partners", "distance", "fails"), [(1, 5, 0), (2, 5, 0), (1, 6, 1)])
def test_another_choice_among_the_nearest_passes_only_at_a_tie(partners, distance, fails):
    config = SimConfig(max_partners=partners, rays=0, conflicts=False)
    left, right = car(3, 5, speed=0), car(3, -5, speed=0)
    expected = first_step(scene([car(), left, right]), config)
    found = copy.deepcopy(expected)
    found.obs.partners[..., 1] *= -distance / 5
    assert failures(config, expected, found) == ["partners"] * fails
