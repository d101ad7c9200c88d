"""Snapshots, copies, setting poses and goals, queued scenes, and the bank."""

import copy
import pickle

import numpy as np
import pytest
import torch
from benchmarks.device_checks import Cruiser
from benchmarks.towns import town

from milemark import MilemarkError, SimConfig, Simulator, TrafficConfig, WorldSpec, generate_traffic
from support.driving import assert_same, coast, column, drive_out
from support.logs import KERBS, car, scene
from support.roads import FORK, ON, road_scene, through_fork

ROUTE = SimConfig(task="route")


@pytest.fixture(params=["goal", "route", "idm", "learned", "generated"])
def sim(request, demo_scenes):
    """A simulator of each kind, a few steps into its episodes."""
    scenes = demo_scenes[:2]
    egos = [[log.ego] for log in scenes]
    made = {
        "goal": lambda: Simulator(scenes, record=True),
        "route": lambda: Simulator(scenes, ROUTE),
        "idm": lambda: Simulator(scenes, SimConfig(traffic="idm"), agents=egos),
        "learned": lambda: Simulator(scenes, agents=egos, traffic=Cruiser(ROUTE)),
        "generated": lambda: Simulator([generate_traffic(town(1), TrafficConfig(cars=12))], ROUTE),
    }[request.param]()
    play(made, 3)
    return made


def play(sim, steps, seed=0):
    """Drive at random, with restarts. Returns everything that came of it."""
    random = np.random.default_rng(seed)
    results = [sim.step(random.uniform(-1, 1, (len(sim), 2)), restart=True) for _ in range(steps)]
    return [*(field for result in results for field in result), sim.pose, sim.active, sim.steps]


def test_a_snapshot_can_be_restored_again_and_again(sim):
    saved, obs = sim.snapshot(), sim.observe()
    expected = play(sim, 40)
    for seed in (1, 2):
        play(sim, 5, seed)
        assert_same(sim.restore(saved), obs)
        assert_same(play(sim, 40), expected)


@pytest.mark.parametrize(
    "duplicate",
    [copy.copy, copy.deepcopy, lambda sim: pickle.loads(pickle.dumps(sim))],
    ids=["copy", "deepcopy", "pickle"],
)
def test_a_copy_goes_on_as_the_original_would_and_leaves_it_alone(sim, duplicate):
    twin, pose = duplicate(sim), sim.pose
    played = play(twin, 40)
    assert torch.equal(sim.pose, pose)
    assert not torch.equal(twin.pose, pose)
    assert_same(played, play(sim, 40))


def test_a_snapshot_brings_back_scenes_that_were_swapped_out_and_fits_another_simulator():
    first, second = scene([car()], "first"), scene([car(), car(y=4)], "second")
    sim, other = Simulator([first]), Simulator([second])
    expected = sim.step([[1, 0]]).obs
    saved = sim.snapshot()
    sim.swap([0], [second])
    for target in (sim, other):
        assert_same(target.restore(saved), expected)
        assert target.track_ids == ["first/1"]
    with pytest.raises(MilemarkError, match="other settings"):
        Simulator([first], SimConfig(rays=3)).restore(saved)


def test_a_pose_that_is_set_is_observed_and_driven_from_with_no_contact_on_the_way():
    log = scene([car(), car(4.5, speed=0, size=(1, 1, 1))])
    sim = Simulator([log], SimConfig(action_repeat=1), agents=[[0]])
    x, y = -log.origin[:2]
    obs = sim.set_pose([0], [[x + 9, y, np.pi / 2, 5]])
    place = [column(sim, obs, "partners", axis)[0, 0] for axis in "xy"]
    assert place == pytest.approx([0, 4.5], abs=1e-3)
    result = sim.step([[0, 0]])
    assert sim.pose[0].tolist() == pytest.approx([x + 9, y + 0.5, np.pi / 2, 5], abs=1e-4)
    assert not result.collision
    assert abs(result.reward) < 0.01  # the jump toward the goal earns nothing


def test_a_pose_that_is_set_past_a_red_light_finds_its_place_on_the_route():
    log = road_scene([through_fork(ON, before=30)], FORK, {ON: 4})
    sim = Simulator([log], ROUTE)
    obs = sim.set_pose([0], [[*((10, -1) - log.origin[:2]), 0, 5]])
    assert column(sim, obs, "ego", "offset") == pytest.approx([-1], abs=0.01)
    assert sim.events().route_distance == pytest.approx([40], abs=0.01)
    assert not sim.step([[0, 0]]).red_light


def test_a_goal_that_is_set_is_observed_and_reached_and_lasts_until_the_reset():
    log = scene([car()])
    sim = Simulator([log])
    first = sim.observe()
    obs = sim.set_goal([0], [(12.5, 0) - log.origin[:2]])
    assert column(sim, obs, "ego", "goal_distance") == pytest.approx([np.log(13.5)])
    drive_out(sim, coast)
    assert sim.events().goal_step.tolist() == [11]
    assert_same(sim.reset(), first)


@pytest.mark.parametrize(
    ("misuse", "complaint"),
    [
        (lambda sim: sim.set_pose([2], [[0, 0, 0, 0]]), "Row 2 is not one of the active"),
        (lambda sim: sim.set_pose([0], [[0, 0]]), r"shape \(1, 4\)"),
        (lambda sim: sim.set_goal([0], [[np.nan, 0]]), "must be finite"),
        (lambda sim: sim.reset([2]), "There are 2 worlds"),
        (lambda sim: sim.reset([0.5]), "There are 2 worlds"),
        (lambda sim: sim.reset([True]), "There are 2 worlds"),
        (lambda sim: sim.view(-3), "There are 2 worlds"),
        (lambda sim: sim.swap([0, -2], sim.scenes), "names one twice"),
        (lambda sim: sim.swap([0], sim.scenes), "2 scenes for 1 worlds"),
        (lambda sim: sim.queue([0], [scene([car(), car(y=4)])]), "Use swap"),
        (lambda sim: sim.swap([0], [WorldSpec(sim.scenes[0], np.array([5]))]), "can drive"),
        (lambda sim: sim.played(0), "record=True"),
        (lambda sim: sim.idm_actions(), "need the route task"),
    ],
)
def test_misuse_is_refused_and_changes_nothing(misuse, complaint):
    sim = Simulator([scene([car()])] * 2)
    before = sim.step(coast(sim)).obs
    with pytest.raises(MilemarkError, match=complaint):
        misuse(sim)
    assert_same(sim.observe(), before)


def test_a_world_spec_takes_its_agents_as_a_list():
    log = scene([car(), car(y=4), car(y=8)])
    assert Simulator([WorldSpec(log, [2, 0])]).agent.tolist() == [0, 2]


def test_writing_start_steps_changes_the_next_episode_and_not_this_one():
    log = scene([car()])
    sim, twin = (Simulator([log], record=True) for _ in range(2))
    for simulator in (sim, twin):
        simulator.step([[1, 0.2]])
    sim.start_steps[0] = 10
    assert_same(sim.step([[1, 0]]), twin.step([[1, 0]]))
    np.testing.assert_array_equal(sim.played(0).agents.position, twin.played(0).agents.position)
    np.testing.assert_equal(tuple(sim.events()), tuple(twin.events()))
    assert_same(sim.reset(), Simulator([log], SimConfig(start_step=10)).observe())


@pytest.mark.parametrize("config", [SimConfig(), SimConfig(task="route", traffic="idm")])
def test_a_queued_scene_waits_for_the_reset_even_if_it_needs_more_room(config):
    small = scene([car(), car(9, 4)], "small")
    large = scene([car(y=4 * i, steps=51) for i in range(40)], "large", edges=KERBS)
    sim, twin = (Simulator([small] * 2, config, agents=[[0], [1]], record=True) for _ in range(2))
    assert_same(sim.step(coast(sim)), twin.step(coast(twin)))
    sim.queue([0], [large], [[1]])
    assert_same(sim.step(coast(sim)), twin.step(coast(twin)))
    np.testing.assert_array_equal(sim.trajectory(1), twin.trajectory(1))
    result, expected = sim.step(coast(sim), reset=[0]), twin.step(coast(twin))
    assert torch.equal(result.reward, expected.reward)
    assert sim.track_ids == ["large/2", "small/2"]
    fresh = Simulator([large], config, agents=[[1]]).observe()
    assert_same([field[:1] for field in result.obs], fresh)
    assert_same([field[1:] for field in result.obs], [field[1:] for field in expected.obs])


def test_a_swap_into_out_writes_only_the_rows_of_its_worlds():
    first, second = scene([car()]), scene([car(speed=4)])
    sim = Simulator([first] * 3)
    obs = sim.observe()
    obs.ego.fill_(7)
    assert sim.swap([1], [second], out=obs) is obs
    assert obs.ego[:, 0].tolist() == pytest.approx([7, 0.1, 7])
    grown = sim.swap([0], [scene([car(), car(y=4)])], out=obs)
    assert grown.ego[:, 0].tolist() == pytest.approx([0.25, 0.25, 0.1, 7])


def test_a_swap_that_moves_rows_leaves_the_other_worlds_as_they_were(demo_scenes):
    config = SimConfig(task="route", hazards=False, occlusion=True)
    logs = sorted(demo_scenes[:3], key=lambda log: len(log.agents))
    sim, twin = (Simulator(logs[:2], config, agents=[[log.ego] for log in logs[:2]]) for _ in "ab")
    for _ in range(5):
        obs, expected = (own.step(own.idm_actions()).obs for own in (sim, twin))
    moved = sim.swap([0], [logs[2]], out=obs)
    assert len(sim) > 2
    assert_same([field[-1:] for field in moved], [field[-1:] for field in expected])
    assert torch.equal(sim.idm_actions()[-1], twin.idm_actions()[-1])
    assert_same(moved, sim.observe())


def test_a_scene_is_packed_once_for_all_its_worlds_and_all_simulators_of_a_bank(monkeypatch):
    log = scene([car(), car(y=4)], edges=KERBS)
    sim = Simulator([log] * 50)
    assert len(sim.bank.worlds) == 1
    for name in ("_pack_map", "_pack_scene"):
        monkeypatch.delattr(f"milemark.sim.memory.packing.{name}")
    other = Simulator([log], agents=[[1]], bank=sim.bank)
    assert_same(other.observe(), [field[1:2] for field in sim.observe()])


def test_a_bank_lets_go_of_scenes_that_have_streamed_through_but_not_of_a_snapshots(monkeypatch):
    monkeypatch.setattr("milemark.sim.memory.bank.KEPT_BYTES", 0)
    logs = [scene([car(speed=5 + n / 8)], f"s{n}", edges=KERBS) for n in range(60)]
    sim = Simulator(logs[:2])
    expected = sim.step(coast(sim)).obs
    saved = sim.snapshot()
    sim.queue([1], [logs[2]])
    for log in logs[3:]:
        obs = sim.swap([0], [log])
        assert len(sim.bank.worlds) < 12
    assert_same(
        obs, [torch.cat([a[:1], b[1:]]) for a, b in zip(sim.reset([0]), expected, strict=True)]
    )
    assert_same(sim.reset(), Simulator([logs[-1], logs[2]]).observe())
    assert_same(sim.restore(saved), expected)
