"""Who is driven in each world."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from milemark.base.arrays import Array
from milemark.base.errors import MilemarkError
from milemark.filters.controlled import GOAL_RADIUS, controlled_agents
from milemark.scene import Scene
from milemark.scene.resample import resample
from milemark.sim.config import SimConfig
from milemark.sim.worlds import World


class SimulatorError(MilemarkError, ValueError):
    """The simulator was given something that it cannot run."""


def can_start(scene: Scene, step: int) -> Array:
    """bool [A]: who is there at a step that is not the scene's last."""
    return scene.agents.valid[:, min(step, scene.steps - 1)] & (step < scene.steps - 1)


def has_far_to_go(scene: Scene, step: int) -> Array:
    """bool [A]: who can start at a step, and is not yet at the goal."""
    here = scene.agents.position[:, min(step, scene.steps - 1), :2]
    return can_start(scene, step) & (
        np.linalg.norm(scene.agents.goal() - here, axis=1) > GOAL_RADIUS
    )


def _checked(scene: Scene, chosen: ArrayLike, step: int) -> Array:
    given = np.asarray(chosen)
    agents = np.unique(np.flatnonzero(given) if given.dtype == bool else given.astype(np.int64))
    for agent in np.setdiff1d(agents, np.flatnonzero(can_start(scene, step)))[:1]:
        if not 0 <= agent < len(scene.agents):
            raise SimulatorError(f"Scene {scene.id} has no agent of index {agent}.")
        raise SimulatorError(
            f"Track {scene.id}/{scene.agents.id[agent]} cannot be driven: it must be valid at step "
            f"{step}, and the scene must go on after that."
        )
    return agents


def cast_worlds(
    scenes: Sequence[Scene], agents: Sequence[ArrayLike] | None, config: SimConfig
) -> list[World]:
    """Without `agents`, the controlled ones that still have somewhere to go at the start step."""
    if not scenes:
        raise SimulatorError("The simulator needs at least one scene.")
    if agents is not None and len(agents) != len(scenes):
        raise SimulatorError(f"`agents` has {len(agents)} entries for {len(scenes)} scenes.")
    played = {scene: resample(scene) for scene in dict.fromkeys(scenes)}
    if agents is not None:
        return [
            World(played[s], _checked(played[s], a, config.start_step))
            for s, a in zip(scenes, agents, strict=True)
        ]
    chosen = {
        s: np.intersect1d(controlled_agents(p), np.flatnonzero(has_far_to_go(p, config.start_step)))
        for s, p in played.items()
    }
    return [World(played[scene], chosen[scene]) for scene in scenes]
