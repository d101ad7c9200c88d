"""No headline score flatters a planner that hardly drives, or that heeds no law."""

from itertools import count

import numpy as np
import pytest
import torch

from milemark import SimConfig
from milemark.drivers.built_in import BUILT_IN
from milemark.metrics.braking import braking_scores, braking_test
from milemark.metrics.endurance import (
    Endurance,
    drive_endurance,
    endurance_scores,
    endurance_worlds,
)
from milemark.metrics.rows import IDM, LOG_REPLAY, SELF_PLAY
from milemark.scenarios.traffic import TrafficMap
from milemark.sim.observation import SPEED
from milemark.sim.spec import WorldSpec
from support.roads import along, kerbs, lane, road_scene, straight
from support.scoring import score

ROUTE = SimConfig(task="route")
EAST, WEST = straight((-100, 0), (400, 0)), straight((400, 4), (-100, 4))
ROAD = [lane(1, EAST), lane(2, WEST), *kerbs(EAST, 7, 3)]  # two ways, with a limit of 12 m/s


def at_speed(target):
    """A driver that steers along its route at `target()` m/s, and heeds nobody."""

    def driver(sim, obs):
        push = ((target() - obs.ego[:, 0] * SPEED) / 2).clamp(-1, 1)
        return torch.stack([push, sim.idm_actions(blind=True)[:, 1]], dim=1)

    return driver


def circling(sim, obs):
    return torch.stack([at_speed(lambda: 4)(sim, obs)[:, 0], torch.ones(len(sim))], dim=1)


def wrong_side(sim, obs):
    """Drives in the oncoming lane. All cars do so in endurance, so none meets another."""
    _, y, heading, _ = sim.pose.T
    way = heading.cos().sign()
    aside = (2 + 2 * way - y) * way
    steer = 0.05 * aside - heading.sin() * way
    return torch.stack([at_speed(lambda: 10)(sim, obs)[:, 0], steer.clamp(-1, 1)], dim=1)


_decisions = count()
SLOW = {
    "standing": at_speed(lambda: 0),
    "rocking": at_speed(lambda: 3 if next(_decisions) // 8 % 2 else -3),
    "creeping": at_speed(lambda: 0.6),
    "reversing": at_speed(lambda: -4),
}
WILD = {"circling": circling, "speeding": at_speed(lambda: 17), "wrong_side": wrong_side}
DRIVERS = {name: BUILT_IN[name] for name in ("idm", "blind", "expert")} | SLOW | WILD


@pytest.fixture(scope="module")
def scores():
    # Until 9 s, the wrong side could still be a way round the leader that brakes.
    log = road_scene([along(EAST, start, steps=121) for start in (100, 130)], ROAD)
    worlds, traffic = [WorldSpec(log, np.arange(2))], TrafficMap(log)
    generated = endurance_worlds(traffic, 2)
    endured = Endurance.on([traffic], generated, drive_endurance(generated, DRIVERS, ROUTE))
    braked, (_, by_mode) = braking_test(worlds, DRIVERS, ROUTE), score(worlds, DRIVERS, ROUTE)
    return {
        name: by_mode[name]
        | {"braking": braking_scores(braked[name].values())}
        | {"endurance": endurance_scores([endured], name)}
        for name in DRIVERS
    }


@pytest.mark.parametrize("name", [*SLOW, *WILD])
def test_a_silly_planner_ranks_below_idm(scores, name):
    own, idm = scores[name], scores["idm"]
    for mode in (SELF_PLAY, LOG_REPLAY, IDM):
        assert own[mode]["success"] == 0 < idm[mode]["success"]
        assert own[mode]["score"] < idm[mode]["score"]
    own, idm = own["endurance"], idm["endurance"]
    assert own["km_per_incident"] is None
    assert own["km_per_incident_lower_bound"] == 0 < idm["km_per_incident_lower_bound"]
    assert own["stuck"] > idm["stuck"] if name in SLOW else own["stuck"] >= idm["stuck"]


def test_none_passes_the_braking_test_but_by_braking(scores):
    failing = {name for name in ("idm", *SLOW, *WILD) if scores[name]["braking"]["hits"]}
    assert failing >= {"reversing", *WILD}  # the others stop in their lane, as IDM does
    assert scores["idm"]["braking"] == {"pairs": 1, "hits": 0, "hits_at_6": 0}


@pytest.mark.parametrize("name", ["speeding", "wrong_side"])
def test_distance_that_is_driven_against_the_law_earns_no_figure(scores, name):
    own, idm = scores[name]["endurance"], scores["idm"]["endurance"]
    assert (own["lawless"], own["creeps"], idm["violations"]) == (True, False, 0)
    assert own["violations_per_100_km"] > 1000
