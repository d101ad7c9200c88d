"""Drivers are for vehicles. Others move by the expert, or by the actions of the caller."""

import pytest

from milemark import MilemarkError, SimConfig, Simulator
from milemark.drivers.built_in import BUILT_IN, drive
from support.logs import KERBS, LANES, car, scene

ROUTE = SimConfig(task="route")


def beside_a_car(kind, config=ROUTE):
    log = scene([car(), car(y=4, speed=1.5, kind=kind)], edges=KERBS, lanes=LANES)
    return Simulator([log], config, agents=[[0, 1]])


@pytest.mark.parametrize(("kind", "name"), [(2, "pedestrian"), (3, "cyclist")])
def test_a_driver_is_refused_an_agent_that_is_no_vehicle(kind, name):
    with pytest.raises(MilemarkError, match=f"s/2 is of the kind {name}"):
        drive(beside_a_car(kind), BUILT_IN["idm"])


def test_the_expert_walks_a_pedestrian_along_its_log():
    sim = beside_a_car(2)
    drive(sim, BUILT_IN["expert"])
    assert sim.events().ade[1] < 0.1


@pytest.mark.parametrize("method", ["idm_actions", "pursuit_actions"])
def test_the_simulators_own_drivers_are_refused_a_pedestrian(method):
    assert getattr(beside_a_car(1), method)().shape == (2, 2)
    with pytest.raises(MilemarkError, match="s/2 is of the kind pedestrian"):
        getattr(beside_a_car(2), method)()
