"""The braking test: the car ahead brakes to a stop. Does its follower stop safely?"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from milemark.base.arrays import Array
from milemark.drivers.batches import world_batches
from milemark.drivers.built_in import Driver
from milemark.drivers.rollouts import record_rollouts
from milemark.filters.controlled import controlled_agents
from milemark.metrics.judging import Judge
from milemark.metrics.outcomes import happened
from milemark.scene import TIME_STEP, Scene, heading32, track_id, wrap_angle
from milemark.scene.rollouts import Rollouts
from milemark.sim.backends.devices import torch_device
from milemark.sim.config import SimConfig
from milemark.sim.memory.bank import MapBank
from milemark.sim.memory.packing import Packer
from milemark.sim.simulator import Simulator
from milemark.sim.spec import WorldSpec

RATES = (3.0, 6.0)  # m/s2
MIN_SPEED = 4.0  # m/s, of both
AHEAD = (8.0, 45.0)  # metres between centres
ASIDE = 1.2  # metres
ANGLE = np.radians(14)
BEYOND = 1000.0  # metres that the leader's path goes on straight


def braking_scores(failures: Collection[Sequence[bool]]) -> dict[str, int | None]:
    """Count the pairs, and those that failed at each of RATES. With no pair, that is None."""
    hits, hits_at_6 = map(sum, zip(*failures, strict=True)) if failures else (None, None)
    return {"pairs": len(failures), "hits": hits, "hits_at_6": hits_at_6}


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


class BrakingFailure(NamedTuple):
    scene: Scene  # in which the leader brakes
    rollouts: Rollouts
    leader: int
    rate: float  # m/s2


class _Trial(NamedTuple):
    scene: Scene
    follower: int
    leader: int
    rate: int  # an index into RATES
    is_alone: bool

    @property
    def track(self) -> str:
        return track_id(self.scene.id, self.scene.agents.id[self.follower])

    def world(self, start: int) -> WorldSpec:
        scene = with_braking(self.scene, self.leader, start, RATES[self.rate])
        if self.is_alone:
            scene = _with_only(scene, np.array([self.follower, self.leader]))
        return WorldSpec(scene, np.array([self.follower]))


def _has_failed(scene: Scene, rollouts: Rollouts, leader: int) -> bool:
    """Return whether the follower hit its leader, caused any other contact, or fled.

    To flee is to leave the road or the route, or to drive against a lane beyond what passing needs.
    """
    episode = rollouts.episodes
    if any(happened(episode, event)[0] for event in ("offroad", "off_route", "wrong_way")):
        return True
    if not happened(episode, "collision")[0]:
        return False
    if episode["hit_agent"][0] == leader:
        return True
    rows = Judge([scene], [rollouts], {}).judge("follower", "braking", [rollouts]).rows
    return bool(rows["at_fault_collision"][0].as_py())


def braking_test(
    worlds: Sequence[WorldSpec],
    drivers: Mapping[str, Driver],
    config: SimConfig,
    device: str = "cpu",
    packer: Packer | None = None,
    apart: bool = False,
    watch: Callable[[str, BrakingFailure], None] | None = None,
) -> dict[str, dict[str, list[bool]]]:
    """Test each driver as the follower of every pair whose follower is one of these worlds' agents.

    Returns, by driver and by the follower's track id, whether it failed at each of RATES. A failure
    counts in either of two drives. In one everyone else replays, and a car from behind, which does
    not brake, may end it early. So in the other the pair is alone. `apart` is `world_batches`'.
    `watch` is given the driver's name and each drive that fails.
    """
    trials = [
        _Trial(world.scene, follower, leader, rate, is_alone)
        for world in worlds
        for follower, leader in braking_pairs(world.scene, config.start_step)
        if follower in world.agents
        for rate in range(len(RATES))
        for is_alone in (False, True)
    ]
    failed = {name: {trial.track: [False] * len(RATES) for trial in trials} for name in drivers}
    settings, packer = replace(config, on_contact="remove", traffic="replay"), packer or Packer()
    for batch in world_batches([trial.scene for trial in trials], apart=apart):
        chosen, bank = [trials[index] for index in batch], MapBank(torch_device(device), packer)
        specs = [trial.world(config.start_step) for trial in chosen]
        sim = Simulator(specs, settings, device, record=True, bank=bank)
        for name, driver in drivers.items():
            drives = record_rollouts(sim, driver, faults_end=True)
            for trial, spec, own in zip(chosen, specs, drives, strict=True):
                if _has_failed(spec.scene, own, trial.leader):
                    failed[name][trial.track][trial.rate] = True
                    if watch:
                        watch(
                            name, BrakingFailure(spec.scene, own, trial.leader, RATES[trial.rate])
                        )
        del sim, specs, bank  # or two batches are in memory while the next is built
    return failed
