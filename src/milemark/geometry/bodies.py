"""Bodies: agents at one instant, as the rows of a float32 table that kernels read."""

from typing import NamedTuple

import numpy as np

from milemark.arrays import Array, starts
from milemark.scene import AgentKind, Scene

# Columns. BOTTOM is 0 throughout a scene without heights. AGENT is the index in the scene.
X, Y, BOTTOM, COS, SIN, HALF_LENGTH, HALF_WIDTH, VX, VY, IS_VEHICLE, AGENT, RADIUS = range(12)
BODY_COLUMNS = 12


class LoggedBodies(NamedTuple):
    """A scene's valid states and no others, in order of step and then agent."""

    table: Array  # float32 [V, BODY_COLUMNS]
    start: Array  # [T + 1], offsets of each step


def bottoms(scene: Scene) -> Array:
    """[A, T]: the height of each box's underside; 0 where it is unknown."""
    agents = scene.agents
    known = agents.valid & scene.has_heights
    return np.where(known, agents.position[..., 2] - agents.size[:, 2:] / 2, np.float32(0))


def logged_bodies(scene: Scene) -> LoggedBodies:
    agents = scene.agents
    step, agent = np.nonzero(agents.valid.T)
    heading = agents.heading[agent, step]
    table = np.empty((len(agent), BODY_COLUMNS), np.float32)
    table[:, X : Y + 1] = agents.position[agent, step, :2]
    table[:, BOTTOM] = bottoms(scene)[agent, step]
    table[:, COS], table[:, SIN] = np.cos(heading), np.sin(heading)
    table[:, HALF_LENGTH : HALF_WIDTH + 1] = agents.size[agent, :2] / 2
    table[:, VX : VY + 1] = agents.velocity[agent, step]
    table[:, IS_VEHICLE] = agents.kind[agent] == AgentKind.VEHICLE
    table[:, AGENT] = agent
    table[:, RADIUS] = np.hypot(table[:, HALF_LENGTH], table[:, HALF_WIDTH])
    return LoggedBodies(table, starts(agents.valid.sum(axis=0)))
