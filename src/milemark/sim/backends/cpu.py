"""The CPU back end."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import torch

from milemark.base.arrays import Array
from milemark.jit.cache import entry_point
from milemark.sim.backends import cpu_kernels
from milemark.sim.backends.pass_spec import Pass, Sizes
from milemark.sim.backends.protocol import PassScratch
from milemark.sim.backends.threads import Job, ThreadPool, job_of
from milemark.sim.memory.pool import PoolLayout, WorldPool
from milemark.sim.memory.tables import DRIVEN, Rules, Stepping
from milemark.sim.observation import Observation
from milemark.sim.observe.sensors import SensorBuffers
from milemark.sim.results import StepBuffers

MIN_ACTORS_PER_THREAD = 128  # below this, another thread costs more than it saves


class CpuBackend:
    # The types never change, and Numba is slow to look at so many, so each is compiled just once.
    _entry_points: ClassVar[dict[object, Callable[..., None]]] = {}

    def __init__(self, threads: int) -> None:
        self.device = torch.device("cpu")
        self._threads, self._pool = threads, ThreadPool(threads)
        self._scratch = PassScratch(self.device)
        self._planned: tuple[PoolLayout, Job] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return CpuBackend, (self._threads,)

    def scratch_count(self, layout: PoolLayout) -> int:
        return self._threads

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
        self._pool.wait()
        job = self._job(pool.layout, worlds)
        arguments = (pool.bank.tables(), pool.tables, rules, stepping, step_buffers, sensors, obs)
        self._pool.run(self._compiled(cpu_kernels.step, 0, job, *arguments), job, *arguments)

    def run_pass(
        self,
        stage: Pass,
        pool: WorldPool,
        sensors: SensorBuffers,
        obs: Observation[Array],
        worlds: Array | None,
    ) -> None:
        self._pool.wait()
        scratch = self._scratch.of(stage, Sizes(self._threads, self._threads, pool.layout.slots))
        job = self._job(pool.layout, worlds)
        arguments = (pool.bank.tables(), pool.tables, sensors, scratch, obs)
        self._pool.run(self._compiled(stage.cpu_kernel, 0, job, *arguments), job, *arguments)

    def control(
        self, pool: WorldPool, rules: Rules, plans: Array, actions: Array, kind: int
    ) -> None:
        self._pool.wait()
        row_world = pool.layout.row_worlds[DRIVEN].view
        arguments = (pool.bank.tables(), pool.tables, rules, row_world, plans, actions, kind)
        self._compiled(cpu_kernels.steer, *arguments)(*arguments)

    def _compiled(self, kernel: Any, *example: object) -> Callable[..., None]:
        if kernel not in self._entry_points:
            self._entry_points[kernel] = entry_point(kernel, *example)
        return self._entry_points[kernel]

    def _job(self, layout: PoolLayout, only: Array | None) -> Job:
        """Return the job of some worlds; or of all, cut so that threads have as many actors."""
        if only is not None:
            return job_of(only, (0, len(only)))
        if self._planned is None or self._planned[0] is not layout:
            actors, worlds = layout.first_actor[-1], len(layout.capacities)
            threads = max(1, min(self._threads, actors // MIN_ACTORS_PER_THREAD))
            firsts = np.searchsorted(layout.first_actor[:-1], np.arange(threads) * actors / threads)
            self._planned = layout, job_of(np.arange(worlds), [*firsts, worlds])
        return self._planned[1]
