"""Driving scenes in closed loop, and what became of each agent."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from milemark.arrays import Array
from milemark.scene import Scene
from milemark.sim.config import SimConfig
from milemark.sim.drivers import Driver, drive
from milemark.sim.simulator import Events, Simulator
from milemark.sim.tables import NEVER
from milemark.tables import versioned

SELF_PLAY, LOG_REPLAY = MODES = ("self_play", "log_replay")
VERSION = 1
OUTCOMES = versioned(
    VERSION,
    driver=pa.string(),
    mode=pa.string(),
    scene=pa.string(),
    track=pa.string(),
    outcome=pa.string(),  # success, collision, offroad or timeout: whichever came first
    step=pa.int32(),  # the scene's step at which it came
    hit=pa.string(),  # "agent <id>" or "road edge <id>"; null without a contact
    goal=pa.bool_(),  # these three say "ever", so more than one may be true
    collision=pa.bool_(),
    offroad=pa.bool_(),
    ade=pa.float64(),  # null if agent and log share no step but the first
)


class AgentOutcome(NamedTuple):
    """The columns of OUTCOMES after `track`."""

    outcome: str
    step: int
    hit: str | None
    goal: bool
    collision: bool
    offroad: bool
    ade: float | None

    def describe(self) -> str:
        return f"{self.outcome}{f' with {self.hit}' if self.hit else ''} at step {self.step}"


def _outcome(scene: Scene, event: Any) -> AgentOutcome:
    """`event` is one row of `Events`. A contact on the tick of arrival is no success."""
    goal, collision, offroad = (
        step != NEVER for step in (event.goal_step, event.collision_step, event.offroad_step)
    )
    endings: list[tuple[str, int, str | None]] = []
    if collision:
        endings.append(
            ("collision", event.collision_step, f"agent {scene.agents.id[event.hit_agent]}")
        )
    if offroad:
        endings.append(("offroad", event.offroad_step, f"road edge {scene.map.id[event.hit_edge]}"))
    endings.append(("success" if goal else "timeout", event.last_step, None))
    first = min(endings, key=lambda ending: ending[1])
    return AgentOutcome(
        *first, goal, collision, offroad, None if np.isnan(event.ade) else event.ade
    )


def outcomes_of(sim: Simulator) -> list[AgentOutcome]:
    """For each row, once its episode is over."""
    events = zip(*(column.tolist() for column in sim.events()), strict=True)
    return [
        _outcome(sim.scenes[w], Events(*event)) for w, event in zip(sim.world, events, strict=True)
    ]


def drive_scenes(
    scenes: Sequence[Scene],
    controlled: Sequence[Array],
    drivers: Mapping[str, Driver],
    config: SimConfig,
) -> pa.Table:
    """A row of OUTCOMES for each driver, mode and controlled agent."""
    together = list(zip(scenes, controlled, strict=True))
    alone = [(scene, np.array([agent])) for scene, agents in together for agent in agents]
    worlds = together + alone
    sim = Simulator([scene for scene, _ in worlds], config, agents=[agents for _, agents in worlds])
    places = [
        (SELF_PLAY if world < len(together) else LOG_REPLAY, sim.scenes[world].id, track)
        for world, track in zip(sim.world, sim.track_ids, strict=True)
    ]
    rows = []
    for name, driver in drivers.items():
        drive(sim, driver)
        rows += [(name, *place, *end) for place, end in zip(places, outcomes_of(sim), strict=True)]
    return pa.Table.from_pylist(
        [dict(zip(OUTCOMES.names, row, strict=True)) for row in rows], OUTCOMES
    )
