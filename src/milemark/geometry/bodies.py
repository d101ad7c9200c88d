"""Bodies: a scene's agents at one instant, as a float32 table [BODY_FIELDS, A] that kernels
read.
"""

import numpy as np

from milemark.base.arrays import Array
from milemark.jit.simd import padded
from milemark.scene import AgentKind, Scene

# The first MOVING fields change with time. BOTTOM is 0 throughout a scene without heights.
X, Y, BOTTOM, COS, SIN, VX, VY, HALF_LENGTH, HALF_WIDTH, RADIUS, IS_VEHICLE = range(11)
MOVING, BODY_FIELDS = 7, 11
ABSENT = np.float32(1e9)  # as X: so far off that every search for neighbours passes it by


def moving_fields(scene: Scene) -> Array:
    """[T, MOVING, A in whole vectors]: the log. The agents that fill the last vector are absent."""
    agents = scene.agents
    x, y, z = agents.position.T
    table = np.zeros((scene.steps, MOVING, padded(len(agents))), np.float32)
    table[:, X], real = ABSENT, table[..., : len(agents)]
    real[:, X], real[:, Y] = np.where(agents.valid.T, x, ABSENT), y
    real[:, BOTTOM] = (z - agents.size[:, 2] / 2) * (agents.valid.T & scene.has_heights)
    real[:, COS], real[:, SIN] = np.cos(agents.heading.T), np.sin(agents.heading.T)
    real[:, VX], real[:, VY] = agents.velocity.T
    return table


def blank_bodies(scene: Scene) -> Array:
    """[BODY_FIELDS, A in whole vectors], with the fields that never change filled in."""
    agents = scene.agents
    table = np.zeros((BODY_FIELDS, padded(len(agents))), np.float32)
    table[HALF_LENGTH : HALF_WIDTH + 1, : len(agents)] = agents.size.T[:2] / 2
    table[IS_VEHICLE, : len(agents)] = agents.kind == AgentKind.VEHICLE
    table[RADIUS] = np.hypot(table[HALF_LENGTH], table[HALF_WIDTH])
    return table
