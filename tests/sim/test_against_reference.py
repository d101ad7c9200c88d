"""Every kernel against the plain reference, on crowded random scenes with two levels and slopes."""

import numpy as np
import pytest

from milemark import SimConfig, Simulator
from milemark.geometry.log_contacts import log_contacts
from milemark.sim.observe.nearest import SPARE_ROOM
from support import reference
from support.logs import car, scene


def random_scene(seed):
    random = np.random.default_rng(seed)
    movers = []
    for number in range(14):
        size = (random.uniform(1, 9), random.uniform(0.8, 2.6), random.uniform(1, 4))
        mover = car(
            *random.uniform(-24, 24, 2),
            heading=random.uniform(-7, 7),
            speed=random.uniform(-2, 14),
            steps=20,
            bottom=random.choice([0, 0, 0, 1.2, 7]),
            size=size,
            kind=1 if number < 8 else int(random.integers(1, 4)),
            invalid=random.integers(number < 5, 20, 3),
        )
        mover.position[:, 2] += np.linspace(0, random.uniform(-0.2, 0.2), 20)
        movers.append(mover)

    def line():
        walk = np.cumsum(random.normal(random.uniform(-4, 4, 2), 3, (8, 2)), axis=0)
        height = np.linspace(0, 0.3, 8) + random.choice([0, 0, 7])
        return np.column_stack([walk + random.uniform(-30, 30, 2), height])

    return scene(movers, edges=[line() for _ in range(6)], lanes=[line() for _ in range(4)])


def assert_nearest(rows, mask, expected, *, ordered):
    """The filled slots hold the nearest candidates; at a tie either may be there."""
    filled = min(len(expected), len(mask))
    assert mask.tolist() == [True] * filled + [False] * (len(mask) - filled)
    assert not rows[filled:].any()
    found = [
        min(range(len(expected)), key=lambda i: np.abs(expected[i][1] - row).max())
        for row in rows[:filled]
    ]
    assert len(set(found)) == filled
    for row, index in zip(rows, found, strict=False):
        np.testing.assert_allclose(row, expected[index][1], atol=1e-3)
    distances = [expected[index][0] for index in found]
    nearest = [distance for distance, _ in expected[:filled]]
    np.testing.assert_allclose(distances if ordered else sorted(distances), nearest, atol=2e-3)


def assert_same_observation(sim, obs, world):
    pursuit = sim.pursuit_actions().numpy()
    for n, me in enumerate(world.driven.values()):
        row = type(obs)(*(field[n].numpy() for field in obs))
        if not me.active:
            assert not any(field.any() for field in row)
            continue
        np.testing.assert_allclose(sim.pose[n, [0, 1, 3]], [*me.body.xy, me.speed], atol=2e-3)
        np.testing.assert_allclose(row.ego, world.ego(me), atol=5e-3)
        np.testing.assert_allclose(pursuit[n], world.pursuit(me), atol=2e-2)
        assert_nearest(row.partners, row.partner_mask, world.partners(me), ordered=True)
        assert_nearest(row.road, row.road_mask, world.road(me), ordered=False)
        np.testing.assert_allclose(row.conflicts, world.conflicts(me, row.ego[6]), atol=3e-3)
        rays = world.rays(me)
        np.testing.assert_allclose(row.rays, rays, atol=3e-3)
        np.testing.assert_array_equal(row.ray_mask, rays[:, :2] > 0)


@pytest.mark.parametrize("on_contact", ["remove", "stop", "ignore"])
def test_random_driving_gives_the_references_observations_rewards_and_events(on_contact):
    seen = []
    for seed in range(16):
        log, random = random_scene(seed), np.random.default_rng(seed)
        config = SimConfig(
            max_partners=4 + seed,
            max_segments=3 + 4 * seed,
            rays=5 + seed,
            action_repeat=1 + seed % 4,
            radius=25 + 3 * seed,
            on_contact=on_contact,
        )
        sim, world = (
            Simulator([log], config, agents=[range(5)]),
            reference.World(log, range(5), config),
        )
        obs = sim.reset()
        while sim.active.any() and not world.doubtful:
            assert_same_observation(sim, obs, world)
            actions = random.uniform(-1.2, 1.2, (5, 2))
            result, expected = sim.step(actions), world.step(actions)
            obs = result.obs
            got = [
                result.reward,
                result.terminated,
                result.truncated,
                result.collision,
                result.offroad,
            ]
            assert world.doubtful or np.allclose(np.array(got).T, expected, atol=1e-3)
        if world.doubtful:
            continue
        events = sim.events()
        for n, me in enumerate(world.driven.values()):
            for name in ("goal", "collision", "offroad"):
                assert getattr(events, f"{name}_step")[n] == me.first.get(name, [-1])[0]
            assert events.hit_agent[n] == min(me.first.get("collision", [0, [-1]])[1])
            assert events.hit_edge[n] in me.first.get("offroad", [0, [-1]])[1]
            assert events.ade[n] == pytest.approx(
                np.mean(me.errors or np.nan), abs=1e-3, nan_ok=True
            )
            seen += me.first or ["timeout"]
    assert all(seen.count(name) >= 3 for name in ("goal", "collision", "offroad", "timeout")), seen


@pytest.mark.parametrize("wanted", [3, 40])
def test_the_nearest_are_found_among_more_candidates_than_a_search_has_room_for(wanted):
    random = np.random.default_rng(wanted)
    # Whole metres make many ties.
    places = np.unique(random.integers(-12, 13, (700, 2)), axis=0).astype(float)
    walkers = [car(*place, speed=0, steps=3, kind=2, size=(0.5, 0.5, 2)) for place in places]
    lanes = [[[x, y, 0], [x + 1, y, 0]] for x, y in places]
    log = scene([car(0.5, 0.5, steps=3), *walkers], lanes=lanes)
    config = SimConfig(max_partners=wanted, max_segments=wanted)
    obs, world = Simulator([log], config, agents=[[0]]).reset(), reference.World(log, [0], config)
    (me,) = world.driven.values()
    assert len(places) > wanted + SPARE_ROOM
    assert_nearest(obs.partners[0].numpy(), obs.partner_mask[0], world.partners(me), ordered=True)
    assert_nearest(obs.road[0].numpy(), obs.road_mask[0], world.road(me), ordered=False)


def test_contacts_in_a_log_are_those_that_shapely_finds():
    contacts = 0
    for seed in range(25):
        log = random_scene(seed)
        found = log_contacts(log, np.ones(len(log.agents), bool))
        for agent in range(len(log.agents)):
            collisions, offroad = [], []
            for step in np.flatnonzero(log.agents.valid[agent]):
                present = np.flatnonzero(log.agents.valid[:, step])
                others = [reference.logged(log, other, step) for other in present if other != agent]
                body = reference.logged(log, agent, step)
                collisions += [step] * bool(reference.agents_hit(body, others))
                offroad += [step] * bool(reference.edges_hit(log, body))
            assert found.collision_step[agent] == min(collisions, default=-1)
            assert found.offroad_step[agent] == min(offroad, default=-1)
            contacts += bool(collisions) + bool(offroad)
    assert contacts > 40
