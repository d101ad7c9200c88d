"""What a world is made of: a scene, who is driven in it, and perhaps generated traffic."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from milemark.base.arrays import Array
from milemark.base.errors import MilemarkError
from milemark.filters.controlled import GOAL_RADIUS, controlled_agents
from milemark.scene import Scene


class SimulatorError(MilemarkError, ValueError):
    """The simulator was given something that it cannot run."""


@dataclass(frozen=True, eq=False)
class TrafficPlan:
    """How the agents of a scene without a log appear and move. Arrays [A] go by agent."""

    seed: int
    routes: Array  # float32: flat routes, end to end
    car_spawns: Array  # of `tables.Spawn`
    narrow_spawns: Array  # of the small cars, whose routes take narrow lanes
    walker_spawns: Array
    obstacles: Array  # likewise: where the last so many agents stand
    is_small: Array  # bool [A]
    ignores_others: Array  # bool [A]
    random_brake_rate: Array  # [A]: hard stops a second
    speed_factor: Array  # [A]: desired speed over the limit
    lane_offset: Array  # [A]: metres left of its route
    clears_gridlocks: bool

    @property
    def spawns(self) -> tuple[Array, ...]:
        """All places, in the order in which the simulator stores them."""
        return self.car_spawns, self.narrow_spawns, self.walker_spawns, self.obstacles


class WorldSpec(NamedTuple):
    """A scene together with the agents to drive in it. It is accepted wherever a scene is played.

    `generate_traffic` returns one.

    Example::

        sim = milemark.Simulator([milemark.WorldSpec(scene, np.array([scene.ego]))])
    """

    scene: Scene  #: The scene. With `traffic`, it gives only the map, sizes and signal plan.
    agents: Array  #: The indices of the driven agents, in ascending order.
    traffic: TrafficPlan | None = None  #: The plan of generated traffic, or None for a log.


def can_start(scene: Scene, step: int) -> Array:
    """Return bool [A]: who is there at a step that is not the scene's last."""
    return scene.agents.valid[:, min(step, scene.steps - 1)] & (step < scene.steps - 1)


def has_far_to_go(scene: Scene, step: int) -> Array:
    """Return bool [A]: who can start at a step, and is not yet at the goal."""
    here = scene.agents.position[:, min(step, scene.steps - 1), :2]
    distance = np.linalg.norm(scene.agents.goal() - here, axis=1)
    distance[[mission.agent for mission in scene.missions]] = np.inf
    return can_start(scene, step) & (distance > GOAL_RADIUS)


def default_agents(scene: Scene, step: int) -> Array:
    """Return the controlled agents that still have somewhere to go at a step."""
    return np.intersect1d(controlled_agents(scene), np.flatnonzero(has_far_to_go(scene, step)))


def checked_agents(scene: Scene, chosen: ArrayLike, step: int) -> Array:
    """Return a caller's choice of agents, by index or mask, as ascending indices."""
    given = np.asarray(chosen)
    agents = np.flatnonzero(given) if given.dtype == bool else np.unique(given.astype(np.int64))
    able = can_start(scene, step)
    for agent in agents.tolist():
        if not 0 <= agent < len(able):
            raise SimulatorError(f"Scene {scene.id} has no agent of index {agent}.")
        if not able[agent]:
            raise SimulatorError(
                f"Track {scene.id}/{scene.agents.id[agent]} cannot be driven: it must be valid at "
                f"step {step}, and the scene must go on after that."
            )
    return agents
