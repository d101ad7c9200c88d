"""Delayed actions, noisy perception and occlusion."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from milemark import SimConfig, Simulator
from milemark.sim.observation import ON_ROUTE
from milemark.sim.table_reading import UNSEEN, Table
from support.driving import assert_same, coast, column, drive_out
from support.logs import car
from support.roads import along, lane, road_scene, straight

ROUTE = SimConfig(task="route", manoeuvres=True)
EAST = straight((0, 0), (400, 0))


def street(*others, steps=61):
    return road_scene([along(EAST, 10, steps=steps), *others], [lane(1, EAST)])


@pytest.mark.parametrize("task", ["goal", "route"])
@pytest.mark.parametrize(("delay", "repeat"), [(1, 1), (3, 3), (4, 3), (20, 2)])
def test_a_delayed_action_takes_effect_exactly_so_many_ticks_later(task, delay, repeat):
    actions = np.random.default_rng(0).uniform(-1, 1, (36 // repeat, 1, 2)) * (1, 0.1)

    def track(config, given):
        sim = Simulator([street()], replace(config, task=task), agents=[[0]], record=True)
        for action in np.zeros_like(given[:2]) + 0.5:  # nothing of this outlasts the reset
            sim.step(action)
        sim.reset()
        for action in given:
            sim.step(action)
        return sim.played(0).agents.position[0, :37]

    by_tick = np.vstack([np.zeros((delay, 1, 2)), actions.repeat(repeat, axis=0)])[:36]
    delayed = track(SimConfig(action_delay=delay, action_repeat=repeat), actions)
    np.testing.assert_array_equal(delayed, track(SimConfig(action_repeat=1), by_tick))


def test_noise_has_its_deviation_repeats_with_the_seed_and_moves_nobody():
    scene = street(along(EAST, 30, aside=4, steps=301), steps=301)

    def errors(seeds):
        config = replace(ROUTE, perception_noise=0.4, action_repeat=1)
        sim = Simulator([scene] * len(seeds), config, agents=[[0]] * len(seeds), record=True)
        sim.seeds[:] = torch.tensor(seeds)
        sim.reset()
        seen = [result.obs for result in drive_out(sim, coast)[:-1]]
        played = sim.played(0).agents.position
        np.testing.assert_allclose(played, scene.agents.position, atol=0.01)
        values = [[column(sim, o, "partners", n)[:, 0] for o in seen] for n in ("x", "y", "vx")]
        return np.transpose(values) - (20, 4, 10)

    first, same, other = errors([1, 1, 2])
    np.testing.assert_array_equal(first, same)
    assert first.std(axis=0) == pytest.approx([0.4] * 3, rel=0.15)
    assert first.mean(axis=0) == pytest.approx([0] * 3, abs=0.08)
    for pair in ((first[:, 0], first[:, 1]), (first[1:], first[:-1]), (first, other)):
        assert abs(np.corrcoef(*(values.ravel() for values in pair))[0, 1]) < 0.2


BUS = car(22, 0, steps=61, size=(10, 2.6, 3))  # it leads at the ego's speed
BEHIND_THE_BUS = car(32, 0, speed=0, steps=61, size=(0.6, 0.6, 1.7), kind=2)


def test_one_who_is_hidden_is_perceived_by_no_group_and_not_by_idm():
    def perceived(occlusion, *others):
        sim = Simulator([street(BUS, *others)], replace(ROUTE, occlusion=occlusion), agents=[[0]])
        return sim.observe(), sim.idm_actions()

    (hidden, hidden_idm), (absent, absent_idm) = perceived(True, BEHIND_THE_BUS), perceived(True)
    assert_same(hidden, absent)
    assert torch.equal(hidden_idm, absent_idm)
    seen, _ = perceived(False, BEHIND_THE_BUS)
    assert (seen.partner_mask.sum(), hidden.partner_mask.sum()) == (2, 1)
    for obs, is_seen in ((seen, True), (hidden, False)):
        assert (
            Table(obs.manoeuvres, obs.ego, ROUTE).metres("standing")[0, ON_ROUTE] < UNSEEN
        ) == is_seen


def test_one_who_is_about_to_step_out_from_behind_a_van_is_hidden_from_hazards_and_idm():
    van = car(26, -2.6, speed=0, steps=61, size=(8, 2.4, 3))
    walker = car(31, -2.8, np.pi / 2, 1.5, steps=61, size=(0.6, 0.6, 1.7), kind=2)
    scenes, agents = [street(van, walker), street(van)], [[0]] * 2
    for occlusion in (False, True):
        sim = Simulator(scenes, replace(ROUTE, occlusion=occlusion), agents=agents)
        obs = sim.observe()
        for values in (obs.hazards, obs.route_risks, obs.manoeuvres, sim.idm_actions()):
            assert torch.equal(*values) == occlusion


def test_one_who_is_partly_in_sight_or_behind_something_small_is_seen():
    peeking = car(32, 3.8, speed=0, steps=61)
    cone = car(20, 0, speed=0, steps=61, size=(1, 1, 1), kind=2)
    scenes = [street(BUS, peeking), street(cone, BEHIND_THE_BUS)]
    obs = Simulator(scenes, replace(ROUTE, occlusion=True), agents=[[0]] * 2).observe()
    assert obs.partner_mask.sum(dim=1).tolist() == [2, 2]


def test_one_who_is_hidden_can_still_be_hit():
    # The bus drives through the pedestrian, who is hidden until just before the ego gets there.
    steps = []
    for config in (ROUTE, replace(ROUTE, occlusion=True, perception_noise=2.0)):
        sim = Simulator([street(BUS, BEHIND_THE_BUS)], config, agents=[[0]])
        drive_out(sim, coast)
        assert sim.events().hit_agent.tolist() == [2]
        steps.append(sim.events().collision_step[0])
    assert steps == [20, 20]
