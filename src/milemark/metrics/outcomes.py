"""How each agent's episode ended."""

from typing import Any, NamedTuple

import numpy as np

from milemark.scene import Scene
from milemark.sim.memory.tables import NEVER
from milemark.sim.results import Events
from milemark.sim.simulator import Simulator

MIN_PROGRESS = 0.7  # of the human's, for a success on the route task
STANDING = 0.5  # metres: a human who goes no further along the route has made no progress to match


class AgentOutcome(NamedTuple):
    outcome: str
    step: int
    hit: str | None
    goal: bool | None  # None on the route task
    collision: bool
    offroad: bool
    ade: float | None

    def describe(self) -> str:
        return f"{self.outcome}{f' with {self.hit}' if self.hit else ''} at step {self.step}"


def route_progress(events: Events) -> Any:
    """The driver's distance along the route over the human's, from 0 to 1."""
    share = events.route_distance / np.maximum(events.logged_distance, STANDING)
    return np.where(events.logged_distance > STANDING, np.clip(share, 0, 1), 1.0)


def _outcome(scene: Scene, event: Any, on_route: bool) -> AgentOutcome:
    """`event` is one row of `Events`. The first ending counts, and a fault wins a tie."""
    collision, offroad = event.collision_step != NEVER, event.offroad_step != NEVER
    goal = None if on_route else event.goal_step != NEVER
    endings: list[tuple[str, int, str | None]] = []
    if collision:
        endings.append(
            ("collision", event.collision_step, f"agent {scene.agents.id[event.hit_agent]}")
        )
    if offroad:
        endings.append(("offroad", event.offroad_step, f"road edge {scene.map.id[event.hit_edge]}"))
    if on_route:
        faults = {"red_light": event.red_light_step, "off_route": event.off_route_step}
        endings += [(name, step, None) for name, step in faults.items() if step != NEVER]
        last = "success" if route_progress(event) >= MIN_PROGRESS else "too_slow"
    else:
        last = "success" if goal else "timeout"
    name, step, hit = min([*endings, (last, event.last_step, None)], key=lambda ending: ending[1])
    ade = None if np.isnan(event.ade) else event.ade
    return AgentOutcome(name, step, hit, goal, collision, offroad, ade)


def outcomes_of(sim: Simulator) -> list[AgentOutcome]:
    """Each row's outcome, once its episode is over.

    On the route task a success here has yet to be held against the expert's acceleration.
    """
    scenes, on_route = sim.scenes, sim.config.task == "route"
    events = zip(*(column.tolist() for column in sim.events()), strict=True)
    return [
        _outcome(scenes[world], Events(*event), on_route)
        for world, event in zip(sim.world, events, strict=True)
    ]
