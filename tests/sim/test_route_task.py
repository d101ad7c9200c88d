"""The route task's episodes, and the learned traffic that drives by it."""

import numpy as np
import pytest
import torch
from benchmarks.device_checks import Cruiser

from milemark import MilemarkError, SimConfig, Simulator
from milemark.sim.observation import observation_groups
from support.driving import assert_same, coast, column, drive_out, hold
from support.logs import car
from support.roads import FORK, LEFT, ON, along, lane, road_scene, straight, through_fork

ROUTE = SimConfig(task="route")


def test_an_agent_is_driven_until_its_log_ends_even_if_it_gets_there_early():
    log = road_scene([through_fork(ON, speed=5, invalid=range(41, 61))], FORK)
    sim = Simulator([log], ROUTE)
    last = drive_out(sim, lambda _: [[0.5, 0]])[-1]
    events = sim.events()
    assert (last.terminated.item(), last.truncated.item()) == (False, True)
    assert events.last_step.tolist() == [40]
    assert (events.route_distance[0], events.logged_distance[0]) == pytest.approx(
        (36, 20), abs=0.01
    )


def test_leaving_the_route_by_4_5_m_terminates():
    log = road_scene([through_fork(LEFT, before=0.2)], FORK)
    sim = Simulator([log], ROUTE)
    last = drive_out(sim, coast)[-1]
    # Straight on from a bend of 20 m, it is 24.5 m from the centre after 14.15 m.
    assert sim.events().off_route_step.tolist() == [15]
    assert last.terminated.item()


@pytest.mark.parametrize("task", ["goal", "route"])
def test_the_reward_is_the_sum_of_its_terms_and_each_has_its_own_weight(task, demo_scenes):
    config = SimConfig(task=task)
    terms = list(config.reward_weights)
    doubled = {f"{task}_reward": {"contact": 2 * config.reward_weights["contact"]}}
    sim, other = (Simulator(demo_scenes, own) for own in (config, SimConfig(task=task, **doubled)))
    factors = torch.tensor([2 if term == "contact" else 1 for term in terms])
    contacts = 0
    while sim.active.any():
        result = sim.step(coast(sim))
        torch.testing.assert_close(result.reward, result.reward_terms.sum(dim=1))
        assert torch.equal(other.step(coast(other)).reward_terms, result.reward_terms * factors)
        touched = result.collision | result.offroad
        assert torch.equal(result.reward_terms[:, terms.index("contact")] < 0, touched)
        contacts += int(touched.sum())
    assert contacts > 5


def test_under_random_driving_every_value_is_within_bounds_and_zero_where_masked(demo_scenes):
    config = SimConfig(task="route", on_contact="ignore")
    sim, random = Simulator(demo_scenes, config), np.random.default_rng(0)
    while sim.active.any():
        result = sim.step(random.uniform(-1, 1, (len(sim), 2)))
        assert result.reward.isfinite().all()
        for name, group in observation_groups(config).items():
            values = getattr(result.obs, name)
            assert (values.abs() <= 1).all(), name
            assert not values[~result.active].any(), name
            if group.mask and not group.mask_columns:
                assert not values[~getattr(result.obs, group.mask)].any(), name


def test_a_limit_factor_scales_the_speed_limit_or_hides_it():
    sim = Simulator([road_scene([through_fork(ON)], FORK)] * 3, ROUTE)
    sim.limit_factors[:] = torch.tensor([1, 0.5, 0])
    obs = sim.observe()
    assert column(sim, obs, "ego", "desired_speed")[:2] == pytest.approx([12, 6])
    assert column(sim, obs, "ego", "has_speed_limit").tolist() == [1, 1, 0]


@pytest.mark.parametrize(("blind", "hit"), [(False, -1), (True, 1)])
def test_idm_stops_behind_a_stalled_car_that_the_blind_driver_hits(blind, hit):
    log = road_scene([through_fork(ON, 60, steps=151), car(-10, speed=0, steps=151)], FORK)
    sim = Simulator([log], ROUTE, agents=[[0]])
    drive_out(sim, lambda sim: sim.idm_actions(blind=blind))
    assert sim.events().hit_agent.tolist() == [hit]
    assert sim.events().route_distance[0] > 41


ROAD = straight((-50, 0), (400, 0))


class Follower(Cruiser):
    """A traffic policy that brakes for a partner close ahead, and notes what it is shown."""

    def __call__(self, obs):
        self.obs = obs
        x = obs.partners[:, 0, 0] * self.sim.radius
        actions = super().__call__(obs)
        actions[:, 0] = torch.where((x > 0) & (x < 14), -obs.ego[:, 0] * 20, actions[:, 0])
        return actions


@pytest.mark.parametrize("task", ["goal", "route"])
def test_learned_traffic_reacts_to_the_callers_agent_which_replay_runs_into(task):
    log = road_scene([along(ROAD, 30, 8, steps=91), along(ROAD, 5, 8, steps=91)], [lane(1, ROAD)])
    policy = Follower(SimConfig(max_partners=1, rays=0, radius=30))
    hits = []
    for traffic in (None, policy):
        sim = Simulator([log], SimConfig(task=task), agents=[[0]], traffic=traffic)
        results = drive_out(sim, hold)
        hits += sim.events().hit_agent.tolist()
    assert hits == [1, -1]
    assert (policy.obs.partners.shape[:2], policy.obs.rays.shape[1]) == ((1, 1), 0)
    assert results[0].obs.partners.shape[:2] == (1, 8)


def test_learned_traffic_is_shown_what_the_caller_would_be_in_its_place(demo_scenes):
    log, policy = demo_scenes[0], Follower(ROUTE)
    sim = Simulator([log], agents=[[log.ego]], traffic=policy)
    sim.step(coast(sim))
    agents = log.agents
    start = agents.position[np.arange(len(agents)), agents.valid.argmax(axis=1), :2]
    moves = (agents.kind == 1) & (np.hypot(*(agents.goal() - start).T) > 2)
    moves[log.ego] = False
    expected = Simulator([log], ROUTE, agents=[moves & agents.valid[:, 0]]).observe()
    assert len(expected.ego) > 1
    assert_same([field[agents.valid[moves, 0]] for field in policy.obs], expected)


def test_learned_traffic_takes_over_a_car_when_it_appears_and_leaves_the_rest_to_their_logs():
    late = along(ROAD, 100, 3, invalid=[*range(20), *range(55, 61)])
    parked, walker = car(90, 6, speed=0, steps=61), car(70, 9, speed=1, kind=2, steps=61)
    log = road_scene([along(ROAD, 5, 8), late, parked, walker], [lane(1, ROAD)])
    sim = Simulator([log], ROUTE, agents=[[0]], traffic=Cruiser(ROUTE), record=True)
    drive_out(sim, coast)
    played = sim.played(0).agents
    np.testing.assert_array_equal(played.valid, log.agents.valid)
    np.testing.assert_allclose(played.position[2:], log.agents.position[2:])
    np.testing.assert_allclose(played.position[1, :21], log.agents.position[1, :21])
    assert played.velocity[1, 54, 0] == pytest.approx(8, abs=0.5)


def test_a_traffic_policy_of_the_goal_task_or_with_bad_actions_is_refused():
    log = road_scene([along(ROAD, 30), along(ROAD, 5)], [lane(1, ROAD)])

    class Confused(Cruiser):
        def __call__(self, obs):
            return torch.zeros(5)

    with pytest.raises(MilemarkError, match=r"traffic policy must return .* \(1, 2\)"):
        Simulator([log], agents=[[0]], traffic=Confused(ROUTE)).step([[0, 0]])
    policy = Cruiser(ROUTE)
    policy.sim = SimConfig()
    with pytest.raises(MilemarkError, match="trained on the route task"):
        Simulator([log], traffic=policy)
