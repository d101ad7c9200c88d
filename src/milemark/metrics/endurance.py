"""Endurance: how far a driver gets between incidents, driving all of the generated traffic."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from milemark.base.arrays import Array
from milemark.base.hashing import seed_of
from milemark.drivers.batches import world_batches
from milemark.drivers.built_in import Driver, start_drive
from milemark.metrics.endurance_rules import creeps, independent_units, is_lawless
from milemark.metrics.resampling import event_rate_interval
from milemark.scenarios.config import TrafficConfig
from milemark.scenarios.traffic import NoTraffic, TrafficMap
from milemark.scene import TIME_STEP
from milemark.sim.backends.devices import torch_device
from milemark.sim.config import SimConfig
from milemark.sim.memory.bank import MapBank
from milemark.sim.memory.packing import Packer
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
# A figure for km per incident rests on either of these. With less there is only a lower bound.
MIN_INCIDENTS, MIN_KM = 35, 5000.0
INCIDENTS_PER_COLLISION = 2  # one for each car


class Incident(NamedTuple):
    world: int
    agent: int
    step: int  # of the decision after which it happened
    outcome: str


class Endurance(NamedTuple):
    """What some worlds came to."""

    worlds: list[str]  # their ids
    sums: dict[str, Array]  # by driver, a row for each world: its cars, and their summed `Mileage`
    metres: dict[str, tuple[float, float]]  # by map id: of all its lanes, and of those left out

    @classmethod
    def on(
        cls, maps: Sequence[TrafficMap], specs: Sequence[WorldSpec], sums: dict[str, Array]
    ) -> "Endurance":
        surveys = {traffic.scene.id: traffic.survey for traffic in maps}
        metres = {name: (s.metres, s.metres - s.drivable_metres) for name, s in surveys.items()}
        return cls([spec.scene.id for spec in specs], sums, metres)


def endurance_worlds(traffic: TrafficMap, count: int, first: int = 0) -> list[WorldSpec]:
    """Return up to `count` of a map's worlds, from number `first`, around each junction in turn."""
    specs, centres = [], len(traffic.centres)
    for number in range(first, first + count) if centres else ():
        seed = seed_of("endurance", traffic.scene.id, number) % 2**31
        try:
            specs.append(traffic.world(TRAFFIC, seed, centre=number % centres))
        except NoTraffic:
            continue
    return specs


def _incidents(sim: Simulator, endings: Array) -> list[Incident]:
    """`endings` [decisions, 3, N] say who collided, who left the road, and whose life ended."""
    agents, ticks = sim.agent.tolist(), sim.config.action_repeat
    outcomes = ("collision", "offroad", "off_route")
    return [
        Incident(int(sim.world[row]), agents[row], k * ticks, outcomes[endings[k, :, row].argmax()])
        for k, row in np.argwhere(endings[:, 2]).tolist()
    ]


def drive_endurance(
    specs: Sequence[WorldSpec],
    drivers: Mapping[str, Driver],
    config: SimConfig,
    device: str = "cpu",
    packer: Packer | None = None,
    watch: Callable[[str, Simulator, list[Incident]], None] | None = None,
) -> dict[str, Array]:
    """Let each driver drive every car of these worlds. Return `Endurance.sums`.

    Generated cars have no log to give away, so worlds of one map may share a planner's call.
    `watch` is given a driver's name, the recorded drive and its incidents, when it is over.
    """
    settings = replace(config, on_contact="remove", start_step=0)
    sums: dict[str, list[Array]] = {}
    for batch in world_batches([spec.scene for spec in specs]):
        bank = MapBank(torch_device(device), packer)
        sim = Simulator(
            [specs[index] for index in batch], settings, device, bank=bank, record=bool(watch)
        )
        for name, driver in drivers.items():
            obs, endings = start_drive(sim, driver), []
            for _ in range(math.ceil(SECONDS / (config.action_repeat * TIME_STEP) - 1e-9)):
                result = sim.step(driver(sim, obs), restart=True)
                obs = result.obs
                endings.append(torch.stack([result.collision, result.offroad, result.terminated]))
            if watch:
                watch(name, sim, _incidents(sim, torch.stack(endings).cpu().numpy()))
            columns = [np.bincount(sim.world, own) for own in (np.ones(len(sim)), *sim.mileage())]
            sums.setdefault(name, []).append(np.column_stack(columns))
    return {name: np.concatenate(parts) for name, parts in sums.items()}


def by_world(parts: Sequence[Endurance], driver: str) -> tuple[list[str], Array, Mileage]:
    """Return the ids of the worlds that a driver drove, and each one's cars and summed mileage."""
    own = [part for part in parts if driver in part.sums]
    none = np.zeros((0, 1 + len(Mileage._fields)))
    cars, *columns = np.concatenate([none, *(part.sums[driver] for part in own)]).T
    return [world for part in own for world in part.worlds], cars, Mileage(*columns)


def endurance_scores(
    parts: Sequence[Endurance], driver: str, may_know_roads: bool = False
) -> dict[str, Any] | None:
    """Return one driver's figures, as docs/scores.md defines them; None if it drove in no world.

    A driver that may have been trained on these roads gets no figure for km per incident.
    """
    worlds, cars, mileage = by_world(parts, driver)
    if not worlds:
        return None
    total = Mileage(*(column.sum() for column in mileage))
    km, incidents = float(total.metres / 1000), int(total.incidents)
    stuck = float(total.was_stuck / cars.sum())
    is_creeping = creeps(stuck, km * 1000, by_world(parts, "idm")[2].metres.sum())
    lawless = is_lawless(float(total.violations), km * 1000)
    units = independent_units(worlds)
    least, most = event_rate_interval(
        np.bincount(units, mileage.incidents),
        np.bincount(units, mileage.metres / 1000),
        INCIDENTS_PER_COLLISION,
    )
    bound = 0.0 if is_creeping or lawless else 1 / most
    is_enough = incidents > 0 and (incidents >= MIN_INCIDENTS or km >= MIN_KM)
    has_figure = is_enough and not (is_creeping or lawless or may_know_roads)
    lanes, left_out = np.sum([*{k: v for p in parts for k, v in p.metres.items()}.values()], axis=0)
    return {
        "km": km,
        "incidents": incidents,
        "km_per_incident": km / incidents if has_figure else None,
        "km_per_incident_lower_bound": bound,
        "km_per_incident_interval": [bound, 1 / least if has_figure and least else None],
        "creeps": is_creeping,
        "violations": int(total.violations),
        "violations_per_100_km": float(100 * total.violations / km) if km > 0 else None,
        "lawless": lawless,
        "mean_speed": float(total.metres / max(total.seconds, TIME_STEP)),
        "stuck": stuck,
        "red_light": float(total.red_lights_run / total.lights_passed)
        if total.lights_passed
        else None,
        "lights_passed": int(total.lights_passed),
        "worlds": len(worlds),
        "cars": round(cars.sum()),
        "lanes_left_out": float(left_out / lanes),
    }
