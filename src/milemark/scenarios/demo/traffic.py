"""The demo's tracks and lights: generated traffic that IDM drives, and parked cars."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from milemark.base.arrays import Array
from milemark.scenarios.config import TrafficConfig
from milemark.scenarios.demo.town import PARKING_WIDTH, Town, town_scene
from milemark.scenarios.lane_survey import LARGEST_CAR, SMALLEST_CAR
from milemark.scenarios.traffic import KERB, generate_traffic
from milemark.scene import TIME_STEP, AgentKind, MapKind, Scene, Signals
from milemark.sim.config import SimConfig
from milemark.sim.simulator import Simulator
from milemark.sim.spec import WorldSpec

STEPS = 91
WARM_UP = (80, 240)  # steps before a log begins: the least and the most
PLAYED_STEPS = WARM_UP[1] + STEPS
TRAFFIC = TrafficConfig(
    cars=64,  # more than any town has room for, so that all its lanes are used
    lane_per_car=70,
    seconds=PLAYED_STEPS * TIME_STEP + 1,  # a world that ended would restart, and lose its record
    signals=1,
    erratic=0,
    pedestrians=2,
    jitter=0.5,
)
SIM = SimConfig(task="route", max_segments=0, rays=0, max_lights=0, conflicts=False)
ENTRY_SHARE = 0.1  # of the places at which cars can appear: those nearest the town's edge
JUMP = 0.5  # metres from where its velocity leads, at which an agent has respawned
BAY_CLEARANCE = 3.5  # metres from the centre of a parked car to every pedestrian


@dataclass
class Track:
    kind: AgentKind
    size: Array  # [3]
    xy: Array  # [T, 2]
    heading: Array  # [T]
    velocity: Array  # [T, 2]
    valid: Array  # [T]


class TownLog(NamedTuple):
    """What happens in a town over STEPS steps, in the town's frame."""

    tracks: list[Track]
    lights: Signals


def _world(town: Town, random: np.random.Generator) -> WorldSpec:
    """Generate traffic in which nobody appears in the middle of a road.

    A log is replayed around a driver who strays from it, and would have others appear on top of it.
    """
    scene = town_scene(town, "town")
    world = generate_traffic(scene, TRAFFIC, seed=int(random.integers(2**31)))
    assert world.traffic is not None
    cars, walkers = world.traffic.car_spawns, world.traffic.walker_spawns
    at_edge = cars["arc"] <= np.quantile(cars["arc"], ENTRY_SHARE)
    lanes = [feature.points[::3] for feature in town.features if feature.kind is MapKind.LANE]
    x, y = (np.concatenate(lanes) - scene.origin[:2]).T
    to_lane = np.hypot(walkers["x"][:, None] - x, walkers["y"][:, None] - y).min(axis=1)
    on_pavement = to_lane > KERB - 1
    plan = replace(world.traffic, car_spawns=cars[at_edge], walker_spawns=walkers[on_pavement])
    return world._replace(traffic=plan)


def _drive(sim: Simulator) -> Array:
    """Let IDM drive for PLAYED_STEPS. Returns bool [N, T], true once in each life with a fault."""
    faults = np.zeros((len(sim), PLAYED_STEPS), bool)
    result = sim.empty_result()
    for tick in range(1, PLAYED_STEPS, SIM.action_repeat):
        sim.step(sim.idm_actions(), restart=True, out=result)
        faults[:, tick] = (result.terminated | result.red_light).numpy()
    return faults


def _lives(played: Scene, agent: int) -> Iterator[Array]:
    """Yield the steps, as bool [T], of each stretch from an agent's spawn to its leaving."""
    agents = played.agents
    valid = agents.valid[agent]
    moved = np.diff(agents.position[agent, :, :2], axis=0)
    has_jumped = np.hypot(*(moved - agents.velocity[agent, 1:] * TIME_STEP).T) > JUMP
    breaks = np.flatnonzero(has_jumped | (valid[1:] != valid[:-1])) + 1
    steps = np.arange(played.steps)
    for first, stop in pairwise([0, *breaks, played.steps]):
        if valid[first]:
            yield (first <= steps) & (steps < stop)


def _moving_tracks(played: Scene, faults: Array, window: slice) -> list[Track]:
    """Return a track for each life in the window, but for those with a fault there.

    `faults` is [cars, T], and the cars are the scene's first agents.
    """
    agents = played.agents
    # A fault is noted at the first tick of its step, which may lie just before the window.
    judged = slice(window.start - SIM.action_repeat, window.stop)
    tracks = []
    for agent in range(len(agents)):
        for life in _lives(played, agent):
            has_fault = agent < len(faults) and (faults[agent, judged] & life[judged]).any()
            if life[window].any() and not has_fault:
                track = Track(
                    kind=AgentKind(agents.kind[agent]),
                    size=agents.size[agent],
                    xy=agents.position[agent, window, :2] + played.origin[:2],
                    heading=agents.heading[agent, window].copy(),
                    velocity=agents.velocity[agent, window].copy(),
                    valid=life[window],
                )
                tracks.append(track)
    return tracks


def _parked_cars(town: Town, moving: list[Track], random: np.random.Generator) -> list[Track]:
    """Return cars in the parking strips, in bays that no pedestrian crosses."""
    walks = [track.xy[track.valid] for track in moving if track.kind is AgentKind.PEDESTRIAN]
    walked = np.concatenate([np.zeros((0, 2)), *walks])
    tracks = []
    for arm in town.arms:
        for side in (1, -1):
            facing = arm.heading + (np.pi if side > 0 else 0)
            strip = arm.beside(side * (town.half_width - PARKING_WIDTH / 2))
            for bay in random.choice(np.arange(15, 100, 8), random.integers(0, 4), replace=False):
                if (np.hypot(*(walked - strip[bay]).T) < BAY_CLEARANCE).any():
                    continue
                track = Track(
                    kind=AgentKind.VEHICLE,
                    size=random.uniform((*SMALLEST_CAR, 1.4), (*LARGEST_CAR, 1.9)),
                    xy=np.tile(strip[bay], (STEPS, 1)),
                    heading=np.full(STEPS, facing[bay]),
                    velocity=np.zeros((STEPS, 2)),
                    valid=np.ones(STEPS, bool),
                )
                tracks.append(track)
    return tracks


def _lights(played: Scene, window: slice) -> Signals:
    lights = played.signals
    return replace(
        lights,
        stop_point=lights.stop_point + played.origin,
        state=lights.state[:, window],
        valid=lights.valid[:, window],
    )


def record_towns(towns: Sequence[Town], randoms: Sequence[np.random.Generator]) -> list[TownLog]:
    """Simulate these towns together. Each log depends only on its own town and generator."""
    worlds = [_world(town, random) for town, random in zip(towns, randoms, strict=True)]
    sim = Simulator(worlds, SIM, threads=1, record=True)
    faults = _drive(sim)
    logs = []
    for world, (town, random) in enumerate(zip(towns, randoms, strict=True)):
        played = sim.played(world)
        first = int(random.integers(*WARM_UP))
        window = slice(first, first + STEPS)
        moving = _moving_tracks(played, faults[sim.world == world], window)
        logs.append(TownLog(moving + _parked_cars(town, moving, random), _lights(played, window)))
    return logs
