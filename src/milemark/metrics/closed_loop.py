"""Driving scenes in closed loop, and a row of figures for each driver, mode and agent."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from milemark.base.arrays import Array
from milemark.drivers.built_in import Driver, drive
from milemark.filters.controlled import GOAL_RADIUS
from milemark.geometry.bodies import ABSENT, X, moving_fields
from milemark.metrics.nuplan_metrics import surroundings
from milemark.metrics.outcomes import AgentOutcome, outcomes_of, route_progress
from milemark.metrics.rows import IDM, LEARNED_TRAFFIC, LOG_REPLAY, SELF_PLAY, AgentRow
from milemark.metrics.scores import Histograms, histograms
from milemark.metrics.terms import SMOOTHING, Motion, closed_loop_score, rate_of, score_terms
from milemark.scene import TIME_STEP, Scene, SignalState
from milemark.scene.stop_lines import STOP_SIGN, stop_lines
from milemark.sim.config import OnContact, SimConfig, Traffic
from milemark.sim.launcher import TrafficPolicy
from milemark.sim.memory.bank import MapBank
from milemark.sim.memory.tables import NEVER
from milemark.sim.simulator import Simulator
from milemark.sim.spec import WorldSpec

IGNORE: OnContact = "ignore"
TURN = np.radians(45)  # an agent turns if its logged heading changes by more
EXTRA_ACCELERATION = 1.0  # m/s2 above the expert's mean, at most, for a success on a route


class SceneResult(NamedTuple):
    """One scene under one driver and mode."""

    rows: list[AgentRow]
    motion: Histograms


def _own_trails(sim: Simulator) -> Iterator[tuple[Scene, int, Array]]:
    """For each row: its scene, its agent, and its world's bodies until the row's last step."""
    last = iter(sim.events().last_step)
    for world, (scene, agents, _) in enumerate(sim.specs):
        trail = sim.trail(world)
        for agent in agents.tolist():
            yield scene, agent, trail[sim.config.start_step : next(last) + 1]


def _arrival(scene: Scene, agent: int, start: int, outcome: AgentOutcome) -> float | None:
    """Seconds later than the log came within reach of the goal."""
    agents = scene.agents
    distance = np.linalg.norm(agents.position[agent, :, :2] - agents.goal()[agent], axis=1)
    logged = start + int(((distance <= GOAL_RADIUS) & agents.valid[agent])[start:].argmax())
    if outcome.outcome != "success" or logged == start:
        return None
    return (outcome.step - logged) * TIME_STEP


def _turns(scene: Scene, agent: int, start: int) -> bool:
    heading = np.unwrap(scene.agents.heading[agent, start:][scene.agents.valid[agent, start:]])
    return bool(abs(heading[-1] - heading[0]) > TURN)


def _lights_are_known(scene: Scene) -> bool:
    """Whether the scene has lit lights, and each has a stop line at which it could be run."""
    lit = np.flatnonzero((scene.signals.state != SignalState.UNKNOWN).any(axis=1))
    tied = stop_lines(scene).signal if len(lit) else np.array([STOP_SIGN])
    return len(lit) > 0 and bool(np.isin(lit, tied).all())


def _pooled(motions: Sequence[dict[str, Array]]) -> dict[str, Array]:
    return {name: np.concatenate([motion[name] for motion in motions]) for name in motions[0]}


class _Judge:
    """Some scenes, and what judging them needs, worked out once for all drivers."""

    def __init__(self, scenes: Sequence[Scene], config: SimConfig) -> None:
        self._start, self._on_route = config.start_step, config.task == "route"
        self._around = {scene: surroundings(scene) for scene in scenes}
        self._logs = {scene: moving_fields(scene)[self._start :] for scene in scenes}
        self._lit = {scene: _lights_are_known(scene) for scene in scenes}
        self._logged: dict[tuple[Scene, int], dict[str, Array]] = {}

    def _logged_motion(self, scene: Scene, agent: int) -> dict[str, Array]:
        """The log's speeds and accelerations, for as long as the agent would be driven."""
        if (scene, agent) not in self._logged:
            log = self._logs[scene]
            valid, motion = log[:, X, agent] != ABSENT, Motion.of(log, agent)
            away = np.hypot(*(motion.xy - scene.agents.goal()[agent]).T) > GOAL_RADIUS
            if away[0] and not self._on_route:
                valid[away.argmin() + 1 :] = False
            change = rate_of(motion.speed)[valid[SMOOTHING:] & valid[:-SMOOTHING]]
            self._logged[scene, agent] = {"speed": motion.speed[valid], "acceleration": change}
        return self._logged[scene, agent]

    def judge(
        self, task: Simulator, onward: Simulator, driver: str, modes: list[str]
    ) -> Iterator[SceneResult]:
        """`onward` was driven as `task` was, but on through contacts."""
        ran_red = (task.events().red_light_step != NEVER).tolist()
        progress = route_progress(onward.events()).tolist()
        tracks, fits = task.track_ids, task.route_fits
        judged = defaultdict(list)
        drives = zip(_own_trails(task), _own_trails(onward), outcomes_of(task), strict=True)
        for n, ((scene, agent, trail), (*_, whole), ending) in enumerate(drives):
            along = progress[n] if self._on_route else None
            terms = score_terms(scene, self._around[scene], whole, agent, self._start, along)
            speed = Motion.of(trail, agent).speed
            row = AgentRow(
                driver=driver,
                mode=modes[n],
                scene=scene.id,
                track=tracks[n],
                ending=ending,
                red_light=ran_red[n] if ran_red[n] or self._lit[scene] else None,
                acceleration=float(np.abs(rate_of(speed, 1)).mean()),
                arrival=None if self._on_route else _arrival(scene, agent, self._start, ending),
                score=closed_loop_score(terms),
                terms=terms,
                turns=_turns(scene, agent, self._start),
                route=fits[n],
            )
            driven = {"speed": speed, "acceleration": rate_of(speed)}
            judged[modes[n], scene].append((row, driven, self._logged_motion(scene, agent)))
        for group in judged.values():
            rows, motions, logged = zip(*group, strict=True)
            yield SceneResult(list(rows), histograms(_pooled(motions), _pooled(logged)))


def _compare_with_baselines(rows: Sequence[AgentRow]) -> None:
    """Apply what the route task defines by the expert's drive, and by the blind driver's."""
    by_place = {(row.driver, row.mode, row.track): row for row in rows}
    for row in rows:
        expert, blind = (by_place[name, row.mode, row.track] for name in ("expert", "blind"))
        row.hard = blind.at_fault_collision
        if row.success and row.acceleration > expert.acceleration + EXTRA_ACCELERATION:
            row.ending = row.ending._replace(outcome="too_rough")


def drive_scenes(
    together: Sequence[WorldSpec],
    drivers: Mapping[str, Driver],
    config: SimConfig,
    device: str = "cpu",
    traffic_policy: TrafficPolicy | None = None,
    bank: MapBank | None = None,
) -> list[SceneResult]:
    """Drive each world's agents together, and then each alone among each kind of traffic.

    On the route task, `drivers` must include the expert and the blind driver.
    """
    alone = [WorldSpec(spec.scene, agent[None]) for spec in together for agent in spec.agents]
    judge = _Judge([spec.scene for spec in together], config)

    def among(
        traffic: Traffic, policy: TrafficPolicy | None, specs: list[WorldSpec], modes: list[str]
    ) -> Iterator[SceneResult]:
        nonlocal bank
        sims = {}
        for rule in dict.fromkeys([config.on_contact, IGNORE]):
            settings = replace(config, traffic=traffic, on_contact=rule)
            sims[rule] = Simulator(specs, settings, device, record=True, traffic=policy, bank=bank)
            bank = sims[rule].bank
        for name, driver in drivers.items():
            for sim in sims.values():
                drive(sim, driver)
            yield from judge.judge(sims[config.on_contact], sims[IGNORE], name, modes)

    count = len(alone)
    results = [
        *among("replay", None, [*together, *alone], [SELF_PLAY] * count + [LOG_REPLAY] * count),
        *among("idm", None, alone, [IDM] * count),
    ]
    if traffic_policy:
        results += among("replay", traffic_policy, alone, [LEARNED_TRAFFIC] * count)
    if config.task == "route":
        _compare_with_baselines([row for result in results for row in result.rows])
    return results
