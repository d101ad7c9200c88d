"""Generated cars that can go no further leave the world."""

from dataclasses import replace

import numpy as np
import pytest

from milemark import SimConfig, Simulator, TrafficConfig, generate_traffic
from support.driving import drive_out, hold
from support.roads import edge, lane, road_scene, straight

ROUTE = SimConfig(task="route")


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
    term = list(ROUTE.reward_weights).index("gridlock")
    cost = sum(result.reward_terms[:, term].sum() for result in results)
    assert cost == -expected * ROUTE.route_reward.gridlock
    assert not sim.mileage().incidents.any()
    if not clears:  # they have stood for 3.6 s, of the 20 s after which the charge is whole
        waiting = results[-1].reward_terms[:, list(ROUTE.reward_weights).index("waiting")]
        assert waiting.tolist() == pytest.approx([-3.6 / 20 * 0.12] * 2, rel=0.01)
