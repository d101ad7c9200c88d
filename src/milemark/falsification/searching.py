"""The search of some agents: drive them unedited, try edits in rounds, and replay what counts."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch

from milemark.base.arrays import Array
from milemark.base.hashing import seed_of
from milemark.drivers.batches import world_batches
from milemark.drivers.built_in import BUILT_IN, Driver, drive, start_drive, unimpaired
from milemark.drivers.rollouts import episodes_of, record_rollouts
from milemark.falsification import proof
from milemark.falsification.config import SearchConfig
from milemark.falsification.failures import Failure, broken_rules, edited_scene, response_of
from milemark.falsification.proof import SPEED, Verdict
from milemark.falsification.sites import Ground, Site, stage_of
from milemark.falsification.strategy import Crash, Proven, Strategy, Trial
from milemark.geometry.bodies import ABSENT, MOVING
from milemark.geometry.contact import NOTHING
from milemark.geometry.log_contacts import log_contacts
from milemark.ledger.reasons import Reason
from milemark.metrics.judging import Judge, against_baselines
from milemark.metrics.outcomes import endings
from milemark.metrics.rows import LOG_REPLAY
from milemark.scene import TIME_STEP, Scene, track_id
from milemark.sim.backends.devices import torch_device
from milemark.sim.config import SimConfig
from milemark.sim.memory.bank import MapBank
from milemark.sim.observation import only_read
from milemark.sim.simulator import Simulator
from milemark.sim.spec import WorldSpec

_REASONS: dict[int, Reason] = {
    Verdict.NO_CONTACT: Reason.NOT_AT_FRONT,  # the simulator saw a graze between two ticks
    Verdict.IMPLAUSIBLE: Reason.IMPLAUSIBLE_EDIT,
    Verdict.HITS_ANOTHER: Reason.HITS_ANOTHER_FIRST,
    Verdict.TOO_SLOW: Reason.DRIVER_TOO_SLOW,
    Verdict.NOT_AT_FRONT: Reason.NOT_AT_FRONT,
    Verdict.NO_ALARM: Reason.UNAVOIDABLE,
    Verdict.EARLY_ALARM: Reason.ALARM_TOO_EARLY,
    Verdict.UNAVOIDABLE: Reason.UNAVOIDABLE,
    Verdict.COUNTS: Reason.SAME_FAMILY,  # until it is chosen and replayed
}
MOST_REPLAYS = 3  # of one family's crashes
AGENTS_PER_NEAR_MISS = 8  # nearly all have one, and those would drown the failures
_NOWHERE = np.array([ABSENT, *[0] * (MOVING - 1)], np.float32)


class Found(NamedTuple):
    """A counted failure, and everyone's states [A, T, 7] in it and in its escape."""

    failure: Failure
    scene: Scene
    other: int  # an index into the scene's agents
    route: Array  # the driver's route table
    crash: Array
    escape: Array


class _Rollout(NamedTuple):
    states: Array  # the driver's, [T, 7]
    outcome: str
    crashed: bool  # its first fault was to hit the edited road user


@dataclass
class Searched:
    """What came of one agent."""

    scene: Scene
    ego: int
    outcome: str  # of its unedited drive
    unedited: Array  # its states [T, 7]
    rollouts: int = 0
    unjudged: Counter[Reason] = field(default_factory=Counter)  # rollouts with no crash to judge
    crashes: dict[int, Reason | None] = field(default_factory=dict)  # by rollout; None if kept
    found: dict[int, Found] = field(default_factory=dict)  # by rollout
    near_miss: Scene | None = None  # if the settings ask for it, and nothing was found

    @property
    def track(self) -> str:
        return track_id(self.scene.id, self.scene.agents.id[self.ego])

    def account(self, trial: Trial, rollout: _Rollout, verdict: int) -> None:
        if trial.shift_of:
            self.unjudged[Reason.SHIFT_TEST] += 1
        elif rollout.crashed:
            self.crashes[self.rollouts] = _REASONS[verdict]
        elif rollout.outcome in ("success", "too_slow"):
            self.unjudged[Reason.NO_CRASH] += 1
        else:
            self.unjudged[Reason.OTHER_FAULT] += 1
        self.rollouts += 1


class Searcher:
    """Searches agents for one driver. With `is_planner`, no call holds two agents of a scene."""

    def __init__(
        self,
        driver: Driver,
        sim: SimConfig,
        config: SearchConfig,
        *,
        is_planner: bool = False,
        device: str = "cpu",
    ) -> None:
        self._driver, self._config, self._apart = driver, config, is_planner
        self._sim = replace(sim, traffic="replay", on_contact="remove")
        self._onward = replace(self._sim, on_contact="ignore")
        self._reference = unimpaired(only_read(SimConfig(**asdict(self._onward)), ()))
        self.rollouts = 0  # edited worlds that have been driven
        self._bank = MapBank(torch_device(device))
        self._simulator = partial(Simulator, device=device, record=True, bank=self._bank, threads=1)

    def search(self, worlds: Sequence[WorldSpec]) -> list[Searched]:
        """Search each of these worlds' agents, by itself among the replayed others."""
        grounds = [Ground(world.scene, self._bank.packer) for world in worlds]
        egos = [(g, int(a)) for g, world in zip(grounds, worlds, strict=True) for a in world.agents]
        searched = self._drive_unedited(egos)
        proven: Proven = {}
        strategies = {
            number: Strategy(
                Site(egos[number][0], own.ego, self._sim, own.unedited),
                self._config,
                seed_of("search", self._config.seed, own.track),
                proven,
            )
            for number, own in enumerate(searched)
            if own.outcome == "success"
        }
        going = [(searched[number], strategy) for number, strategy in strategies.items()]
        while rounds := [(*pair, trials) for pair in going if (trials := pair[1].propose())]:
            going = [(own, strategy) for own, strategy, _ in rounds]
            # An agent's own worlds may share a planner's call: none holds another's future.
            for batch in world_batches([own.scene for own, _ in going], apart=self._apart):
                self._drive_round([rounds[index] for index in batch])
        waiting = [
            (searched[number], strategy.site, crashes[:MOST_REPLAYS])
            for number, strategy in strategies.items()
            for crashes in strategy.crashes().values()
        ]
        while waiting:
            counted = self._replay([(own, site, crashes[0]) for own, site, crashes in waiting])
            waiting = [
                (own, site, crashes[1:])
                for (own, site, crashes), counts in zip(waiting, counted, strict=True)
                if not counts and crashes[1:]
            ]
        if self._config.near_misses:
            _keep_near_misses([(searched[number], own) for number, own in strategies.items()])
        return searched

    def _batches(
        self, specs: list[WorldSpec], config: SimConfig, apart: bool
    ) -> Iterator[tuple[list[int], Simulator]]:
        for batch in world_batches([spec.scene for spec in specs], apart=apart):
            chosen = [specs[index] for index in batch]
            yield batch, self._simulator(chosen, config)

    def _drive_unedited(self, egos: list[tuple[Ground, int]]) -> list[Searched]:
        """Give each agent the outcome that an evaluation gives it in log replay."""
        specs = [WorldSpec(ground.scene, np.array([ego])) for ground, ego in egos]
        searched: dict[int, Searched] = {}
        for batch, sim in self._batches(specs, self._onward, self._apart):
            own = record_rollouts(sim, self._driver, faults_end=True)
            plain = self._simulator(sim.specs, self._reference)
            expert, blind = (
                record_rollouts(plain, BUILT_IN[name], faults_end=True)
                for name in ("expert", "blind")
            )
            judge = Judge(list(dict.fromkeys(sim.scenes)), own, {})
            rows = [judge.judge("", LOG_REPLAY, each).rows for each in (own, expert, blind)]
            outcomes = against_baselines(*rows)["outcome"].to_pylist()
            for index, outcome, states in zip(batch, outcomes, _driven_states(sim), strict=True):
                searched[index] = Searched(egos[index][0].source, egos[index][1], outcome, states)
        return [searched[index] for index in range(len(egos))]

    def _drive_trials(self, specs: list[WorldSpec], trials: list[Trial]) -> Iterator[_Rollout]:
        for batch, sim in self._batches(specs, self._sim, apart=False):
            steps = max(scene.steps for scene in sim.scenes)
            tracks = np.zeros((len(batch), steps, MOVING), np.float32)
            for track, index in zip(tracks, batch, strict=True):
                track[: len(trials[index].track)] = trials[index].track
            agents = np.array([trials[index].agent for index in batch])
            sim.override_tracks(agents, tracks)
            drive(sim, self._driver)
            self.rollouts += len(sim)
            episodes = episodes_of(sim, faults_end=True)
            outcomes, _ = endings(episodes, "route")
            crashed = (outcomes == "collision") & (episodes["hit_agent"] == agents)
            yield from map(_Rollout, _driven_states(sim), outcomes.tolist(), crashed.tolist())

    def _drive_round(self, rounds: list[tuple[Searched, Strategy, list[Trial]]]) -> None:
        specs: list[WorldSpec] = []
        for searched, strategy, trials in rounds:
            specs += [WorldSpec(strategy.site.ground.scene, np.array([searched.ego]))] * len(trials)
        rollouts = self._drive_trials(specs, [trial for *_, own in rounds for trial in own])
        for searched, strategy, trials in rounds:
            own, site = list(islice(rollouts, len(trials))), strategy.site
            drives = site.drives_of(np.array([rollout.states for rollout in own]))
            agents, tracks = (
                np.array(part) for part in zip(*(t[1:3] for t in trials), strict=True)
            )
            found = proof.judge(site.stage, drives, np.arange(len(own)), agents, tracks)
            crashed = np.array([rollout.crashed for rollout in own])
            # If the simulator saw no such crash, the drive had failed in another way already.
            found["verdict"][(found["verdict"] == Verdict.COUNTS) & ~crashed] = Verdict.HITS_ANOTHER
            for trial, rollout, verdict in zip(trials, own, found["verdict"].tolist(), strict=True):
                searched.account(trial, rollout, verdict)
            strategy.learn(trials, drives, found, crashed)

    def _replay(self, candidates: list[tuple[Searched, Site, Crash]]) -> list[bool]:
        """Drive each crash's own scene, and its escape. Keep those that count, and say which."""
        scenes = [edited_scene(site, crash.trial) for _, site, crash in candidates]
        specs = [WorldSpec(scene, np.array(scene.chosen)) for scene in scenes]
        counted = [False] * len(candidates)
        for batch, sim in self._batches(specs, self._onward, self._apart):
            drive(sim, self._driver)
            episodes, crashes = episodes_of(sim, faults_end=True), _worlds(sim)
            outcomes, steps = endings(episodes, "route")
            begins = np.array([candidates[index][2].encounter["escape"] for index in batch])
            _drive_escapes(sim, self._driver, begins)
            for row, (index, escape) in enumerate(zip(batch, _worlds(sim), strict=True)):
                own, site, crash = candidates[index]
                other = min(crash.trial.agent, len(own.scene.agents))
                result: Found | Reason = Reason.NOT_REPLAYED
                if (outcomes[row], episodes["hit_agent"][row]) == ("collision", other):
                    crashes[row][own.ego, steps[row] + 1 :] = _NOWHERE
                    result = self._prove(site, crash, scenes[index], crashes[row], escape)
                if isinstance(result, Found):
                    own.found[crash.number], own.crashes[crash.number] = result, None
                    counted[index] = True
                else:
                    own.crashes[crash.number] = result
        return counted

    def _prove(
        self, site: Site, crash: Crash, scene: Scene, world: Array, escape: Array
    ) -> Found | Reason:
        """Check every condition again, on the states [A, T, 7] of the replay and the escape."""
        ego, trial, ground = site.stage.ego, crash.trial, site.ground
        other = min(trial.agent, len(ground.source.agents))
        stage = stage_of(scene, ego, self._bank.packer, self._sim, world)
        driven = proof.drives_of(stage, world[ego, None], site.first_arc)
        (found,) = proof.judge(
            stage, driven, np.zeros(1, int), np.array([other]), world[other, None]
        )
        if found["verdict"] != Verdict.COUNTS:
            return _REASONS[found["verdict"]]
        if (found["step"], found["escape"]) != (crash.encounter["step"], crash.encounter["escape"]):
            return Reason.NOT_REPLAYED
        is_tested = (np.arange(len(world)) == other) & stage.is_vehicle
        if is_tested.any() and log_contacts(scene, is_tested).offroad_step[other] != NOTHING:
            return Reason.IMPLAUSIBLE_EDIT
        stage = stage_of(scene, ego, self._bank.packer, self._sim, escape)
        braked = proof.drives_of(stage, escape[ego, None], site.first_arc)[0]
        if not proof.is_escape(stage, braked, found["escape"], other, escape[other]):
            return Reason.UNAVOIDABLE
        response, braking_distance = response_of(driven[0], world[other], found)
        failure = Failure(
            id=scene.id,
            track=track_id(ground.source.id, scene.agents.id[ego]),
            family=trial.family,
            other=str(scene.agents.id[other]),
            is_added=other == len(ground.source.agents),
            broken_rules=broken_rules(site, trial, found["step"]),
            alarm_step=int(found["alarm"]),
            escape_step=int(found["escape"]),
            contact_step=int(found["step"]),
            speed_at_alarm=round(float(driven[0, found["alarm"], SPEED]), 2),
            speed_at_contact=round(float(driven[0, found["step"], SPEED]), 2),
            response=response,
            braking_distance=braking_distance,
            is_robust=crash.is_robust,
        )
        return Found(failure, scene, other, stage.route, world, escape)


def _keep_near_misses(agents: list[tuple[Searched, Strategy]]) -> None:
    """Give a scene to those agents without a failure that came nearest to one."""
    spared = sorted((pair for pair in agents if not pair[0].found), key=lambda p: p[1].nearest)
    for own, strategy in spared[: -(-len(agents) // AGENTS_PER_NEAR_MISS)]:
        if strategy.near_miss:
            scene = edited_scene(strategy.site, strategy.near_miss)
            own.near_miss = replace(scene, id=f"{scene.id}~near")


def _driven_states(sim: Simulator) -> list[Array]:
    """Return the recorded states [T, 7] of each world's one agent, absent outside its drive."""
    trajectories, last_steps = sim.trajectories(), sim.events().last_step.tolist()
    found = []
    for world, spec in enumerate(sim.specs):
        values = trajectories.values[trajectories.start[world] : trajectories.start[world + 1]]
        states = values.reshape(spec.scene.steps, MOVING, -1)[:, :, spec.agents[0]].copy()
        states[: sim.config.start_step] = states[last_steps[world] + 1 :] = _NOWHERE
        found.append(states)
    return found


def _worlds(sim: Simulator) -> list[Array]:
    """Return everyone's states [A, T, 7] in each world."""
    found = []
    for world, (spec, own) in enumerate(zip(sim.specs, _driven_states(sim), strict=True)):
        found.append(sim.trajectory(world).transpose(2, 0, 1)[: len(spec.scene.agents)].copy())
        found[-1][spec.agents[0]] = own
    return found


def _drive_escapes(sim: Simulator, driver: Driver, begins: Array) -> None:
    """Let the driver drive, until from the steps `begins` [W] on the car brakes along its route."""
    obs, seconds = start_drive(sim, driver), sim.config.action_repeat * TIME_STEP
    while sim.active.any():
        actions = sim.continuous(driver(sim, obs))
        braking = sim.idm_actions(blind=True)  # for its steering
        braking[:, 0] = -(sim.pose[:, 3] / seconds / proof.ESCAPE_BRAKING).clamp(0, 1)
        is_escaping = sim.steps >= torch.from_numpy(begins).to(sim.device)
        obs = sim.step(torch.where(is_escaping[:, None], braking, actions)).obs
