"""Synthetic towns and logs, made with no library that a bare GPU host lacks."""

from dataclasses import replace

import numpy as np

from milemark.scenarios.config import TrafficConfig
from milemark.scenarios.demo.town import build_town, town_scene
from milemark.scenarios.traffic import generate_traffic
from milemark.scene import Scene
from milemark.sim.config import SimConfig
from milemark.sim.simulator import Simulator

LANE = 720  # metres that a log covers


def town(seed: int) -> Scene:
    """Build a junction or a bend, with nobody in it."""
    return town_scene(build_town(np.random.default_rng(seed)), f"town{seed}")


def logged_town(seed: int, cars: int = 24, seconds: float = 9.0) -> Scene:
    """Build a town with lights, and a log of cars that IDM has driven through it."""
    traffic = TrafficConfig(
        cars=cars, lane_per_car=LANE / cars, seconds=seconds, signals=1, erratic=0, pedestrians=0
    )
    world = generate_traffic(town(seed), traffic, seed=seed)
    sim = Simulator([world], SimConfig(task="route"), record=True)
    while sim.active.any():
        sim.step(sim.idm_actions())
    return replace(sim.played(0), id=f"town{seed}")
