"""What the simulator asks of a back end: the CPU or CUDA."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import torch

from milemark.base.arrays import Array
from milemark.sim.memory.pool import Layout, WorldPool
from milemark.sim.memory.tables import Rules, Stepping
from milemark.sim.observation import Observation
from milemark.sim.observe.sensors import Sensors
from milemark.sim.results import Feedback


class Pass(NamedTuple):
    """A part of the observation that has kernels of its own. `observe/passes.py` says more."""

    cpu_kernel: Any
    cuda_kernel: str  # as module:function, since importing it needs numba-cuda
    make_scratch: Callable[[int, torch.device], Any]  # for so many threads
    cuda_threads: int = 1  # for each actor
    values: int = 0  # that it writes to `obs.extra`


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

    def run_pass(
        self,
        stage: Pass,
        pool: WorldPool,
        sensors: Sensors,
        obs: Observation[Array],
        worlds: Array | None,
    ) -> None:
        """Run a pass for the active actors of the sensors' role, at least in these `worlds`."""

    def control(
        self, pool: WorldPool, rules: Rules, plans: Array, actions: Array, kind: int
    ) -> None:
        """Write a built-in driver's actions."""
