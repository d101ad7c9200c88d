import numpy as np
import pytest
import torch

import milemark
from milemark import MilemarkError, SimConfig, Simulator
from milemark.drivers.built_in import BUILT_IN, drive
from milemark.drivers.recording import check_observation
from milemark.metrics.outcomes import outcomes_of
from support.logs import KERBS, car, scene
from support.real_data import WAYMO, needs_waymo


def outcomes(scenes, driver="constant-velocity", config=None, **options):
    sim = Simulator(scenes, config, **options)
    drive(sim, BUILT_IN[driver])
    return outcomes_of(sim)


def test_a_lone_ego_sees_no_partner_and_reaches_its_goal():
    sim = Simulator([scene([car(speed=9)])])
    obs = sim.reset()
    assert len(obs.ego) == 1
    assert not any(field.any() for field in obs[1:])
    # The goal is 27 m on, and 0.9 m a tick first comes within 2 m of it at tick 28.
    assert outcomes(sim.scenes)[0][:2] == ("success", 28)


@pytest.mark.parametrize(
    ("push", "speed", "travelled"), [(0, 10, 3), (1, 11.2, 3.18), (-1, 8.2, 2.73), (9, 11.2, 3.18)]
)
def test_acceleration_actions_have_their_documented_meaning(push, speed, travelled):
    sim = Simulator([scene([car()])])
    start = sim.pose[0, 0]
    sim.step([[push, 0]])
    assert (sim.pose[0, 0] - start, sim.pose[0, 3]) == pytest.approx((travelled, speed), abs=1e-4)


def test_a_contact_between_two_decisions_is_found():
    wall = [(15, -5), (15, 5)]
    log = scene([car(speed=30)], edges=[wall])
    (outcome,) = outcomes([log], config=SimConfig(action_repeat=10), agents=[[0]])
    assert outcome[:3] == ("offroad", 5, "road edge 100")


@pytest.mark.parametrize(
    ("bottom", "expected"),
    [(0, "collision"), (1.9, "collision"), (2.1, "success"), (-6, "success")],
)
def test_only_agents_on_the_same_level_collide(bottom, expected):
    lorry = car(15, 0, speed=0, bottom=bottom, size=(8, 2.5, 4))
    assert outcomes([scene([car(), lorry])], agents=[[0]])[0].outcome == expected


def test_a_car_on_a_ramp_passes_over_the_kerb_below_and_meets_the_one_at_its_own_height():
    climber = car()
    climber.position[:, 2] += np.linspace(0, 6, 31)
    below, above = [(20, -9, 0), (20, 9, 0)], [(25, -9, 5), (25, 9, 5)]
    assert outcomes([scene([climber], edges=[below])])[0].outcome == "success"
    assert (
        outcomes([scene([climber], edges=[below, above])], agents=[[0]])[0].hit == "road edge 101"
    )


def test_an_agent_is_absent_where_its_log_is_invalid():
    ghost = car(15, 0, speed=0, invalid=range(8, 23))
    assert outcomes([scene([car(), ghost])])[0].outcome == "success"


def test_an_agent_whose_log_ends_early_has_until_the_end_of_the_scene():
    sim = Simulator([scene([car(steps=61, invalid=range(11, 61))])], SimConfig(action_repeat=1))
    for push in [-1] * 15 + [0] * 45:  # braking, it needs more than the 10 ticks of its log
        sim.step([[push, 0]])
    assert 11 < sim.events().goal_step[0] < 60


def test_the_end_of_the_scene_truncates_and_the_goal_terminates():
    sim = Simulator([scene([car(), car(y=10)])])
    results = [sim.step([[0, 0], [-0.5, 0]]) for _ in range(12)]
    assert sum(r.terminated.int() for r in results).tolist() == [1, 0]
    assert sum(r.truncated.int() for r in results).tolist() == [0, 1]
    assert not results[-1].reward.any()


def test_results_do_not_depend_on_other_worlds_their_order_or_threads(demo_scenes):
    alone = [outcomes([log], "pursuit", threads=1) for log in demo_scenes]
    together = outcomes(demo_scenes[::-1] * 3, "pursuit", threads=3)
    assert together == [outcome for world in alone[::-1] * 3 for outcome in world]


def test_reset_repeats_the_first_observation_and_leaves_earlier_ones_alone(demo_scenes):
    sim = Simulator(demo_scenes)
    first = sim.reset()
    kept = [field.clone() for field in first]
    drive(sim, BUILT_IN["pursuit"])
    for again, original, copy in zip(sim.reset(), first, kept, strict=True):
        assert torch.equal(again, copy)
        assert torch.equal(original, copy)


def test_scenes_without_agents_without_a_map_or_with_300_agents_run():
    crowd = scene([car(10 * (i % 20), 4 * (i // 20)) for i in range(300)])
    parked, empty = scene([car(speed=0)], edges=KERBS), scene([])
    assert [o.outcome for o in outcomes([parked, crowd, empty])] == ["success"] * 300
    nobody = Simulator([parked, empty])
    assert nobody.step(torch.zeros(0, 2)).obs.partners.shape == (0, 8, 9)


@pytest.mark.parametrize(
    ("actions", "complaint"),
    [
        ([0, 0], r"shape \(1, 2\), not \(2,\)"),
        ([[float("nan"), 0]], "track s/1"),
        ([[0, float("inf")]], "infinity"),
    ],
)
def test_bad_actions_are_refused(actions, complaint):
    with pytest.raises(MilemarkError, match=complaint):
        Simulator([scene([car()])]).step(actions)


def test_an_agent_that_is_not_there_cannot_be_driven():
    with pytest.raises(MilemarkError, match="Track s/2 cannot be driven"):
        Simulator([scene([car(), car(y=9, invalid=[0])])], agents=[[1]])


@pytest.mark.parametrize("repeat", [1, 3, 8])
def test_the_expert_follows_the_log(demo_scenes, repeat):
    results = outcomes(demo_scenes, "expert", SimConfig(action_repeat=repeat))
    assert np.mean([o.outcome == "success" for o in results]) > 0.97
    assert np.mean([o.ade for o in results]) < 0.15


def test_the_expert_reverses_and_recovers_from_a_swerve():
    assert outcomes([scene([car(speed=-2)])], "expert")[0].outcome == "success"
    sim = Simulator([scene([car(steps=91)])])
    lane = sim.pose[0, 1]
    for _ in range(2):
        sim.step([[0, 1]])
    assert sim.pose[0, 1] - lane > 1
    for _ in range(15):
        sim.step(sim.expert_actions())
    assert abs(sim.pose[0, 1] - lane) < 0.05


def test_an_observation_out_of_bounds_or_behind_its_mask_is_caught():
    for field, value in (("ego", 1.5), ("ego", np.nan), ("partners", 0.5)):
        obs = Simulator([scene([car()])]).reset()
        getattr(obs, field).fill_(value)
        with pytest.raises(AssertionError, match=field):
            check_observation(obs, np.arange(1))


@needs_waymo
def test_real_scenes_the_expert_succeeds_and_random_driving_stays_in_bounds():
    scenes = list(milemark.read(WAYMO / "validation"))
    results = outcomes(scenes, "expert")
    assert len(results) == 445
    assert np.mean([o.outcome == "success" for o in results]) >= 0.98
    assert np.mean([o.ade for o in results]) < 0.25
    sim = Simulator(
        [*scenes, *milemark.read(WAYMO / "train"), *milemark.read(WAYMO / "odd")],
        SimConfig(on_contact="ignore"),
    )
    random = np.random.default_rng(0)
    while sim.active.any():
        check_observation(sim.step(random.uniform(-1, 1, (len(sim), 2))).obs, np.arange(len(sim)))


def test_conflicts_warn_of_a_standing_car_ahead_unless_the_agent_brakes_hard():
    ahead = scene([car(speed=10), car(20, speed=0)])
    conflicts = Simulator([ahead], agents=[[0]]).reset().conflicts[0]
    # At -4 m/s2 it stands after 12.5 m, 3.5 m short: a gap that counts as 1.75, and no risk.
    assert conflicts[0].tolist() == [0, 0, 0]
    # Coasting, it is 2 m into the other after 1.8 s: a gap of -1, or of -0.8 with a swerve.
    assert conflicts[3].tolist() == pytest.approx([0.82 / 1.72, 0.9 / 1.72, 0.82 / 1.72], abs=1e-4)


@pytest.mark.parametrize("config", [SimConfig(conflicts=False), SimConfig(max_partners=0)])
def test_conflicts_are_empty_when_switched_off_or_without_partners(config):
    assert Simulator([scene([car()])], config).reset().conflicts.shape == (1, 0, 3)
