"""How each agent's episode ended."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from milemark.base.arrays import Array
from milemark.scene import Scene
from milemark.scene.rollouts import NEVER

if TYPE_CHECKING:
    from milemark.sim.simulator import Simulator

MIN_PROGRESS = 0.7  # of the human's, for a success on the route task
STANDING = 0.5  # metres: a human who goes no further along the route has made no progress to match
VIOLATIONS = ("speeding", "wrong_way", "stop_sign")
_FAULTS = {
    "goal": ("collision", "offroad"),
    "route": ("collision", "offroad", "red_light", "off_route", *VIOLATIONS),
}


class AgentOutcome(NamedTuple):
    outcome: str
    step: int
    hit: str | None
    ade: float | None = None

    def describe(self) -> str:
        return f"{self.outcome}{f' with {self.hit}' if self.hit else ''} at step {self.step}"


def route_progress(episodes: Array) -> Array:
    """Return the driver's distance along the route over the human's, from 0 to 1."""
    logged = episodes["logged_distance"].astype(np.float64)
    share = episodes["route_distance"] / np.maximum(logged, STANDING)
    return np.where(logged > STANDING, np.clip(share, 0, 1), 1.0)


def happened(episodes: Array, event: str) -> Array:
    """Return whether an event, such as "collision", came before each episode was over."""
    step = episodes[f"{event}_step"]
    return (step != NEVER) & (step <= episodes["end_step"])


def endings(episodes: Array, task: str) -> tuple[Array, Array]:
    """Return each episode's outcome and its step. The first ending counts; a fault wins a tie."""
    if task == "route":
        needed = np.where(episodes["has_mission"], 1.0, MIN_PROGRESS)
        outcome = np.where(route_progress(episodes) >= needed, "success", "too_slow")
    else:
        outcome = np.where(happened(episodes, "goal"), "success", "timeout")
    step = episodes["end_step"]
    for fault in reversed(_FAULTS[task]):
        is_first = happened(episodes, fault) & (episodes[f"{fault}_step"] <= step)
        outcome = np.where(is_first, fault, outcome)
        step = np.where(is_first, episodes[f"{fault}_step"], step)
    return outcome, step


def what_was_hit(scene: Scene, episode: np.void, outcome: str) -> str | None:
    if outcome == "collision":
        return f"agent {scene.agents.id[episode['hit_agent']]}"
    return f"road edge {scene.map.id[episode['hit_edge']]}" if outcome == "offroad" else None


def outcomes_of(sim: "Simulator") -> list[AgentOutcome]:
    """Return each row's outcome, once its episode is over.

    On the route task a success here has yet to be held against the expert's acceleration.
    """
    from milemark.drivers.rollouts import episodes_of  # the rest needs no PyTorch

    episodes, scenes = episodes_of(sim, faults_end=False), sim.scenes
    outcomes, steps = (column.tolist() for column in endings(episodes, sim.config.task))
    errors = [None if np.isnan(ade) else ade for ade in sim.events().ade.tolist()]
    return [
        AgentOutcome(outcome, step, what_was_hit(scenes[episode["world"]], episode, outcome), ade)
        for episode, outcome, step, ade in zip(episodes, outcomes, steps, errors, strict=True)
    ]
