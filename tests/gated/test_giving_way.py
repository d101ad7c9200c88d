"""Other vehicles' paths at a junction, who has priority, and the ceilings."""

import numpy as np
import pytest
import torch

from milemark import Simulator
from milemark.gated.ceilings import CONTACT, LEAD
from milemark.gated.conflict_zones import ENTERED, NEXT, PRIORITY
from milemark.gated.layout import CEILING_SLOTS
from milemark.gated.observation import GatedSimConfig
from milemark.gated.policy import unpacked
from milemark.readers.polylines import Polyline
from milemark.scene import MapKind, SignalState
from support.driving import coast, drive_out, hold
from support.gated import gated_column
from support.logs import car
from support.roads import FORK, ON, along, bend, edge, lane, road_scene, straight, through_fork

ROUTE = GatedSimConfig(task="route")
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


def ceilings_of(obs):
    return unpacked(obs.extra)["ceilings"]


def filled_paths(obs):
    return unpacked(obs.extra)["paths"][0].any(dim=1).nonzero().flatten().tolist()


def within_ceilings(sim, rules=CEILING_SLOTS):
    """Speed up as far as these ceilings allow, and steer by pure pursuit."""
    obs = sim.observe()
    ceilings = ceilings_of(obs)[:, [CEILING_SLOTS.index(rule) for rule in rules], 0]
    push = ceilings.amin(dim=1).clamp(max=0.4).maximum(hold(sim)[:, 0])
    return torch.stack([push, gated_column(obs, "ego", "route_steer")], dim=1)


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
    filled = filled_paths(sim.observe())
    assert filled == ([] if slot is None else [slot])


def test_a_path_is_placed_by_the_gaps_of_both_cars():
    sim = junction(own_car(AHEAD, -16), from_the_left(30))
    paths = unpacked(sim.observe().extra)["paths"]
    gap, its_gap = (7.5 / paths[0, NEXT, place].item() - 10 for place in (0, 3))
    assert gap == pytest.approx(16 - 2 - 2 - 1 - 0.6, abs=0.05)  # its side, and the clearance
    assert its_gap == pytest.approx(32 - 2 - 1, abs=0.05)


def test_a_car_that_has_stopped_keeps_its_path_and_one_in_that_path_is_told():
    stopping = from_the_left(14, speed=np.interp(np.arange(121), [0, 20], [6, 0]))
    sim = junction(own_car(AHEAD, -17), stopping)
    for _ in range(10):
        obs = sim.step(coast(sim)).obs
    assert filled_paths(obs) == [ENTERED]
    assert gated_column(obs, "paths", "speed")[0, ENTERED] == 0
    assert 0 < gated_column(obs, "paths", "recency")[0, ENTERED] < 1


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
    assert ceilings_of(obs)[0, CEILING_SLOTS.index(rule), 0] < 0


def test_a_stalled_car_lowers_the_ceiling_even_while_another_hides_it():
    def ceiling(*others):
        log = road_scene([through_fork(ON, 60, 15), through_fork(ON, 45, 15), *others], FORK)
        return ceilings_of(Simulator([log], ROUTE, agents=[[0]]).observe())[0, LEAD, 0]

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
    assert (ceilings_of(sim.observe())[0, CONTACT, 0] < 0) == must_brake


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
