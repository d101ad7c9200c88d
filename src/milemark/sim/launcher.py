"""One simulator's launches: the arguments that last from step to step, and the outputs."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol, get_args

import numpy as np
import torch
from torch import Tensor

from milemark.base.arrays import Array
from milemark.sim.backends.pass_spec import Pass
from milemark.sim.backends.protocol import Backend
from milemark.sim.config import OnContact, SimConfig
from milemark.sim.controllers import EXPERT, IDM
from milemark.sim.memory.buffers import Buffer, DeviceArray, aligned_bytes, kernel_view, torch_dtype
from milemark.sim.memory.pool import WorldPool
from milemark.sim.memory.tables import DRIVEN, LEARNED, SCRIPTED, Rules, Stepping
from milemark.sim.observation import Observation, is_mask, observation_shapes, only_read
from milemark.sim.observe.hazard_pass import HAZARDS
from milemark.sim.observe.sensors import SensorBuffers, make_sensors
from milemark.sim.observe.table.writing import MANOEUVRES
from milemark.sim.results import StepBuffers, StepResult
from milemark.sim.spec import SimulatorError

ALIGNED_FROM = 2**17  # bytes. Vectors that span two cache lines then cost more than aligning does
_FLOAT, _BOOL = np.dtype(np.float32), np.dtype(bool)


class TensorSpec(NamedTuple):
    name: str
    shape: tuple[int, ...]  # of one row
    dtype: np.dtype[Any]


def observation_specs(config: SimConfig) -> list[TensorSpec]:
    return [
        TensorSpec(name, shape, _BOOL if is_mask(name) else _FLOAT)
        for name, shape in observation_shapes(config).items()
    ]


def step_buffer_specs(config: SimConfig) -> list[TensorSpec]:
    reals = {"reward": (), "reward_terms": (len(config.reward_weights),)}
    return [
        TensorSpec(name, reals.get(name, ()), _FLOAT if name in reals else _BOOL)
        for name in StepBuffers._fields
    ]


def _empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    size = math.prod(shape) * dtype.itemsize
    if size < ALIGNED_FROM:
        return np.empty(shape, dtype)
    return aligned_bytes(size, np.empty).view(dtype).reshape(shape)


class Outputs:
    """Makes or checks a tuple of tensors, and gives the views of it that kernels write to."""

    def __init__(self, kind: Any, specs: Sequence[TensorSpec], device: torch.device) -> None:
        self._kind, self._specs, self._device = kind, specs, device
        self._empty: dict[tuple[int, str], tuple[Tensor, Array]] = {}  # the groups that are off
        self._given: tuple[Sequence[Tensor], Any] | None = None

    def allocate(self, rows: int) -> tuple[list[Tensor], Any]:
        """New tensors that are not yet filled, and their views."""
        tensors, views = [], []
        for name, shape, dtype in self._specs:
            pair = self._empty.get((rows, name)) or self._new((rows, *shape), dtype)
            if 0 in shape:
                self._empty[rows, name] = pair
            tensors.append(pair[0])
            views.append(pair[1])
        return tensors, self._kind(*views)

    def _new(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[Tensor, Any]:
        if self._device.type == "cpu":
            array = _empty(shape, dtype)
            return torch.from_numpy(array), array
        tensor = torch.empty(shape, dtype=torch_dtype(dtype), device=self._device)
        return tensor, DeviceArray(tensor, shape, dtype)

    def views_of(self, tensors: Sequence[Tensor], rows: int) -> Any:
        """Return the views of the caller's own tensors."""
        given = self._given
        if given and len(given[1][0]) == rows and list(map(id, given[0])) == list(map(id, tensors)):
            return given[1]
        for tensor, (name, shape, dtype) in zip(tensors, self._specs, strict=True):
            wanted = ((rows, *shape), torch_dtype(dtype), self._device, True)
            if (tensor.shape, tensor.dtype, tensor.device, tensor.is_contiguous()) != wanted:
                raise SimulatorError(
                    f"`out` must hold {name} as a contiguous {dtype} tensor of shape {wanted[0]} "
                    f"on {self._device}."
                )
        self._given = tensors, self._kind(*(kernel_view(tensor.detach()) for tensor in tensors))
        return self._given[1]


class TrafficPolicy(Protocol):
    """What drives the other vehicles: a policy that was trained on the route task."""

    @property
    def sim(self) -> SimConfig:
        """The settings of its observation."""

    def __call__(self, obs: Observation[Tensor]) -> Tensor: ...


def _passes(config: SimConfig) -> list[Pass]:
    """Return the passes that write the groups which these settings ask for."""
    first = config.extension or (HAZARDS if config.hazards else None)
    passes = (first, MANOEUVRES if config.manoeuvres else None)
    return [stage for stage in passes if stage and config.task == "route"]


class Launcher:
    def __init__(self, backend: Backend, config: SimConfig, traffic: TrafficPolicy | None) -> None:
        self.backend, self.config, self.traffic = backend, config, traffic
        device = backend.device
        weights = Buffer.of(np.array([*config.reward_weights.values()], np.float32), device)
        on_contact = get_args(OnContact).index(config.on_contact)
        self._rules = Rules(config.action_repeat, config.action_delay, on_contact, weights.view)
        self._configs = {DRIVEN: config, SCRIPTED: only_read(config, ())}
        if traffic is not None:
            self._configs[LEARNED] = replace(traffic.sim, action_repeat=config.action_repeat)
        self._observations = {
            role: Outputs(Observation, observation_specs(own), device)
            for role, own in self._configs.items()
        }
        self._no_observation = self._observations[SCRIPTED].allocate(0)[1]
        self._step_buffers = Outputs(StepBuffers, step_buffer_specs(config), device)
        self._sensors: dict[int, SensorBuffers] = {}
        self._no_actions = Buffer((0, 2), np.dtype(np.float32), device).view
        self._no_resets = Buffer((0,), np.dtype(bool), device).view
        self._unused_step_buffers = self._step_buffers.allocate(0)[1]

    def __reduce__(self) -> tuple[Any, ...]:
        return Launcher, (self.backend, self.config, self.traffic)

    def allocate(self, rows: int) -> tuple[StepResult, Observation[Array], StepBuffers[Array]]:
        """Return a result that is not yet filled, and the views of it that kernels write to."""
        tensors, obs = self._observations[DRIVEN].allocate(rows)
        others, step_buffers = self._step_buffers.allocate(rows)
        return StepResult(Observation(*tensors), *others), obs, step_buffers

    def step(
        self,
        pool: WorldPool,
        actions: Array,
        restart: bool,
        resets: Array | None,
        out: StepResult | None,
    ) -> StepResult:
        rows = len(pool.layout.row_world)
        if out is None:
            out, obs, step_buffers = self.allocate(rows)
        else:
            obs = self._observations[DRIVEN].views_of(out.obs, rows)
            step_buffers = self._step_buffers.views_of(out[1:], rows)
        learned = self._learned_actions(pool) if self.traffic is not None else self._no_actions
        if pool.bank.needs_idm:
            self._find_hazards(pool, SCRIPTED)
        stepping = Stepping(True, restart, self._mask(pool, resets), actions, learned)
        self._launch(pool, stepping, step_buffers, DRIVEN, obs, None)
        return out

    def observe(
        self,
        pool: WorldPool,
        resets: Array | None,
        out: Observation[Tensor] | None = None,
        *,
        only_resets: bool = False,
    ) -> Observation[Tensor]:
        """Reset some worlds and observe. With `only_resets`, the rest of `out` is up to date."""
        rows = len(pool.layout.row_world)
        worlds = None
        if out is None:
            tensors, obs = self._observations[DRIVEN].allocate(rows)
            out = Observation(*tensors)
        else:
            obs = self._observations[DRIVEN].views_of(out, rows)
            if only_resets and isinstance(resets, np.ndarray):
                worlds = resets.nonzero()[0]
        if len(self._unused_step_buffers.reward) < rows:
            self._unused_step_buffers = self._step_buffers.allocate(rows)[1]
        self._launch(
            pool, self._standing(pool, resets), self._unused_step_buffers, DRIVEN, obs, worlds
        )
        return out

    def moved(self, obs: Observation[Tensor], rows: Array) -> Observation[Tensor]:
        """Return new tensors that hold these rows of an observation."""
        outputs, index = self._observations[DRIVEN], torch.from_numpy(rows).to(self.backend.device)
        outputs.views_of(obs, len(obs.ego))  # refuses tensors that are no observation of ours
        tensors, _ = outputs.allocate(len(rows))
        for given, tensor in zip(obs, tensors, strict=True):
            torch.index_select(given.detach(), 0, index, out=tensor)
        return Observation(*tensors)

    def control(self, pool: WorldPool, kind: int, plans: Array | None = None) -> Tensor:
        """Return the actions [N, 2] of a built-in driver."""
        rows = len(pool.layout.row_world)
        actions = torch.empty((rows, 2), dtype=torch.float32, device=self.backend.device)
        is_idm = kind == IDM or (kind == EXPERT and pool.bank.needs_idm)
        if is_idm and not self.config.hazards:
            self._find_hazards(pool, DRIVEN)
        plans = pool.bank.tables().paths if plans is None else plans
        self.backend.control(pool, self._rules, plans, kernel_view(actions), kind)
        return actions

    def _standing(self, pool: WorldPool, resets: Array | None) -> Stepping:
        return Stepping(False, False, self._mask(pool, resets), self._no_actions, self._no_actions)

    def _mask(self, pool: WorldPool, resets: Array | None) -> Array:
        if resets is not None:
            return resets
        if len(self._no_resets) < len(pool.layout.capacities):
            shape = (len(pool.layout.capacities),)
            self._no_resets = Buffer(shape, np.dtype(bool), self.backend.device).view
        return self._no_resets

    def _learned_actions(self, pool: WorldPool) -> Array:
        assert self.traffic is not None
        tensors, obs = self._observations[LEARNED].allocate(int(pool.layout.first_learned[-1]))
        self._launch(
            pool, self._standing(pool, None), self._unused_step_buffers, LEARNED, obs, None
        )
        with torch.no_grad():
            actions = self.traffic(Observation(*tensors))
        if actions.shape != (len(obs.ego), 2):
            raise SimulatorError(
                f"The traffic policy must return actions of the shape {(len(obs.ego), 2)}, "
                f"not {tuple(actions.shape)}."
            )
        return kernel_view(actions.to(self.backend.device, torch.float32).contiguous())

    def _launch(
        self,
        pool: WorldPool,
        stepping: Stepping,
        step_buffers: StepBuffers[Array],
        role: int,
        obs: Observation[Array],
        worlds: Array | None,
    ) -> None:
        sensors = self._sensors_of(pool, role)
        self.backend.step(pool, self._rules, stepping, step_buffers, sensors, obs, worlds)
        for stage in _passes(self._configs[role]):
            self.backend.run_pass(stage, pool, sensors, obs, worlds)

    def _find_hazards(self, pool: WorldPool, role: int) -> None:
        sensors = self._sensors_of(pool, role)
        self.backend.run_pass(HAZARDS, pool, sensors, self._no_observation, None)

    def _sensors_of(self, pool: WorldPool, role: int) -> SensorBuffers:
        threads = self.backend.scratch_count(pool.layout)
        if role not in self._sensors or len(self._sensors[role].found) < threads:
            self._sensors[role] = make_sensors(
                self._configs[role], role, threads, self.backend.device
            )
        return self._sensors[role]
