"""Driving scenes in closed loop, and a row of figures for each driver, mode and agent."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from milemark.base.arrays import Array
from milemark.base.tables import versioned
from milemark.drivers.built_in import Driver, drive
from milemark.filters.controlled import GOAL_RADIUS
from milemark.geometry.bodies import ABSENT, X, moving_fields
from milemark.metrics.nuplan_metrics import surroundings
from milemark.metrics.outcomes import AgentOutcome, outcomes_of
from milemark.metrics.scores import Histograms, histograms
from milemark.metrics.terms import SMOOTHING, TERMS, Motion, closed_loop_score, rate_of, score_terms
from milemark.scene import TIME_STEP, Scene, SignalState
from milemark.sim.config import OnContact, SimConfig, Traffic
from milemark.sim.memory.tables import NEVER
from milemark.sim.simulator import Simulator
from milemark.sim.spec import WorldSpec

SELF_PLAY, LOG_REPLAY, IDM = MODES = ("self_play", "log_replay", "idm")
IGNORE: OnContact = "ignore"
VERSION = 1
OUTCOMES = versioned(
    VERSION,
    **dict.fromkeys(("driver", "mode", "scene", "track"), pa.string()),
    outcome=pa.string(),  # success, collision, offroad or timeout: whichever came first
    step=pa.int32(),  # the scene's step at which it came
    hit=pa.string(),  # "agent <id>" or "road edge <id>"; null without a contact
    **dict.fromkeys(("goal", "collision", "offroad", "red_light"), pa.bool_()),  # "ever"
    **dict.fromkeys(("ade", "acceleration", "arrival", "score", *TERMS), pa.float64()),
)


class SceneResult(NamedTuple):
    """One scene under one driver and mode."""

    rows: list[dict[str, Any]]
    motion: Histograms


def _own_trails(sim: Simulator) -> Iterator[tuple[Scene, int, Array]]:
    """For each row: its world's bodies from the start step to the row's last."""
    scenes, last = sim.scenes, sim.events().last_step
    for world in np.unique(sim.world).tolist():
        trail = sim.trail(world)
        for row in np.flatnonzero(sim.world == world):
            yield scenes[world], int(sim.agent[row]), trail[sim.config.start_step : last[row] + 1]


def _arrival(scene: Scene, agent: int, start: int, outcome: AgentOutcome) -> float | None:
    """Seconds later than the log came within reach of the goal."""
    agents = scene.agents
    near = (
        np.linalg.norm(agents.position[agent, :, :2] - agents.goal()[agent], axis=1) <= GOAL_RADIUS
    )
    logged = start + int((near & agents.valid[agent])[start:].argmax())
    return (
        (outcome.step - logged) * TIME_STEP
        if outcome.outcome == "success" and logged > start
        else None
    )


def _pooled(motions: Sequence[dict[str, Array]]) -> dict[str, Array]:
    return {name: np.concatenate([motion[name] for motion in motions]) for name in motions[0]}


class _Batch:
    """Some scenes, and what judging them needs, worked out once for all drivers."""

    def __init__(self, scenes: Sequence[Scene], start: int) -> None:
        self._start = start
        self._around = {scene: surroundings(scene) for scene in scenes}
        self._logs = {scene: moving_fields(scene)[start:] for scene in scenes}
        self._lit = {
            scene: bool((scene.signals.state != SignalState.UNKNOWN).any()) for scene in scenes
        }
        self._logged: dict[tuple[Scene, int], dict[str, Array]] = {}

    def logged_motion(self, scene: Scene, agent: int) -> dict[str, Array]:
        """Until it is at its goal, which is where a driven agent leaves."""
        if (scene, agent) not in self._logged:
            log = self._logs[scene]
            valid, motion = log[:, X, agent] != ABSENT, Motion.of(log, agent)
            away = np.hypot(*(motion.xy - scene.agents.goal()[agent]).T) > GOAL_RADIUS
            if away[0]:
                valid[away.argmin() + 1 :] = False
            change = rate_of(motion.speed)[valid[SMOOTHING:] & valid[:-SMOOTHING]]
            self._logged[scene, agent] = {"speed": motion.speed[valid], "acceleration": change}
        return self._logged[scene, agent]

    def judge(
        self, task: Simulator, onward: Simulator, driver: str, modes: list[str]
    ) -> Iterator[SceneResult]:
        """`onward` was driven as `task` was, but on through contacts."""
        red, tracks = task.events().red_light_step != NEVER, task.track_ids
        judged = defaultdict(list)
        drives = zip(_own_trails(task), _own_trails(onward), outcomes_of(task), strict=True)
        for n, ((scene, agent, trail), (*_, whole), outcome) in enumerate(drives):
            terms = score_terms(scene, self._around[scene], whole, agent, self._start)
            speed = Motion.of(trail, agent).speed
            place = {"driver": driver, "mode": modes[n], "scene": scene.id, "track": tracks[n]}
            figures = {
                "red_light": bool(red[n]) if self._lit[scene] else None,
                "acceleration": float(np.abs(rate_of(speed, 1)).mean()),
                "arrival": _arrival(scene, agent, self._start, outcome),
                "score": closed_loop_score(terms),
            }
            row = place | outcome._asdict() | figures | terms
            driven = {"speed": speed, "acceleration": rate_of(speed)}
            judged[modes[n], scene].append((row, driven, self.logged_motion(scene, agent)))
        for group in judged.values():
            rows, motions, logged = zip(*group, strict=True)
            yield SceneResult(list(rows), histograms(_pooled(motions), _pooled(logged)))


def drive_scenes(
    together: Sequence[WorldSpec],
    drivers: Mapping[str, Driver],
    config: SimConfig,
    device: str = "cpu",
) -> list[SceneResult]:
    """Each world's agents together, and then each alone, among replayed and among IDM traffic."""
    alone = [WorldSpec(scene, agent[None]) for scene, agents in together for agent in agents]
    batch = _Batch([world.scene for world in together], config.start_step)

    def among(traffic: Traffic, worlds: list[WorldSpec], modes: list[str]) -> Iterator[SceneResult]:
        scenes, agents = zip(*worlds, strict=True)
        sims = {}
        for rule in dict.fromkeys([config.on_contact, IGNORE]):
            settings = replace(config, traffic=traffic, on_contact=rule)
            sims[rule] = Simulator(scenes, settings, device, agents=agents, record=True)
        for name, driver in drivers.items():
            for sim in sims.values():
                drive(sim, driver)
            yield from batch.judge(sims[config.on_contact], sims[IGNORE], name, modes)

    replayed = [SELF_PLAY] * len(alone) + [LOG_REPLAY] * len(alone)
    return [
        *among("replay", [*together, *alone], replayed),
        *among("idm", alone, [IDM] * len(alone)),
    ]
