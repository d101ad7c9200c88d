"""One simulator's launches: the arguments that last from step to step, and the outputs."""

from dataclasses import replace
from typing import Any, Protocol, get_args

import numpy as np
import torch
from torch import Tensor

from milemark.base.arrays import Array
from milemark.sim.backends.pass_spec import Pass
from milemark.sim.backends.protocol import Backend
from milemark.sim.config import OnContact, SimConfig
from milemark.sim.controllers import EXPERT, IDM
from milemark.sim.memory.buffers import Buffer, kernel_view
from milemark.sim.memory.pool import WorldPool
from milemark.sim.memory.tables import DRIVEN, LEARNED, SCRIPTED, Rules, Stepping
from milemark.sim.observation import Observation, only_read
from milemark.sim.observe.hazard_pass import HAZARDS
from milemark.sim.observe.sensors import Sensors, make_sensors
from milemark.sim.observe.table.writing import MANOEUVRES
from milemark.sim.outputs import Outputs, feedback_specs, observation_specs
from milemark.sim.results import Feedback, StepResult
from milemark.sim.spec import SimulatorError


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
        self._feedback = Outputs(Feedback, feedback_specs(config), device)
        self._sensors: dict[int, Sensors] = {}
        self._no_actions = Buffer((0, 2), np.dtype(np.float32), device).view
        self._no_resets = Buffer((0,), np.dtype(bool), device).view
        self._unused_feedback = self._feedback.allocate(0)[1]

    def __reduce__(self) -> tuple[Any, ...]:
        return Launcher, (self.backend, self.config, self.traffic)

    def allocate(self, rows: int) -> tuple[StepResult, Observation[Array], Feedback[Array]]:
        """Return a result that is not yet filled, and the views of it that kernels write to."""
        tensors, obs = self._observations[DRIVEN].allocate(rows)
        others, feedback = self._feedback.allocate(rows)
        return StepResult(Observation(*tensors), *others), obs, feedback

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
            out, obs, feedback = self.allocate(rows)
        else:
            obs = self._observations[DRIVEN].views_of(out.obs, rows)
            feedback = self._feedback.views_of(out[1:], rows)
        learned = self._learned_actions(pool) if self.traffic is not None else self._no_actions
        if pool.bank.needs_idm:
            self._find_hazards(pool, SCRIPTED)
        stepping = Stepping(True, restart, self._mask(pool, resets), actions, learned)
        self._launch(pool, stepping, feedback, DRIVEN, obs, None)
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
        if len(self._unused_feedback.reward) < rows:
            self._unused_feedback = self._feedback.allocate(rows)[1]
        self._launch(pool, self._standing(pool, resets), self._unused_feedback, DRIVEN, obs, worlds)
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
        if len(self._no_resets) < len(pool.layout.rooms):
            shape = (len(pool.layout.rooms),)
            self._no_resets = Buffer(shape, np.dtype(bool), self.backend.device).view
        return self._no_resets

    def _learned_actions(self, pool: WorldPool) -> Array:
        assert self.traffic is not None
        tensors, obs = self._observations[LEARNED].allocate(int(pool.layout.first_learned[-1]))
        self._launch(pool, self._standing(pool, None), self._unused_feedback, LEARNED, obs, None)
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
        feedback: Feedback[Array],
        role: int,
        obs: Observation[Array],
        worlds: Array | None,
    ) -> None:
        sensors = self._sensors_of(pool, role)
        self.backend.step(pool, self._rules, stepping, feedback, sensors, obs, worlds)
        for stage in _passes(self._configs[role]):
            self.backend.run_pass(stage, pool, sensors, obs, worlds)

    def _find_hazards(self, pool: WorldPool, role: int) -> None:
        sensors = self._sensors_of(pool, role)
        self.backend.run_pass(HAZARDS, pool, sensors, self._no_observation, None)

    def _sensors_of(self, pool: WorldPool, role: int) -> Sensors:
        threads = self.backend.scratch_count(pool.layout)
        if role not in self._sensors or len(self._sensors[role].found) < threads:
            self._sensors[role] = make_sensors(
                self._configs[role], role, threads, self.backend.device
            )
        return self._sensors[role]
