"""What the simulator asks of a back end: the CPU or CUDA."""

from typing import Protocol

import torch

from milemark.base.arrays import Array
from milemark.sim.memory.pool import Layout, WorldPool
from milemark.sim.memory.tables import Rules, Stepping
from milemark.sim.observation import Observation
from milemark.sim.observe.sensors import Sensors
from milemark.sim.results import Feedback


class Backend(Protocol):
    device: torch.device

    def scratch_count(self, layout: Layout) -> int:
        """Return the number of threads that need room to work in."""

    def step(
        self,
        pool: WorldPool,
        rules: Rules,
        stepping: Stepping,
        feedback: Feedback[Array],
        sensors: Sensors,
        obs: Observation[Array],
        worlds: Array | None,
    ) -> None:
        """Step, reset and observe. Only `worlds` need be touched, if they are given.

        With the traffic policy's sensors it only observes.
        """

    def control(
        self, pool: WorldPool, rules: Rules, plans: Array, actions: Array, kind: int
    ) -> None:
        """Write a built-in driver's actions."""
