"""Lights, IDM traffic, discrete actions, and resetting and swapping single worlds."""

import numpy as np
import pytest
import torch

from milemark import MilemarkError, SimConfig, Simulator
from milemark.drivers.built_in import BUILT_IN, drive
from milemark.readers.waymo_scenario import decode
from support.logs import car, scenario, scene


def with_lights(*lights, heading=0.0):
    """A car passes x = 15.5 at step 16. Each light is a state, a y and a direction along x."""
    lanes = [[(15.5, y), (15.5 + 9 * way, y)] for _, y, way in lights]
    message = scenario("s", [car(heading=heading)], lanes=lanes)
    for _ in range(31):
        frame = message.frames.add()
        for number, (state, y, _) in enumerate(lights):
            frame.lights.add(lane=100 + number, state=state, stop_point={"x": 15.5, "y": y})
    return decode(message.SerializeToString())


@pytest.mark.parametrize(
    ("lights", "step"),
    [
        ([(4, 0, 1)], 16),
        ([(1, 1, 1), (4, 0, 1)], 16),
        ([(6, 0, 1)], -1),
        ([(5, 0, 1)], -1),
        ([(4, 3.6, 1)], -1),
        ([(4, 0, -1)], -1),
        ([(1, 0, 1), (6, 0, 1)], -1),
    ],
    ids=["red", "two reds", "green", "amber", "next lane", "oncoming", "red arrow beside green"],
)
def test_a_red_light_is_run_by_crossing_its_line_its_way(lights, step):
    sim = Simulator([with_lights(*lights)])
    flags = [bool(sim.step([[0, 0]]).red_light) for _ in range(10)]
    assert sim.events().red_light_step.tolist() == [step]
    assert flags == [step == 16 and decision == 5 for decision in range(10)]


def test_the_goal_task_can_charge_for_accelerating_and_for_a_red_light():
    weights = {"goal": 0, "progress": 0, "acceleration": 100, "red_light": 3}
    sim = Simulator([with_lights((4, 0, 1))], SimConfig(goal_reward=weights))
    rewards = [sim.step([[0.01, 0]]).reward.item() for _ in range(7)]
    assert rewards == pytest.approx([-0.01] * 5 + [-3.01, -0.01])


def test_the_lights_ahead_that_face_the_agent_are_observed_nearest_first():
    sim = Simulator(
        [with_lights((6, 5, 1), (4, 0, 1), (4, -2, -1), (0, 1, 1))], SimConfig(max_lights=3)
    )
    obs = sim.reset()
    assert obs.light_mask.tolist() == [[True, True, False]]
    np.testing.assert_allclose(
        obs.lights[0], [[0.31, 0, 1, 0, 1, 0, 0], [0.31, 0.1, 1, 0, 0, 0, 1], [0] * 7], atol=1e-5
    )
    for _ in range(6):
        obs = sim.step([[0, 0]]).obs
    assert not obs.lights.any()


def braking_ahead_of(follower, traffic):
    sim = Simulator(
        [scene([car(25, steps=91), follower])],
        SimConfig(traffic=traffic),
        agents=[[0]],
        record=True,
    )
    drive(sim, lambda sim, _: torch.tensor([[-min(sim.pose[0, 3] / 1.8, 0.6), 0]]))
    return sim


def test_idm_traffic_stops_behind_an_agent_that_replay_runs_into():
    assert braking_ahead_of(car(steps=91), "replay").events().hit_agent.tolist() == [1]
    sim = braking_ahead_of(car(steps=91), "idm")
    agents = sim.played(0).agents
    assert sim.events().hit_agent.tolist() == [-1]
    assert 0.5 < agents.position[0, -1, 0] - agents.position[1, -1, 0] - 4 < 2.5
    assert abs(agents.velocity[1, -1, 0]) < 0.3


@pytest.mark.parametrize(
    "other",
    [car(y=3.5, steps=91, invalid=[*range(7), *range(80, 91)]), car(bottom=6, steps=91)],
    ids=["beside", "above"],
)
def test_idm_traffic_with_a_free_way_keeps_to_its_log(other):
    sim = braking_ahead_of(other, "idm")
    played, logged = sim.played(0).agents, sim.scenes[0].agents
    np.testing.assert_array_equal(played.valid[1], logged.valid[1])
    np.testing.assert_allclose(played.position[1], logged.position[1], atol=0.01)


def test_discrete_actions_index_a_grid_of_the_continuous_ones():
    a, b = (Simulator([scene([car()])], SimConfig(action_bins=(3, 5))) for _ in range(2))
    a.step(torch.tensor([13]))
    b.step([[1, 0.5]])
    assert torch.equal(a.pose, b.pose)
    with pytest.raises(MilemarkError, match="from 0 to 14"):
        a.step([15])


def run(sim, steps):
    for _ in range(steps):
        obs = sim.step(sim.pursuit_actions()).obs
    return torch.cat([field.flatten(1) for field in obs], dim=1)


@pytest.mark.parametrize("traffic", ["replay", "idm"])
def test_a_world_can_be_reset_or_swapped_while_the_others_go_on(demo_scenes, traffic, monkeypatch):
    monkeypatch.setattr("milemark.sim.memory.bank.KEPT_BYTES", 0)
    config = SimConfig(traffic=traffic)

    def alone(log, steps):
        return run(Simulator([log], config, agents=[[log.ego]]), steps)[0]

    first = demo_scenes[:3]
    sim = Simulator(first, config, agents=[[log.ego] for log in first])
    run(sim, 2)
    sim.reset([2])
    for new in demo_scenes[3:]:  # enough that the old ones are cleared out on the way
        sim.swap([0], [new], [[new.ego]])
        rows = run(sim, 1)
        assert torch.equal(rows[0], alone(new, 1))
    steps = len(demo_scenes) - 3
    assert torch.equal(rows[1:], torch.stack([alone(first[1], steps + 2), alone(first[2], steps)]))
    assert len({world.spec.scene for world in sim.bank.worlds}) <= 7
    assert len(sim.swap([1], [first[0]]).ego) == len(Simulator(first[:1])) + 2


def test_restart_begins_a_finished_world_again_at_its_start_step():
    sim = Simulator([scene([car(), car(y=9, invalid=range(3, 9))])])
    sim.start_steps[0] = 5
    results = [sim.step(torch.zeros(2, 2), restart=True) for _ in range(10)]
    assert results[-1].terminated.all()
    assert (sim.steps.tolist(), results[-1].active.tolist()) == ([5], [True, False])


def test_a_start_step_leaves_out_who_is_gone_and_a_standing_agent_must_stay():
    log = scene([car(), car(y=9, invalid=[10]), car(y=20, speed=0)])
    assert Simulator([log], SimConfig(start_step=10)).agent.tolist() == [0]
    standing = Simulator([log], SimConfig(start_step=10), agents=[[2]])
    drive(standing, BUILT_IN["expert"])
    assert standing.events().goal_step.tolist() == [30]
    drive(standing, lambda *_: torch.tensor([[1.0, 0]]))
    assert standing.events().goal_step.tolist() == [-1]


def test_the_nearest_are_exact_among_more_than_the_lists_hold_and_at_ties():
    ring = [
        car(
            30 * np.cos(a) * (1 + a / 50),
            30 * np.sin(a) * (1 + a / 50),
            speed=0,
            size=(0.1, 0.1, 1),
        )
        for a in np.linspace(6, 0, 700)
    ]
    stacked = [[(-1, 40), (1, 40)]] * 600 + [[(-1, 30), (1, 30)]]
    obs = Simulator(
        [scene([car(), *ring], lanes=stacked)],
        SimConfig(max_partners=3, max_segments=5),
        agents=[[0]],
    ).reset()
    np.testing.assert_allclose(
        obs.partners[0, :, :2].norm(dim=1) * 50,
        30 * (1 + np.linspace(0, 6, 700)[:3] / 50),
        atol=1e-3,
    )
    assert sorted((obs.road[0, :, 1] * 55).round().tolist()) == [30, 40, 40, 40, 40]
