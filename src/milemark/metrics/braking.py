"""The braking test: the car ahead brakes to a stop. Does its follower hit it?"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from milemark.base.arrays import Array
from milemark.drivers.built_in import Driver, drive
from milemark.filters.controlled import controlled_agents
from milemark.scene import TIME_STEP, Scene, heading32, wrap_angle
from milemark.sim.config import SimConfig
from milemark.sim.memory.bank import MapBank
from milemark.sim.simulator import Simulator
from milemark.sim.spec import WorldSpec

RATES = (3.0, 6.0)  # m/s2
MIN_SPEED = 4.0  # m/s, of both
AHEAD = (8.0, 45.0)  # metres between centres
ASIDE = 1.2  # metres
ANGLE = np.radians(14)
BEYOND = 1000.0  # metres that the leader's path goes on straight


class Braking(NamedTuple):
    """How many pairs were tested, and how many followers hit their leader at each of RATES."""

    pairs: int = 0
    hits: int = 0
    hits_at_6: int = 0


def braking_pairs(scene: Scene, start: int) -> Iterator[tuple[int, int]]:
    """Yield each follower and its leader."""
    agents, controlled = scene.agents, controlled_agents(scene)
    fast = np.hypot(*agents.velocity[controlled, start].T) > MIN_SPEED
    able = controlled[fast & agents.valid[controlled].all(axis=1)]
    for follower in able.tolist():
        heading = agents.heading[follower, start]
        dx, dy = (agents.position[:, start, :2] - agents.position[follower, start, :2]).T
        ahead = dx * np.cos(heading) + dy * np.sin(heading)
        aside = np.abs(dy * np.cos(heading) - dx * np.sin(heading))
        in_front = np.flatnonzero(agents.valid[:, start] & (ahead > 0) & (aside <= ASIDE))
        for leader in in_front[np.argsort(ahead[in_front])][:1].tolist():
            parallel = abs(wrap_angle(agents.heading[leader, start] - heading)) <= ANGLE
            if leader in able and parallel and AHEAD[0] <= ahead[leader] <= AHEAD[1]:
                yield follower, leader


def with_braking(scene: Scene, leader: int, start: int, rate: float) -> Scene:
    """The scene in which an agent keeps to its logged path, but brakes to a stop from `start`."""
    agents = scene.agents
    path = agents.position[leader, start:].astype(np.float64)
    heading = np.unwrap(agents.heading[leader, start:])
    path = np.vstack(
        [path, path[-1] + BEYOND * np.array([np.cos(heading[-1]), np.sin(heading[-1]), 0])]
    )
    arc = np.concatenate([[0], np.hypot(*np.diff(path[:, :2], axis=0).T).cumsum()])
    first_speed = float(np.hypot(*agents.velocity[leader, start]))
    seconds = np.minimum(np.arange(scene.steps - start) * TIME_STEP, first_speed / rate)
    speed = first_speed - rate * seconds
    travelled = (first_speed + speed) / 2 * seconds
    angle = np.interp(travelled, arc[:-1], heading)
    position, headings, velocity = (
        agents.position.copy(),
        agents.heading.copy(),
        agents.velocity.copy(),
    )
    position[leader, start:] = np.column_stack([np.interp(travelled, arc, axis) for axis in path.T])
    headings[leader, start:] = heading32(angle)
    velocity[leader, start:] = speed[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])
    return replace(
        scene, agents=replace(agents, position=position, heading=headings, velocity=velocity)
    )


def _with_only(scene: Scene, kept: Array) -> Scene:
    """The scene in which all other agents are absent."""
    agents = scene.agents
    stays = np.isin(np.arange(len(agents)), kept)[:, None]
    alone = replace(
        agents,
        valid=agents.valid & stays,
        position=agents.position * stays[..., None],
        heading=agents.heading * stays,
        velocity=agents.velocity * stays[..., None],
    )
    return replace(scene, agents=alone)


def braking_test(
    worlds: Sequence[WorldSpec],
    drivers: Mapping[str, Driver],
    config: SimConfig,
    device: str = "cpu",
    bank: MapBank | None = None,
) -> dict[str, Braking]:
    """Test each driver as the follower of every pair whose follower is one of these worlds' agents.

    A hit counts in either of two drives. In one everyone else replays, and a car from behind, which
    does not brake, may end it early. So in the other the pair is alone.
    """
    start = config.start_step
    pairs = [
        (world.scene, np.array(pair))
        for world in worlds
        for pair in braking_pairs(world.scene, start)
        if pair[0] in world.agents
    ]
    if not (pairs and drivers):
        return dict.fromkeys(drivers, Braking())
    braked = [
        (with_braking(scene, pair[1], start, rate), pair) for rate in RATES for scene, pair in pairs
    ]
    trials = braked + [(_with_only(scene, pair), pair) for scene, pair in braked]
    specs = [WorldSpec(scene, pair[:1]) for scene, pair in trials]
    leaders = np.array([pair[1] for _, pair in trials])
    settings = replace(config, on_contact="remove", traffic="replay")
    sim = Simulator(specs, settings, device, record=True, bank=bank)  # planners read the record
    results = {}
    for name, driver in drivers.items():
        drive(sim, driver)
        hit = (sim.events().hit_agent == leaders).reshape(2, len(RATES), len(pairs)).any(axis=0)
        results[name] = Braking(len(pairs), *hit.sum(axis=1).tolist())
    return results
