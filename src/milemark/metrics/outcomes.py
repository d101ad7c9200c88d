"""How each agent's episode ended."""

from typing import Any, NamedTuple

import numpy as np

from milemark.scene import Scene
from milemark.sim.memory.tables import NEVER
from milemark.sim.results import Events
from milemark.sim.simulator import Simulator


class AgentOutcome(NamedTuple):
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
    scenes, events = sim.scenes, zip(*(column.tolist() for column in sim.events()), strict=True)
    return [_outcome(scenes[w], Events(*event)) for w, event in zip(sim.world, events, strict=True)]
