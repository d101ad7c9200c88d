"""Every kernel against the plain reference, on crowded random scenes with two levels and slopes."""

from dataclasses import replace

import numpy as np
import pytest

from milemark import SimConfig, Simulator
from milemark.geometry.log_contacts import log_contacts
from milemark.jit.simd import WIDTH
from milemark.scene import Signals, SignalState
from milemark.sim.observation import ROUTE_STATIONS
from milemark.sim.observe import sensors
from milemark.sim.observe.hazards import LEAD
from milemark.sim.observe.nearest import SPARE_ROOM
from support import reference, roads
from support.driving import column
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
            kind=1 if number < 11 and number != 4 else int(random.integers(1, 4)),
            invalid=[*random.integers(number < 5, 20, 3), *range(max(number - 8, 0) * 2)],
        )
        mover.position[:, 2] += np.linspace(0, random.uniform(-0.2, 0.2), 20)
        movers.append(mover)

    def line():
        walk = np.cumsum(random.normal(random.uniform(-4, 4, 2), 3, (8, 2)), axis=0)
        height = np.linspace(0, 0.3, 8) + random.choice([0, 0, 7])
        return np.column_stack([walk + random.uniform(-30, 30, 2), height])

    edges, lanes = [line() for _ in range(6)], [line() for _ in range(4)]
    lit = [mover.position[[4, 15]] + (*random.uniform(-1, 1, 2), 0) for mover in movers[:5]]
    log = scene(movers, edges=edges, lanes=lanes + lit)
    return with_lights(log, log.map.id.argsort()[-len(lit) :], random)


def with_lights(log, lanes, random):
    """A light at the start of each of these lanes goes from green to amber, to red, and out."""
    order = [SignalState.GO, SignalState.CAUTION, SignalState.STOP, SignalState.UNKNOWN]
    changes = np.sort(random.integers([0, 0, 8], [5, 7, 30], (len(lanes), 3)))
    stage = (np.arange(log.steps)[:, None] >= changes[:, None]).sum(axis=2)
    states = np.array(order, np.uint8)[stage]
    stop_points = log.map.points[log.map.start[lanes]]
    return replace(log, signals=Signals(log.map.id[lanes], stop_points, states, states > 0))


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
    view, all_are_vehicles = sim.view(0), all(me.body.vehicle for me in world.driven.values())
    for agent, follower in world.followers.items():
        assert view.present[agent] == bool(follower.body)
        if follower.body:
            np.testing.assert_allclose(view.pose[agent, :2], follower.body.xy, atol=2e-3)
    for n, me in enumerate(world.driven.values()):
        row = type(obs)(*(field[n].numpy() for field in obs))
        if not me.active:
            assert not any(field.any() for field in row)
            continue
        np.testing.assert_allclose(sim.pose[n, [0, 1, 3]], [*me.body.xy, me.speed], atol=2e-3)
        np.testing.assert_allclose(row.ego, world.ego(me), atol=5e-3)
        if all_are_vehicles:
            np.testing.assert_allclose(sim.pursuit_actions()[n], world.pursuit(me), atol=2e-2)
        assert_nearest(row.partners, row.partner_mask, world.partners(me), ordered=True)
        assert_nearest(row.road, row.road_mask, world.road(me), ordered=False)
        np.testing.assert_allclose(row.conflicts, world.conflicts(me), atol=1e-2)
        assert_nearest(row.lights, row.light_mask, world.lights(me), ordered=True)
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
            traffic="idm" if seed % 2 else "replay",
        )
        sim = Simulator([log], config, agents=[range(5)])
        world = reference.World(log, range(5), config)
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
                result.red_light,
            ]
            assert world.doubtful or np.allclose(np.array(got).T, expected, atol=1e-3)
        if world.doubtful:
            continue
        events = sim.events()
        for n, me in enumerate(world.driven.values()):
            for name in ("goal", "collision", "offroad", "red_light"):
                assert getattr(events, f"{name}_step")[n] == me.first.get(name, [-1])[0]
            artefact = me.first.get("artefact", [-1])[0]
            if not 0 <= events.collision_step[n] <= artefact:  # after that, it does not matter
                assert events.artefact_step[n] == artefact
            assert events.hit_agent[n] == min(me.first.get("collision", [0, [-1]])[1])
            assert events.hit_edge[n] in me.first.get("offroad", [0, [-1]])[1]
            assert events.ade[n] == pytest.approx(
                np.mean(me.errors or np.nan), abs=1e-3, nan_ok=True
            )
            seen += me.first or ["timeout"]
        seen += ["held" for follower in world.followers.values() if follower.was_held]
    for name in ("goal", "collision", "offroad", "red_light", "artefact", "timeout", "held"):
        assert seen.count(name) >= 3, name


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
    for seed in range(10):
        log = random_scene(seed)
        found, edges = log_contacts(log, np.ones(len(log.agents), bool)), reference.edge_pieces(log)
        collisions, offroad = {}, {}
        for step in range(log.steps):
            present = np.flatnonzero(log.agents.valid[:, step])
            bodies = [reference.replayed(log, agent, step) for agent in present]
            for body in bodies:
                others = [other for other in bodies if other is not body]
                if reference.touched(reference.agents_hit(body, others)):
                    collisions.setdefault(body.agent, step)
                if reference.touched(reference.edges_hit(edges, body)):
                    offroad.setdefault(body.agent, step)
        for agent in range(len(log.agents)):
            assert found.collision_step[agent] == collisions.get(agent, -1)
            assert found.offroad_step[agent] == offroad.get(agent, -1)
        contacts += len(collisions) + len(offroad)
    assert contacts > 40


def wandering_actions(route, random, drift):
    """Pursue a point that lies beside the route, at a changing speed."""
    target = route.route_points([8])[0] + (0, drift)
    curvature = 2 * target[1] / (target @ target)
    return random.uniform(-0.25, 0.3), curvature / reference.curvature_limit(route.me.speed)


@pytest.mark.parametrize("seed", range(8))
def test_places_gaps_and_faults_along_a_winding_route_are_the_references(seed):
    random = np.random.default_rng(seed)
    turn = random.choice([-1, 1]) * random.uniform(30, 60)
    first = roads.bend((0, 0), 0, random.uniform(50, 70), turn)
    second = roads.bend(first[-1], np.radians(turn), random.uniform(50, 70), -2 * turn)
    way = reference.rotate((200, 0), np.radians(-turn))
    beyond = np.vstack([second, roads.straight(second[-1], second[-1] + way)[1:]])
    line = np.vstack([first, beyond[1:]])
    movers = [roads.along(line, start, 9, steps=101) for start in (0, 25)]
    states = np.where(np.arange(101) < 20 + 80 * (seed % 2), SignalState.GO, SignalState.ARROW_STOP)
    lanes = [roads.lane(1, first, successors=[2]), roads.lane(2, beyond)]
    log = roads.road_scene(movers, lanes, {2: states})
    config = SimConfig(task="route", action_repeat=1, on_contact="ignore")
    sim, route = Simulator([log], config, agents=[[0]]), reference.OnRoute(log, 0, line)
    gaps = 0
    for tick in range(99):
        action = wandering_actions(route, random, drift=(seed - 3.5) * tick / 40)
        obs = sim.step([action]).obs
        route.advance(action)
        arc, offset, _ = route.place(route.me.body.xy)
        assert sim.events().route_distance[0] == pytest.approx(arc, abs=0.05 + abs(offset) / 30)
        assert column(sim, obs, "ego", "offset")[0] == pytest.approx(offset, abs=0.03)
        points = np.column_stack([column(sim, obs, "route", axis)[0] for axis in "xy"])
        np.testing.assert_allclose(points, route.route_points(ROUTE_STATIONS), atol=0.2)
        if abs(offset) < 1 and 0 < route.gap_to(1) < 30:
            lead = sim.snapshot().pool.hazards.read()[0, LEAD]
            assert obs.hazard_mask[0, LEAD]
            assert (lead["slot"], lead["gap"]) == pytest.approx((1, route.gap_to(1)), abs=0.15)
            gaps += 1
    assert gaps > 10
    assert ("red_light" in route.first) == (seed % 2 == 0)
    assert ("off_route" in route.first) == (seed in (0, 1, 6, 7))
    for name in ("red_light", "off_route"):
        step = getattr(sim.events(), f"{name}_step")[0]
        assert step == pytest.approx(route.first.get(name, -1), abs=1)


def test_rays_meet_the_same_when_their_lists_of_targets_overflow(monkeypatch):
    def rays():
        scenes = [random_scene(seed) for seed in range(4)]
        return Simulator(scenes, SimConfig(rays=21), agents=[range(5)] * 4).reset().rays

    with_room = rays()
    for room in ("WALL_ROOM", "BOX_ROOM"):
        monkeypatch.setattr(sensors, room, WIDTH + 1)  # full with a second target
    assert (with_room != 0).any(dim=1).all(dim=1).sum() > 10
    np.testing.assert_array_equal(rays(), with_room)
