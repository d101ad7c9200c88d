"""A scene's tracks at every half second, which is how the tags' rules read them."""

from typing import NamedTuple

import numpy as np

from milemark.base.arrays import Array
from milemark.scene import Scene

SAMPLE_SECONDS = 0.5


class Samples(NamedTuple):
    """A agents at S steps. All is 0 where `valid` is False."""

    steps: Array  # [S]
    valid: Array  # bool [A, S]
    x: Array
    y: Array
    cos: Array
    sin: Array
    speed: Array

    @classmethod
    def of(cls, scene: Scene) -> "Samples":
        agents = scene.agents
        steps = np.arange(0, scene.steps, max(round(SAMPLE_SECONDS / scene.dt), 1))
        valid = agents.valid[:, steps]
        heading = agents.heading[:, steps]
        return cls(
            steps=steps,
            valid=valid,
            x=agents.position[:, steps, 0],
            y=agents.position[:, steps, 1],
            cos=np.cos(heading) * valid,
            sin=np.sin(heading),
            speed=np.hypot(agents.velocity[:, steps, 0], agents.velocity[:, steps, 1]),
        )

    def seen_from(self, agents: Array, x: Array, y: Array) -> tuple[Array, Array]:
        """Return how far points [n, S or 1] lie ahead and left of M agents, each [M, n, S]."""
        dx = x - self.x[agents, None]
        dy = y - self.y[agents, None]
        cos = self.cos[agents, None]
        sin = self.sin[agents, None]
        return dx * cos + dy * sin, dy * cos - dx * sin
