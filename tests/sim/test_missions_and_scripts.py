"""Drives that have no log, agents that react to the ego, and tracks that replace a log."""

from dataclasses import replace

import numpy as np
import pytest

from milemark import MilemarkError, SimConfig, Simulator, WorldSpec
from milemark.geometry.bodies import moving_fields
from milemark.metrics.outcomes import outcomes_of
from milemark.scene import Cue, Mission, Script, Trigger
from support.driving import coast, drive_out, hold
from support.logs import car
from support.roads import along, lane, road_scene, straight

ROUTE = SimConfig(task="route")
EAST = straight((0, 0), (400, 0))


def authored(other, path=None, triggers=(), distance=80):
    """An ego at 10 m/s with a mission, and another whose log is only its first state."""
    movers = [car(10, steps=101, invalid=range(1, 101)), other]
    scene = road_scene(movers, [lane(1, EAST)])
    origin = scene.origin[:2]
    scripts = (Script(1, (path - origin).astype(np.float32), triggers),) if path is not None else ()
    mission = Mission(0, (EAST[20:] - origin).astype(np.float32), distance)
    return replace(scene, ego=0, missions=(mission,), scripts=scripts)


def played(scene, driver):
    sim = Simulator([WorldSpec(scene, np.arange(1))], ROUTE, record=True)
    drive_out(sim, driver)
    return outcomes_of(sim)[0].outcome, sim.played(0).agents.position[..., :2] + scene.origin[:2]


@pytest.mark.parametrize(
    ("driver", "distance", "expected"),
    [
        (coast, 99, "success"),
        (coast, 101, "too_slow"),
        (hold, 80, "too_slow"),
        (Simulator.expert_actions, 99, "success"),
    ],
)
def test_a_mission_needs_its_whole_distance(driver, distance, expected):
    assert (
        played(authored(car(0, 50, speed=0, steps=101), distance=distance), driver)[0] == expected
    )


def test_a_cut_in_begins_at_its_gap_and_keeps_its_rates():
    path = straight((50, 3.5), (400, 3.5))
    cut_in = Trigger(Cue.EGO_GAP, 20, offset=-3.5, lateral_speed=2.0)
    stop = Trigger(Cue.TIME, 5.6, speed=0.0, acceleration=5.0)
    other = car(50, 3.5, speed=5, steps=101, invalid=range(1, 101))
    outcome, xy = played(authored(other, path, (cut_in, stop)), coast)
    assert outcome == "collision"
    # The gap is 20 m at 4 s.
    assert xy[1, [39, 50, 65], 1] == pytest.approx([3.5, 1.5, 0], abs=0.25)
    assert xy[1, 67, 0] == pytest.approx(50 + 5 * 5.6 + 2.5, abs=0.1)


def test_a_pedestrian_waits_for_an_ego_that_never_comes():
    walker = car(
        60, -4, np.pi / 2, 0, steps=101, kind=2, size=(0.6, 0.6, 1.7), invalid=range(1, 101)
    )
    scene = authored(walker, straight((60, -4), (60, 8)))
    point = tuple((60, 0) - scene.origin[:2])
    steps_out = Trigger(Cue.EGO_ARRIVAL, 2.0, point, speed=2.0, acceleration=20)
    scene = replace(scene, scripts=(replace(scene.scripts[0], triggers=(steps_out,)),))
    assert played(scene, coast)[0] == "collision"
    assert played(scene, hold)[1][1, -1] == pytest.approx([60, -4], abs=0.01)


def test_each_world_can_replace_a_track_without_packing_anything():
    scene = road_scene([along(EAST, 10), car(40, 20, speed=0, steps=61)], [lane(1, EAST)])
    sim = Simulator([WorldSpec(scene, np.arange(1))] * 3, ROUTE, record=True)
    states = np.stack([moving_fields(scene)[:, :, 1]] * 3)
    states[:2, :, 1] -= 20  # onto the lane
    sim.override_tracks([1, -1, 1], states)
    sim.reset()
    drive_out(sim, coast)
    assert sim.events().hit_agent.tolist() == [1, -1, -1]
    assert len(sim.bank.worlds) == 1
    assert sim.played(0).agents.position[1, 5, 1] + scene.origin[1] == pytest.approx(0)
    with pytest.raises(MilemarkError, match="does not replay"):
        sim.override_tracks([0, -1, -1], states)
