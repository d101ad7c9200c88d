"""What a feature builder is given: a scene, as one agent sees it at one step."""

import math
from dataclasses import dataclass

import numpy as np

from milemark.base.arrays import Array
from milemark.features.config import FeatureConfig
from milemark.scene import Scene


@dataclass(frozen=True)
class Frame:
    """The agent is valid at the step. Its frame has +x forward and +y to the left."""

    scene: Scene
    agent: int
    step: int
    config: FeatureConfig

    @property
    def heading(self) -> float:
        return float(self.scene.agents.heading[self.agent, self.step])

    def rotate(self, vectors: Array) -> Array:
        """World vectors [..., 2] in the agent's frame."""
        cos, sin = math.cos(self.heading), math.sin(self.heading)
        x, y = vectors[..., 0], vectors[..., 1]
        return np.stack([x * cos + y * sin, y * cos - x * sin], axis=-1)

    def local(self, points: Array) -> Array:
        """Scene positions [..., 2 or 3] as x and y [..., 2] from the agent."""
        return self.rotate(points[..., :2] - self.scene.agents.position[self.agent, self.step, :2])
