"""What a feature builder is given: a scene, as one agent sees it at one step."""

import math
from dataclasses import dataclass

import numpy as np

from milemark.base.arrays import Array
from milemark.features.config import FeatureConfig
from milemark.scene import Scene


@dataclass(frozen=True)
class Frame:
    """The argument of a feature builder: a scene, seen by one agent at one step.

    In the agent's frame, +x is forward and +y is left.

    Example::

        def goal(frame):
            return frame.local(frame.scene.agents.goal()[frame.agent])
    """

    scene: Scene  #: The scene. In closed loop it ends at `step`.
    agent: int  #: The agent's index in `scene.agents`.
    step: int  #: The current step, at which the agent is valid.
    config: FeatureConfig  #: The features' sizes.

    @property
    def heading(self) -> float:
        """The agent's heading in the world frame, in radians."""
        return float(self.scene.agents.heading[self.agent, self.step])

    def rotate(self, vectors: Array) -> Array:
        """Rotate world `vectors` [..., 2] into the agent's frame."""
        cos = math.cos(self.heading)
        sin = math.sin(self.heading)
        x = vectors[..., 0]
        y = vectors[..., 1]
        return np.stack([x * cos + y * sin, y * cos - x * sin], axis=-1)

    def local(self, points: Array) -> Array:
        """Transform scene `points` [..., 2 or 3] into x and y [..., 2] in the agent's frame."""
        return self.rotate(points[..., :2] - self.scene.agents.position[self.agent, self.step, :2])
