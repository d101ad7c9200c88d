"""Endurance: how far a driver gets between incidents, driving all of the generated traffic."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from milemark.base.arrays import Array
from milemark.base.hashing import seed_of
from milemark.drivers.built_in import Driver, start_drive
from milemark.metrics.resampling import resampling_weights
from milemark.scenarios.config import TrafficConfig
from milemark.scenarios.traffic import NoTraffic, TrafficMap
from milemark.scene import TIME_STEP
from milemark.sim.config import SimConfig
from milemark.sim.memory.bank import MapBank
from milemark.sim.results import Mileage
from milemark.sim.simulator import Simulator
from milemark.sim.spec import WorldSpec

SECONDS = 60.0
# A world outlasts the drive by more than a step, so that it is not reset before it is read.
TRAFFIC = TrafficConfig(
    cars=30,
    lane_per_car=50,
    seconds=SECONDS + 5,
    erratic=0,
    pedestrians=0,
    jitter=0,
    clear_gridlocks=False,
)
NONE_SEEN = 3.0  # the most incidents, at 95%, that a drive without any could have been due


class Endurance(NamedTuple):
    """What some worlds came to."""

    sums: dict[str, Array]  # by driver, [worlds, 7]: the cars, and the sums of their `Mileage`
    lane_metres: float  # of the maps
    left_out_metres: float

    @classmethod
    def on(cls, maps: Sequence[TrafficMap], sums: dict[str, Array]) -> "Endurance":
        metres = sum(traffic.survey.metres for traffic in maps)
        return cls(sums, metres, metres - sum(traffic.survey.drivable_metres for traffic in maps))


def endurance_worlds(traffic: TrafficMap, count: int) -> list[WorldSpec]:
    """Up to so many worlds on one map, around each of its junctions in turn."""
    specs, centres = [], len(traffic.centres)
    for number in range(count if centres else 0):
        seed = seed_of("endurance", traffic.scene.id, number) % 2**31
        try:
            specs.append(traffic.world(TRAFFIC, seed, centre=number % centres))
        except NoTraffic:
            continue
    return specs


def drive_endurance(
    specs: Sequence[WorldSpec],
    drivers: Mapping[str, Driver],
    config: SimConfig,
    device: str = "cpu",
    bank: MapBank | None = None,
) -> dict[str, Array]:
    """Let each driver drive every car of these worlds. Return `Endurance.sums`."""
    sums = {}
    if specs and drivers:
        settings = replace(config, on_contact="remove", start_step=0)
        sim = Simulator(specs, settings, device, bank=bank)
        for name, driver in drivers.items():
            obs = start_drive(sim, driver)
            for _ in range(math.ceil(SECONDS / (config.action_repeat * TIME_STEP) - 1e-9)):
                obs = sim.step(driver(sim, obs), restart=True).obs
            columns = [np.ones(len(sim)), *sim.mileage()]
            sums[name] = np.column_stack([np.bincount(sim.world, column) for column in columns])
    return sums


def endurance_scores(parts: Sequence[Endurance], driver: str) -> dict[str, Any] | None:
    """One driver's figures, with an interval from resampling worlds; None if it drove in none."""
    worlds = [part.sums[driver] for part in parts if driver in part.sums]
    if not worlds:
        return None
    cars, *columns = (resampling_weights(sum(map(len, worlds))) @ np.concatenate(worlds)).T
    resampled = Mileage(*columns)  # the first of each is the sample itself
    total = Mileage(*(column[0] for column in columns))
    km, incidents = total.metres / 1000, int(total.incidents)
    most, least = np.percentile(
        resampled.incidents[1:] / resampled.metres[1:].clip(1) * 1000, [97.5, 2.5]
    )
    left_out = sum(part.left_out_metres for part in parts)
    return {
        "km": float(km),
        "incidents": incidents,
        "km_per_incident": float(km / incidents) if incidents else None,
        "km_per_incident_interval": [
            float(1 / most if incidents else km / NONE_SEEN),
            float(1 / least) if least else None,
        ],
        "mean_speed": float(total.metres / max(total.seconds, TIME_STEP)),
        "stuck": float(total.was_stuck / cars[0]),
        "red_light": float(total.red_lights_run / total.lights_passed)
        if total.lights_passed
        else None,
        "lights_passed": int(total.lights_passed),
        "worlds": sum(map(len, worlds)),
        "cars": round(cars[0]),
        "lanes_left_out": left_out / sum(part.lane_metres for part in parts),
    }
