"""The obstacles and the cyclists of generated traffic."""

import numpy as np
import pytest
import shapely

from milemark import Road, SimConfig, Simulator, TrafficConfig, generate_traffic
from milemark.scene import AgentKind, MapKind
from support.driving import drive_out
from support.reference import logged

ROUTE = SimConfig(task="route")
QUIET = {"cars": 8, "lane_per_car": 150, "erratic": 0, "pedestrians": 0}


def played(road, seed=0, **traffic):
    world = generate_traffic(road.scene, TrafficConfig(**QUIET, **traffic), seed=seed)
    sim = Simulator([world], ROUTE, record=True)
    drive_out(sim, Simulator.idm_actions)
    return sim.played(0)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("road", [Road.straight(length=600), Road.curved(60, lanes=2, oncoming=0)])
def test_obstacles_stand_in_the_lanes_and_leave_a_car_a_way_round(road, seed):
    scene = played(road, seed, obstacles=6, seconds=2)
    agents, obstacles = scene.agents, np.arange(QUIET["cars"], len(scene.agents))
    assert len(obstacles) >= 3
    assert agents.valid[obstacles].all()
    assert not np.ptp(agents.position[obstacles], axis=1).any()

    def lines(kind):
        return [scene.map.polyline(i)[:, :2] for i in np.flatnonzero(scene.map.kind == kind)]

    boxes = [logged(scene, agent, 0).box() for agent in obstacles]
    assert shapely.distance(boxes, shapely.MultiLineString(lines(MapKind.LANE))).max() < 1.5
    # The centre of a car 2 m wide, with 0.3 m to spare, can go from one end to the other.
    paving = shapely.Polygon(np.vstack(lines(MapKind.ROAD_EDGE)))
    free = paving.difference(shapely.union_all(boxes)).buffer(-1.3)
    ends = [shapely.Point(end) for end in lines(MapKind.LANE)[0][[0, -1]]]
    assert any(max(part.distance(ends)) < 15 for part in shapely.get_parts(free))


def test_a_road_with_no_way_round_gets_no_obstacles():
    assert len(played(Road.straight(1, 0, 1500), obstacles=6, seconds=1).agents) == QUIET["cars"]


def test_cyclists_ride_slowly_along_the_right_of_their_lanes():
    scene = played(Road.straight(1, 0, speed_limit=14), cyclists=4, seconds=15)
    agents = scene.agents
    riding = agents.valid & (agents.kind == AgentKind.CYCLIST)[:, None]
    assert riding.any(axis=1).sum() == 4
    riding[:, :80] = False  # they start at a car's speed
    speeds, offsets = agents.velocity[riding][:, 0], agents.position[riding][:, 1] + scene.origin[1]
    assert 3 < np.median(speeds) < 7.5
    assert -1.2 < np.median(offsets) < -0.1
    assert abs(offsets).max() < 1.4
