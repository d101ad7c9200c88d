"""One batch of an evaluation's driving: logged scenes, the braking test and endurance."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch

from milemark.base.arrays import Array
from milemark.drivers.built_in import Driver
from milemark.drivers.shield import ShieldedDriver
from milemark.filters.controlled import has_mission, is_vehicle
from milemark.ledger.accounting import Row
from milemark.ledger.reasons import Reason, Unit
from milemark.metrics.braking import braking_test
from milemark.metrics.closed_loop import drive_modes
from milemark.metrics.endurance import Endurance, drive_endurance, endurance_worlds
from milemark.metrics.judging import Judge, against_baselines
from milemark.pipeline.assignments import Assignment
from milemark.pipeline.baseline_store import BaselineStore, DriverResult
from milemark.pipeline.config import Slice
from milemark.pipeline.driver_spec import DriverSpec
from milemark.pipeline.held_out import was_trained_on
from milemark.pipeline.trial_clips import TrialClips
from milemark.scenarios.traffic import TrafficMap
from milemark.scene import Scene, track_id
from milemark.sim.config import SimConfig
from milemark.sim.memory.packing import Packer
from milemark.sim.spec import WorldSpec, can_start, has_far_to_go
from milemark.store.rollouts import ROLLOUTS, encode_rollouts


class Driven(NamedTuple):
    results: dict[str, DriverResult]  # by driver, the subject first
    undriven: list[Row]
    trained_on: set[str]  # scenes that were driven, and are in one of the driver's training groups
    assumed_sizes: int  # the logged scenes whose contacts are approximate
    endurance: Endurance
    reused: bool  # the baselines' results are those of an earlier evaluation
    shield: Array  # [2, 2]: on logs and in endurance, the decisions overruled and all decisions


def driven_world(
    scene: Scene, job: Assignment, config: SimConfig, wanted: Slice
) -> tuple[WorldSpec, list[Row]]:
    """Return who can be driven, and the ledger rows of those who cannot or are not wanted."""
    start = config.start_step
    if job.agents is not None:
        agents = np.sort(scene.agents.index_of(job.agents))
    elif (ego := scene.main_agent()) is not None:
        agents = np.array([ego])
    else:
        track = track_id(scene.id, "ego")
        row = Row(Unit.TRACK, track, scene.id, Reason.ABSENT_AT_START, "the scene has no ego")
        return WorldSpec(scene, np.zeros(0, np.int64)), [row]
    there = can_start(scene, start)
    if config.task == "route":  # it is driven only for as long as its log, or its mission, goes on
        there = there & ((scene.agents.last_valid_step() > start) | has_mission(scene))
    able = there if job.agents is None else has_far_to_go(scene, start)
    vehicles = is_vehicle(scene.agents)
    driven, rows = [], []
    for agent, name in zip(agents.tolist(), scene.agents.id[agents].tolist(), strict=True):
        track = track_id(scene.id, name)
        loss = wanted.loss(track, job.tags.get(name, ()))
        if not (loss or vehicles.keep[agent]):
            loss = (vehicles.reason, f"{vehicles.detail(agent)}, and drivers are for vehicles")
        if not (loss or able[agent]):
            reason = Reason.GOAL_TOO_NEAR if there[agent] else Reason.ABSENT_AT_START
            loss = (reason, f"at step {start}, which is sim.start_step")
        if loss:
            rows.append(Row(Unit.TRACK, track, scene.id, *loss))
        else:
            driven.append(agent)
    return WorldSpec(scene, np.array(driven, np.int64)), rows


class _Course:
    """A batch's worlds, through which one set of drivers after another is sent."""

    def __init__(
        self, batch: list[Assignment], subject: DriverSpec, wanted: Slice, device: str
    ) -> None:
        self._device, self._packer = device, Packer()
        self._traffic = subject.traffic_policy(device)
        self._judge: Judge | None = None
        self._tags: dict[str, list[str]] = {}
        self._bare_worlds: list[str] = []
        self.worlds: list[WorldSpec] = []
        self.undriven: list[Row] = []
        self.maps: list[TrafficMap] = []
        self.generated: list[WorldSpec] = []
        self.played: list[Scene] = []
        self.assumed_sizes = 0
        self.shield = np.zeros((2, 2), np.int64)  # as in `Driven`
        for job in batch:
            scene = job.load()
            world, rows = driven_world(scene, job, subject.sim, wanted)
            self.worlds += [world] if len(world.agents) else []
            self.undriven += rows
            self.assumed_sizes += scene.assumed_sizes and job.agents != []
            self._tags |= {track_id(scene.id, agent): tags for agent, tags in job.tags.items()}
            specs = []
            if job.endurance_worlds:
                self.maps.append(TrafficMap(scene, self._packer))
                specs = endurance_worlds(self.maps[-1], job.endurance_worlds, job.first_world)
            self.generated += specs
            if job.is_map and not job.first_world:
                self._bare_worlds += [spec.scene.id for spec in specs[:1]]
            self.played += [scene] if specs or len(world.agents) else []

    def drive(self, specs: Mapping[str, DriverSpec]) -> dict[str, DriverResult]:
        """Return each driver's results. Those that need the same settings share simulators."""
        groups: dict[tuple[SimConfig, bool], dict[str, Driver]] = defaultdict(dict)
        for name, spec in specs.items():
            groups[spec.needed_sim(), spec.features is not None][name] = spec.driver(self._device)
        results: dict[str, DriverResult] = {}
        for (config, is_planner), drivers in groups.items():
            results |= self._drive_together(drivers, config, apart=is_planner)
        return {name: results[name] for name in specs}

    def _drive_together(
        self, drivers: Mapping[str, Driver], config: SimConfig, apart: bool
    ) -> dict[str, DriverResult]:
        """`apart` keeps the worlds of one scene out of one call, as a user's planner needs."""
        results = {name: DriverResult() for name in drivers}
        where = (self._device, self._packer)
        scenes = [world.scene for world in self.worlds]
        if scenes:
            drives = drive_modes(self.worlds, drivers, config, *where, self._traffic, apart)
            for name, mode in list(drives):
                rollouts = drives.pop((name, mode))  # a crowded scene's are large
                self._judge = self._judge or Judge(scenes, rollouts, self._tags)
                results[name].modes[mode] = self._judge.judge(name, mode, rollouts)
                labels = [
                    [scene.id for scene in scenes],
                    [name] * len(scenes),
                    [mode] * len(scenes),
                ]
                blobs = [encode_rollouts(own) for own in rollouts]
                results[name].rollouts.append(pa.table([*labels, blobs], schema=ROLLOUTS))
        if config.task == "route":
            self.shield[0] += _shield_counts(drivers)
            clips = TrialClips(self._bare_worlds)
            braked = braking_test(self.worlds, drivers, config, *where, apart, clips.add_braking)
            for name, failed in braked.items():
                results[name].braking = failed
            # The expert has no log to follow there.
            able = {name: driver for name, driver in drivers.items() if name != "expert"}
            before = _shield_counts(drivers)
            endured = drive_endurance(self.generated, able, config, *where, clips.add_endurance)
            self.shield[1] += _shield_counts(drivers) - before
            for name, sums in endured.items():
                results[name].endurance = sums
            for name, own in clips.by_driver.items():
                results[name].clips = list(own.values())
        return results


def _shield_counts(drivers: Mapping[str, Driver]) -> Array:
    """Return how many of these drivers' decisions a shield has overruled so far, and seen."""
    counts = [d.shield.counts for d in drivers.values() if isinstance(d, ShieldedDriver)]
    return np.sum([(0, 0), *counts], axis=0)


def drive_batch(
    batch: list[Assignment],
    subject: DriverSpec,
    wanted: Slice,
    device: str = "cpu",
    store: BaselineStore | None = None,
) -> Driven:
    """Drive the batch's agents that are `wanted`, by the subject and by the baselines."""
    course = _Course(batch, subject, wanted, device)
    baselines = subject.baselines()
    config, lattice = baselines["expert"].sim, asdict(subject.lattice)
    if subject.traffic and subject.traffic.features:  # its code may change, and its file not
        store = None
    traffic = subject.traffic.file if subject.traffic else None
    key = store.key(batch, config, traffic, wanted, device, lattice) if store else ""
    results = store.get(key) if store else None
    reused = results is not None
    if results is None:
        results = course.drive(baselines)
        if store:
            store.put(key, results)
    if subject.label in results:
        results = {subject.label: results[subject.label]} | results
    else:
        results = course.drive(subject.versions()) | results
    for result in results.values() if config.task == "route" else ():
        for mode, judged in result.modes.items():
            expert, blind = (results[name].modes[mode].rows for name in ("expert", "blind"))
            result.modes[mode] = judged._replace(rows=against_baselines(judged.rows, expert, blind))

    sums = {name: own.endurance for name, own in results.items() if len(own.endurance)}
    groups = subject.training_groups()
    trained_on = {s.id for s in course.played if groups and was_trained_on(s, groups)}
    endurance = Endurance.on(course.maps, course.generated, sums)
    return Driven(
        results, course.undriven, trained_on, course.assumed_sizes, endurance, reused, course.shield
    )


def drive_stored_batch(
    batch: list[Assignment],
    subject: DriverSpec,
    wanted: Slice,
    device: str,
    store: BaselineStore | None,
) -> Driven:
    """As `drive_batch`, with the one thread that makes a stage's output the same everywhere."""
    torch.set_num_threads(1)
    return drive_batch(batch, subject, wanted, device, store)
