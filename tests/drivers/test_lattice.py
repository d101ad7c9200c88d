"""What the planner `lattice` does in small scenes, and why `blind` or `idm` would fail them."""

from dataclasses import replace

import pytest
import torch

from milemark import Road, Scenario, Simulator, load_driver
from milemark.drivers.built_in import BUILT_IN, drive
from milemark.learn.teaching import CEILING
from milemark.metrics.outcomes import outcomes_of
from milemark.scene import SignalState
from milemark.sim.observation import ON_ROUTE
from milemark.sim.table_reading import Table, acceleration_of
from support.logs import car
from support.roads import FORK, ON, lane, road_scene, straight, through_fork

SIM = load_driver("lattice").sim


def played(scene, driver="lattice"):
    """Returns the driven agents' outcomes, and everyone's x and y [A, T, 2]."""
    sim = Simulator([scene], SIM, record=True)
    drive(sim, BUILT_IN[driver])
    places = sim.played(0).agents.position[..., :2] + scene.origin[:2]
    return [result.outcome for result in outcomes_of(sim)], places


def first_step(flags):
    assert flags.any()
    return flags.argmax()


def test_it_yields_at_an_unprotected_turn_and_then_goes():
    road = Road.junction(speed_limit=10)
    route, against = road.route("south", "west"), road.route("north", "south")
    test = Scenario(road, seconds=25)
    test.ego(route, at=route.meets(against) - 45, speed=10, distance=80)
    for seconds in (4.5, 6, 7.5, 9):
        test.add("car", against, at=against.meets(route) - 10 * seconds, speed=10)
    outcomes, places = played(scene := test.scene("turn"))
    assert outcomes == ["success"]
    assert route.locate(places[0, 90])[0] < route.meets(against)
    assert played(scene, "blind")[0] == ["collision"]


def blocked_lane(road, blocker, seconds=25):
    test = Scenario(road, seconds)
    test.ego(road.lane(0), at=10, speed=10, distance=120)
    if blocker == "cones":
        for number, offset in enumerate((-1.2, -0.4, 0.4, 1.2, 1.2)):
            test.obstacle("cone", road.lane(0), at=80 + 3 * number, offset=offset)
    else:
        test.obstacle(blocker, road.lane(0), at=80)
    return test


@pytest.mark.parametrize("oncoming", [0, 1])
@pytest.mark.parametrize("blocker", ["car", "bus", "cones"])
def test_it_passes_what_blocks_its_lane_and_returns(blocker, oncoming):
    road = Road.straight(2 - oncoming, oncoming, speed_limit=10)
    outcomes, places = played(scene := blocked_lane(road, blocker).scene("blocked"))
    assert outcomes == ["success"]
    assert abs(places[0, -2, 1]) < 0.3
    assert played(scene, "idm")[0] == ["too_slow"]


def test_a_pupil_at_the_teachers_ceiling_keeps_room_to_go_round_a_stall():
    road, teacher = Road.straight(1, 0, speed_limit=10), load_driver("lattice")
    test = Scenario(road, seconds=20)
    test.ego(road.lane(0), at=10, speed=10, distance=100)
    test.obstacle("car", road.lane(0), at=80)
    sim = Simulator([test.scene("stall")], teacher.sim)
    obs = sim.reset()
    for _ in range(60):
        table = Table(obs.manoeuvres, obs.ego, teacher.sim)
        most = acceleration_of(teacher.advise(table)[:, CEILING, ON_ROUTE])
        obs = sim.step(table.actions(torch.tensor([ON_ROUTE]), most)).obs
    assert 4 < table.metres("standing")[0, ON_ROUTE] < 7  # the shield alone allows 0.3 m


def test_it_waits_where_there_is_no_way_round():
    outcomes, places = played(blocked_lane(Road.straight(1, 0), "car").scene("narrow"))
    assert outcomes == ["too_slow"]
    assert 60 < places[0, -2, 0] < 75


def test_it_lets_oncoming_traffic_by_before_it_passes():
    road = Road.straight(speed_limit=10)
    test, against = blocked_lane(road, "car", seconds=35), road.lane(-1)
    for x in (150, 175, 200):
        test.add("car", against, at=against.length - x, speed=10)
    outcomes, places = played(test.scene("oncoming"))
    assert outcomes == ["success"]
    pulls_out = first_step(places[0, :, 1] > 1.2)
    assert places[-1, pulls_out, 0] < places[0, pulls_out, 0] + 5


@pytest.mark.parametrize("reason", ["queue", "red light"])
def test_it_waits_behind_those_who_wait(reason):
    free_lane = lane(9, straight((-150, 3.5), (400, 3.5)))
    places = (-4, -11, -18) if reason == "queue" else (-4,)
    waiting = [car(x, speed=0, steps=201) for x in places]
    lights = {ON: SignalState.STOP} if reason == "red light" else None
    scene = road_scene([through_fork(ON, 70, steps=201), *waiting], [*FORK, free_lane], lights)
    outcomes, xy = played(replace(scene, chosen=(0,)))
    assert outcomes == ["too_slow"]
    assert places[-1] - 12 < xy[0, -2, 0] < places[-1] - 4
    assert abs(xy[0, :-1, 1]).max() < 0.5


def test_it_puts_off_its_routes_lane_change_until_there_is_room():
    road = Road.straight(2, 0, speed_limit=12)
    test = Scenario(road, seconds=25)
    test.ego(road.lane(0).changing_lane(30, 3.5, over=30), at=10, speed=12, distance=180)
    for at in (10, 19):
        test.add("car", road.lane(1), at=at, speed=12)
    outcomes, places = played(scene := test.scene("change"))
    assert outcomes == ["success"]
    assert places[0, -2, 1] == pytest.approx(3.5, abs=0.3)
    assert played(scene, "blind")[0] == ["collision"]


def test_it_gets_a_bus_round_a_corner_to_the_right():
    road = Road.junction(length=150, speed_limit=10)
    test = Scenario(road, seconds=25)
    test.ego(road.route("south", "east"), at=100, speed=8, distance=100, kind="bus")
    assert played(test.scene("bus"))[0] == ["success"]


def test_four_cars_that_arrive_together_all_cross_a_four_way_stop():
    arms = ("south", "east", "north", "west")
    road = Road.junction(length=150, stop_signs=arms, speed_limit=10)
    test = Scenario(road, seconds=45)
    test.ego(road.route("south", "north"), at=120, speed=8, distance=70)
    for number in (1, 2, 3):
        test.traffic("car", road.route(arms[number], arms[number - 2]), at=120, speed=8)
    scene = test.scene("tie")
    missions = tuple(replace(mission, distance=70) for mission in scene.missions)
    outcomes, _ = played(replace(scene, missions=missions, chosen=(0, 1, 2, 3)))
    assert outcomes == ["success"] * 4
