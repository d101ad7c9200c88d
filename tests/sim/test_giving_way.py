"""Other vehicles' paths at a junction, who has priority, the ceilings, and gridlocks."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from milemark.sim.observe.ceilings import CONTACT, LEAD
from milemark.sim.observe.paths import ENTERED, NEXT, PRIORITY

from milemark import SimConfig, Simulator, TrafficConfig, generate_traffic
from milemark.readers.polylines import Polyline
from milemark.scene import MapKind, SignalState
from milemark.sim.observation import CEILING_SLOTS
from support.driving import coast, column, drive_out, hold
from support.logs import car
from support.roads import FORK, ON, along, bend, edge, lane, road_scene, straight, through_fork

ROUTE = SimConfig(task="route")
# Eastward up to x = -10, and then on or to the left. One lane comes the other way, and one crosses.
APPROACH = straight((-100, -2), (-10, -2))
AHEAD = straight((-10, -2), (200, -2))
TURN = np.vstack([bend((-10, -2), 0, 12, 90), straight((2, 10.5), (2, 200))])
ONCOMING, SOUTHWARD = straight((150, 2), (-200, 2)), straight((-2, 150), (-2, -200))
JUNCTION = [
    lane(1, APPROACH, successors=[2, 3]),
    lane(2, AHEAD),
    lane(3, TURN),
    lane(4, ONCOMING),
    lane(5, straight((-2, 150), (-2, 10)), successors=[6]),
    lane(6, straight((-2, 10), (-2, -200))),
]
SIGN = Polyline(MapKind.STOP_SIGN, [(-11, -5)], controls=[2, 3])
ITS_SIGN = Polyline(MapKind.STOP_SIGN, [(-5, 11)], controls=[6])


def own_car(way, x, speed=5.0):
    return along(np.vstack([APPROACH, way[1:]]), 100 + x, speed, steps=121)


def oncoming(x, speed=10.0):
    return along(ONCOMING, 150 - x, speed, steps=121)


def from_the_left(y, speed=10.0):
    return along(SOUTHWARD, 150 - y, speed, steps=121)


def junction(*movers, extra=(), lights=None):
    return Simulator([road_scene(movers, [*JUNCTION, *extra], lights)], ROUTE, agents=[[0]])


def within_ceilings(sim, rules=CEILING_SLOTS):
    """Speed up as far as these ceilings allow, and steer by pure pursuit."""
    obs = sim.observe()
    ceilings = obs.ceilings[:, [CEILING_SLOTS.index(rule) for rule in rules], 0]
    push = ceilings.amin(dim=1).clamp(max=0.4).maximum(hold(sim)[:, 0])
    return torch.stack([push, torch.from_numpy(column(sim, obs, "ego", "route_steer"))], dim=1)


@pytest.mark.parametrize(
    ("way", "other", "options", "slot"),
    [
        (TURN, oncoming(35), {}, PRIORITY),
        (TURN, oncoming(35), {"lights": {3: SignalState.GO}}, PRIORITY),
        (TURN, oncoming(60, speed=5), {}, NEXT),  # there is time to cross
        (AHEAD, oncoming(35), {}, None),
        (AHEAD, from_the_left(30), {}, NEXT),
        (AHEAD, from_the_left(30), {"extra": [SIGN]}, PRIORITY),
        (TURN, from_the_left(35), {}, PRIORITY),
        (TURN, from_the_left(35), {"lights": {3: SignalState.GO}}, NEXT),  # it will have red
        (AHEAD, from_the_left(30), {"extra": [SIGN, ITS_SIGN]}, NEXT),
        (TURN, from_the_left(35), {"lights": {6: SignalState.STOP}}, NEXT),
        (TURN, from_the_left(35), {"lights": {6: SignalState.GO}}, PRIORITY),
        (AHEAD, from_the_left(-10), {}, None),  # it has passed
        (AHEAD, from_the_left(8, speed=0), {}, None),  # it may be parked
    ],
)
def test_one_who_turns_or_has_a_sign_gives_way(way, other, options, slot):
    sim = junction(own_car(way, -16), other, **options)
    filled = sim.observe().path_mask[0].nonzero().flatten().tolist()
    assert filled == ([] if slot is None else [slot])


def test_a_path_is_placed_by_the_gaps_of_both_cars():
    sim = junction(own_car(AHEAD, -16), from_the_left(30))
    obs = sim.observe()
    gap, its_gap = (7.5 / obs.paths[0, NEXT, place].item() - 10 for place in (0, 3))
    assert gap == pytest.approx(16 - 2 - 2 - 1 - 0.6, abs=0.05)  # its side, and the clearance
    assert its_gap == pytest.approx(32 - 2 - 1, abs=0.05)


def test_a_car_that_has_stopped_keeps_its_path_and_one_in_that_path_is_told():
    stopping = from_the_left(14, speed=np.interp(np.arange(121), [0, 20], [6, 0]))
    sim = junction(own_car(AHEAD, -17), stopping)
    for _ in range(10):
        obs = sim.step(coast(sim)).obs
    assert obs.path_mask[0].nonzero().flatten().tolist() == [ENTERED]
    assert column(sim, obs, "paths", "speed")[0, ENTERED] == 0
    assert 0 < column(sim, obs, "paths", "recency")[0, ENTERED] < 1


@pytest.mark.parametrize("heeds", [True, False])
def test_a_left_turn_within_the_ceilings_waits_for_oncoming_traffic_and_then_goes(heeds):
    sim = junction(own_car(TURN, -20), oncoming(36), oncoming(52))
    drive_out(sim, within_ceilings if heeds else lambda sim: sim.idm_actions(blind=True))
    assert (sim.events().collision_step[0] == -1) == heeds
    assert (sim.pose[0, 1] > 10) == heeds


@pytest.mark.parametrize(
    ("rule", "others", "extra", "lights", "x"),
    [
        ("lead", [car(20, speed=0, steps=151)], [], None, 20 - 4.5),
        ("light", [], [], {ON: SignalState.STOP}, -1.5),
        ("bend", [], [edge((60, -20), (60, 20))], None, 60 - 2),
        ("bend", [], [edge((40, -6), (80, 6))], None, 60 - 5),  # its corner meets this one first
    ],
)
def test_within_the_ceilings_a_car_comes_to_rest_before_what_is_in_its_way(
    rule, others, extra, lights, x
):
    log = road_scene([through_fork(ON, 40, steps=151), *others], [*FORK, *extra], lights)
    sim = Simulator([log], ROUTE, agents=[[0]])
    for _ in range(49):
        obs = sim.step(within_ceilings(sim)).obs
    assert sim.active.all()
    assert sim.pose[0, 3] == pytest.approx(0, abs=0.01)
    assert x - 6 < sim.pose[0, 0] + log.origin[0] < x
    assert obs.ceilings[0, CEILING_SLOTS.index(rule), 0] < 0


def test_a_stalled_car_lowers_the_ceiling_even_while_another_hides_it():
    def ceiling(*others):
        log = road_scene([through_fork(ON, 60, 15), through_fork(ON, 45, 15), *others], FORK)
        return Simulator([log], ROUTE, agents=[[0]]).observe().ceilings[0, LEAD, 0]

    assert ceiling(car(-26, speed=0, steps=61)) < 0 < ceiling()


@pytest.mark.parametrize(
    ("other", "must_brake"),
    [
        (car(-2, -2, speed=0, steps=121), True),  # 3 m between the bumpers
        (car(8, -2, speed=0, steps=121), False),
        (car(-7, 0.15, speed=0, steps=121), False),  # it is passed at 0.15 m, which does not shrink
        (car(-13.5, -2, speed=9, steps=121), False),  # behind
        (from_the_left(8, speed=8), True),  # it could no longer stop before the route
        (from_the_left(8, speed=2), False),
    ],
)
def test_the_contact_ceiling_brakes_for_where_another_could_come_to_rest(other, must_brake):
    sim = junction(own_car(AHEAD, -9, speed=6), other)
    assert (sim.observe().ceilings[0, CONTACT, 0] < 0) == must_brake


def test_cars_that_only_heed_the_lead_meet_in_a_junction_and_the_contact_ceiling_prevents_it():
    logs = [
        road_scene([own_car(way, -16, speed=3), from_the_left(y, speed=3)], JUNCTION)
        for way in (AHEAD, TURN)
        for y in range(8, 22)
    ]

    def collisions(*rules):
        sim = Simulator(logs, ROUTE, agents=[[0, 1]] * len(logs))
        drive_out(sim, lambda sim: within_ceilings(sim, rules))
        return (sim.events().collision_step >= 0).sum()

    assert collisions("bend", "lead", "contact") == 0
    assert collisions("bend", "lead") > 10


@pytest.mark.parametrize(("its_y", "keeps_clear"), [(12, True), (60, False)])
def test_a_car_that_could_not_clear_a_junction_waits_before_anothers_path(its_y, keeps_clear):
    halting = np.interp(np.arange(121), [0, 20], [2, 0])  # each comes to rest after 2 m
    sim = junction(own_car(AHEAD, -25), own_car(AHEAD, 2, halting), from_the_left(its_y, halting))
    for _ in range(35):
        sim.step(within_ceilings(sim))
    nose = sim.pose[0, 0] + sim.scenes[0].origin[0] + 2
    assert sim.pose[0, 3] == pytest.approx(0, abs=0.01)
    assert (nose < -3) == keeps_clear  # where the other's path begins


def test_generated_cars_leave_before_a_road_edge_that_ends_their_lane():
    road = road_scene([], [lane(1, straight((0, 0), (150, 0))), edge((153.5, -9), (153.5, 9))])
    world = generate_traffic(road, TrafficConfig(erratic=0, pedestrians=0))
    sim = Simulator([world], ROUTE)
    results = drive_out(sim, Simulator.idm_actions)
    assert sum(result.truncated.sum() for result in results[:120]) == len(sim)


@pytest.mark.parametrize(
    ("clears", "face_to_face", "expected"), [(True, True, 2), (False, True, 0), (True, False, 0)]
)
def test_cars_that_block_each_other_are_taken_away_and_a_queue_is_not(
    clears, face_to_face, expected
):
    lanes = [lane(1, straight((0, 0), (300, 0))), lane(2, straight((300, 4), (0, 4)))]
    road = road_scene([], lanes)
    traffic = TrafficConfig(cars=2, erratic=0, pedestrians=0, jitter=0, clear_gridlocks=clears)
    world = generate_traffic(road, traffic)
    eastward, westward = (
        world.traffic.car_spawns[world.traffic.car_spawns["cos"] * way > 0][:1].copy()
        for way in (1, -1)
    )
    spawns = np.concatenate([eastward, westward if face_to_face else eastward])
    spawns["speed"], spawns["y"] = 0, 2 - road.origin[1]
    spawns["x"] = np.array([146, 154]) - road.origin[0]
    sim = Simulator([world._replace(traffic=replace(world.traffic, car_spawns=spawns))], ROUTE)
    results = [sim.step(hold(sim)) for _ in range(12)]
    assert sum(result.terminated.sum() for result in results) == expected
    cost = sum(result.reward_terms[:, -2].sum() for result in results)
    assert cost == -expected * ROUTE.route_reward.gridlock
    assert not sim.mileage().incidents.any()
