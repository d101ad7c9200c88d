"""One batch of the evaluate stage's driving: logged scenes, the braking test and endurance."""

from typing import NamedTuple

import numpy as np
import torch

from milemark.drivers.built_in import baselines
from milemark.ledger.accounting import Row
from milemark.ledger.reasons import Reason, Unit
from milemark.metrics.braking import Braking, braking_test
from milemark.metrics.closed_loop import SceneResult, drive_scenes
from milemark.metrics.endurance import Endurance, drive_endurance, endurance_worlds
from milemark.pipeline.driver_spec import DriverSpec
from milemark.pipeline.held_out import was_trained_on
from milemark.scenarios.traffic import TrafficMap
from milemark.scene import Scene, track_id
from milemark.sim.backends.devices import torch_device
from milemark.sim.config import SimConfig
from milemark.sim.memory.bank import MapBank
from milemark.sim.spec import WorldSpec, can_start, has_far_to_go
from milemark.store.scenes import SceneRef


class Assignment(NamedTuple):
    """What to drive in one scene."""

    scene: SceneRef
    agents: list[str] | None  # None for the ego
    endurance_worlds: int


class Driven(NamedTuple):
    results: list[SceneResult]
    undriven: list[Row]
    trained_on: int  # scenes that were driven, and are in one of the driver's training groups
    braking: dict[str, Braking]  # by driver; empty on the goal task
    endurance: Endurance


def _cast(scene: Scene, ids: list[str] | None, config: SimConfig) -> tuple[WorldSpec, list[Row]]:
    """Who can be driven, and the ledger rows of those who cannot."""
    start = config.start_step
    if ids is not None:
        agents = np.sort(scene.agents.index_of(ids))
    elif (ego := scene.main_agent()) is not None:
        agents = np.array([ego])
    else:
        track = track_id(scene.id, "ego")
        row = Row(Unit.TRACK, track, scene.id, Reason.ABSENT_AT_START, "the scene has no ego")
        return WorldSpec(scene, np.zeros(0, np.int64)), [row]
    there = can_start(scene, start)
    if config.task == "route":  # it is driven only for as long as its log goes on
        there = there & (scene.agents.last_valid_step() > start)
    able = (there if ids is None else has_far_to_go(scene, start))[agents]
    rows = [
        Row(
            Unit.TRACK,
            track_id(scene.id, scene.agents.id[agent]),
            scene.id,
            Reason.GOAL_TOO_NEAR if there[agent] else Reason.ABSENT_AT_START,
            f"at step {start}, which is sim.start_step",
        )
        for agent in agents[~able]
    ]
    return WorldSpec(scene, agents[able]), rows


def drive_batch(batch: list[Assignment], subject: DriverSpec, device: str) -> Driven:
    torch.set_num_threads(1)
    config, bank = subject.needed_sim(), MapBank(torch_device(device))
    scenes = [assignment.scene.load() for assignment in batch]
    cast = [_cast(scene, job.agents, config) for scene, job in zip(scenes, batch, strict=True)]
    worlds = [world for world, _ in cast if len(world.agents)]
    drivers = baselines(config.task) | {subject.name: subject.driver(device)}
    traffic = subject.traffic_policy(device)
    results = drive_scenes(worlds, drivers, config, device, traffic, bank) if worlds else []
    braking = braking_test(worlds, drivers, config, device, bank) if config.task == "route" else {}

    maps, generated, played = [], [], {world.scene for world in worlds}
    for scene, assignment in zip(scenes, batch, strict=True):
        if assignment.endurance_worlds:
            maps.append(TrafficMap(scene, bank.packer))
            specs = endurance_worlds(maps[-1], assignment.endurance_worlds)
            generated += specs
            played |= {scene} if specs else set()
    del drivers["expert"]  # there is no log for it to follow
    endurance = drive_endurance(maps, generated, drivers, config, device, bank)

    groups = subject.training_groups()
    trained_on = sum(was_trained_on(scene, groups) for scene in played) if groups else 0
    undriven = [row for _, rows in cast for row in rows]
    return Driven(results, undriven, trained_on, braking, endurance)
