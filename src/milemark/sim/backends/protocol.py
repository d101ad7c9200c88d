"""What the simulator asks of a back end: the CPU or CUDA."""

from typing import Any, Protocol

import torch

from milemark.base.arrays import Array
from milemark.sim.backends.pass_spec import Pass, Sizes
from milemark.sim.memory.pool import PoolLayout, WorldPool
from milemark.sim.memory.tables import Rules, Stepping
from milemark.sim.observation import Observation
from milemark.sim.observe.sensors import SensorBuffers
from milemark.sim.results import StepBuffers


class PassScratch:
    """Each pass's scratch on one device. It is made again only when it has become too small."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._made: dict[Pass, tuple[Sizes, Any]] = {}

    def of(self, stage: Pass, sizes: Sizes) -> Any:
        if stage not in self._made or not self._made[stage][0].holds(sizes):
            self._made[stage] = sizes, stage.make_scratch(sizes, self._device)
        return self._made[stage][1]


class Backend(Protocol):
    device: torch.device

    def scratch_count(self, layout: PoolLayout) -> int:
        """Return the number of threads that need room to work in."""

    def step(
        self,
        pool: WorldPool,
        rules: Rules,
        stepping: Stepping,
        step_buffers: StepBuffers[Array],
        sensors: SensorBuffers,
        obs: Observation[Array],
        worlds: Array | None,
    ) -> None:
        """Step, reset and observe. Only `worlds` need be touched, if they are given.

        With the traffic policy's sensors it only observes.
        """

    def run_pass(
        self,
        stage: Pass,
        pool: WorldPool,
        sensors: SensorBuffers,
        obs: Observation[Array],
        worlds: Array | None,
    ) -> None:
        """Run a pass for the active actors of the sensors' role, at least in these `worlds`."""

    def control(
        self, pool: WorldPool, rules: Rules, plans: Array, actions: Array, kind: int
    ) -> None:
        """Write a built-in driver's actions."""
