"""What a feature builder is given: a scene, as one agent sees it at one step."""

import math
from dataclasses import dataclass

import numpy as np

from milemark.base.arrays import Array
from milemark.features.config import FeatureConfig
from milemark.scene import Scene


@dataclass(frozen=True)
class Frame:
    """A scene, an agent, and a step at which it is valid. +x is forward and +y to its left."""

    scene: Scene
    agent: int
    step: int
    config: FeatureConfig

    @property
    def heading(self) -> float:
        return float(self.scene.agents.heading[self.agent, self.step])

    def rotate(self, vectors: Array) -> Array:
        """Return world vectors [..., 2] in the agent's frame."""
        cos = math.cos(self.heading)
        sin = math.sin(self.heading)
        x = vectors[..., 0]
        y = vectors[..., 1]
        return np.stack([x * cos + y * sin, y * cos - x * sin], axis=-1)

    def local(self, points: Array) -> Array:
        """Return scene positions [..., 2 or 3] as x and y [..., 2] from the agent."""
        return self.rotate(points[..., :2] - self.scene.agents.position[self.agent, self.step, :2])
