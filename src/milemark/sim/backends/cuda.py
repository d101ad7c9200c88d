"""The CUDA back end. PyTorch owns the memory and the stream, and nothing waits for the device."""

import pkgutil
from collections.abc import Callable
from typing import Any

import torch

from milemark.base.arrays import Array
from milemark.sim.backends import cuda_kernels
from milemark.sim.backends.pass_spec import Pass, Sizes
from milemark.sim.backends.protocol import PassScratch
from milemark.sim.backends.warps import BLOCK_THREADS, SMALL_TEAM, Teams, teams_of, thread_count
from milemark.sim.memory.buffers import CUDA_IS_SIMULATED
from milemark.sim.memory.pool import PoolLayout, WorldPool
from milemark.sim.memory.tables import DRIVEN, Rules, Stepping
from milemark.sim.observation import Observation
from milemark.sim.observe.sensors import SensorBuffers
from milemark.sim.results import StepBuffers

if not CUDA_IS_SIMULATED:
    from milemark.sim.backends.cuda_launch import Argument, context_of


class CudaBackend:
    def __init__(self, name: str) -> None:
        self._name = name
        self.device = torch.device("cpu" if CUDA_IS_SIMULATED else name)
        if self.device == torch.device("cuda"):
            self.device = torch.device("cuda", torch.cuda.current_device())
        self._prepared: dict[object, Argument] = {}  # the last argument of each type
        self._scratch = PassScratch(self.device)
        self._planned: tuple[PoolLayout, Teams] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return CudaBackend, (self._name,)

    def scratch_count(self, layout: PoolLayout) -> int:
        return int(layout.first_actor[-1] + layout.first_learned[-1])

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
        bank, tables, rows = pool.bank.tables(), pool.tables, len(obs.ego)
        seen = (bank, tables, sensors, obs, pool.layout.row_worlds[sensors.role].view)
        slots = max(group.shape[1] for group in (obs.partners, obs.road, obs.lights))
        derived = obs.conflicts.shape[1]
        if sensors.role == DRIVEN:
            teams = self._teams(pool.layout)
            stepped = (bank, tables, rules, stepping, step_buffers, teams)
            self._launch(cuda_kernels.advance, thread_count(teams), *stepped)
            self._launch(cuda_kernels.perceive, len(tables.actors), bank, tables, sensors)
        self._launch(cuda_kernels.observe_rows, rows, *seen)
        self._launch(cuda_kernels.observe_rays, rows * SMALL_TEAM * bool(sensors.rays), *seen)
        self._launch(cuda_kernels.observe_slots, rows * slots, *seen, slots)
        self._launch(cuda_kernels.observe_derived, rows * derived, sensors, obs, derived)

    def run_pass(
        self,
        stage: Pass,
        pool: WorldPool,
        sensors: SensorBuffers,
        obs: Observation[Array],
        worlds: Array | None,
    ) -> None:
        tables = pool.tables
        views = len(tables.perceived) or len(tables.worlds)
        sizes = Sizes(len(tables.actors), views, pool.layout.slots)
        arguments = (pool.bank.tables(), tables, sensors, self._scratch.of(stage, sizes), obs)
        for kernel, threads in pkgutil.resolve_name(stage.cuda_launches)(sizes):
            self._launch(kernel, threads, *arguments)

    def control(
        self, pool: WorldPool, rules: Rules, plans: Array, actions: Array, kind: int
    ) -> None:
        row_world = pool.layout.row_worlds[DRIVEN].view
        arguments = (pool.bank.tables(), pool.tables, rules, row_world, plans, actions, kind)
        self._launch(cuda_kernels.steer, len(actions), *arguments)

    def _teams(self, layout: PoolLayout) -> Teams:
        if self._planned is None or self._planned[0] is not layout:
            self._planned = layout, teams_of(layout.first_actor, layout.device)
        return self._planned[1]

    def _prepare(self, value: object) -> "Argument":
        argument = self._prepared.get(type(value))
        if argument is None or argument.value is not value:
            argument = self._prepared[type(value)] = Argument.of(value)
        return argument

    def _launch(self, kernel: Callable[..., None], threads: int, *arguments: Any) -> None:
        blocks = -(-threads // BLOCK_THREADS)
        if blocks and CUDA_IS_SIMULATED:
            cuda_kernels.cuda.jit(kernel)[blocks, BLOCK_THREADS](*arguments)
        elif blocks:
            prepared = map(self._prepare, arguments)
            context_of(self.device).launch(kernel, blocks, BLOCK_THREADS, *prepared)
