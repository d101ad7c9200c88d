"""The simulator's public face."""

from collections.abc import Iterable, Sequence
from typing import Any, get_args

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from milemark.base.arrays import Array
from milemark.geometry import bodies
from milemark.scene import Scene, track_id
from milemark.sim import tables
from milemark.sim.actions import ActionReader, all_finite, read_trajectories
from milemark.sim.arguments import kernel_arguments, output_blueprints
from milemark.sim.backend import Stepping
from milemark.sim.casting import SimulatorError, cast_worlds
from milemark.sim.config import OnContact, SimConfig
from milemark.sim.devices import choose_device, open_backend
from milemark.sim.kernels.controllers import EXPERT, PLAN, PURSUIT
from milemark.sim.observation import Observation
from milemark.sim.plans import plans_as_paths
from milemark.sim.results import Events, StepResult, events_of
from milemark.sim.shelves import Shelves
from milemark.sim.tables import NEVER, State
from milemark.sim.trails import played_scene
from milemark.sim.worlds import Arrangement, World


class Simulator:
    """Steps a batch of worlds, one for each of `scenes`, which may repeat.

    `agents` gives, for each world, the indices of the agents to drive; by default the scene's
    controlled agents. Rows go by world and then by agent. `record` keeps what `played` needs.
    """

    def __init__(
        self,
        scenes: Iterable[Scene],
        config: SimConfig | None = None,
        device: str | torch.device = "cpu",
        *,
        agents: Sequence[ArrayLike] | None = None,
        threads: int | None = None,
        record: bool = False,
    ) -> None:
        self.config, self._record = config or SimConfig(), record
        self._backend = open_backend(
            choose_device("auto") if device == "auto" else str(device), threads
        )
        self.device = self._backend.device
        self._shelves = Shelves(self.config, self.device)
        self._reader = ActionReader(self.config.action_bins, self.device)
        self.action_table = self._reader.table
        self._on_contact = get_args(OnContact).index(self.config.on_contact)
        self._arrange(cast_worlds(list(scenes), agents, self.config))
        self.reset()

    def __len__(self) -> int:
        return len(self.agent)

    @property
    def scenes(self) -> list[Scene]:
        return [world.scene for world in self._worlds]

    @property
    def track_ids(self) -> list[str]:
        return [
            track_id(s.id, s.agents.id[agent]) for s, agents in self._worlds for agent in agents
        ]

    @property
    def active(self) -> Tensor:
        return self._now.state["active"].clone()

    @property
    def steps(self) -> Tensor:
        """[W]: the step of its scene that each world is at."""
        return self._now.traffic["tick"].clone()

    @property
    def start_steps(self) -> Tensor:
        """[W]: where each world's next reset puts it. Write to it for other start times."""
        return self._now.traffic["start_tick"]

    @property
    def pose(self) -> Tensor:
        """[N, 4]: x and y from the scene's origin, heading and speed, as last driven."""
        body, state = (
            self._now.traffic["bodies"][:, self._now.rows[:, tables.SLOT]],
            self._now.state,
        )
        heading = torch.atan2(body[bodies.SIN], body[bodies.COS])
        return torch.stack([state["x"], body[bodies.Y], heading, state["speed"]], dim=1)

    def reset(self, worlds: Tensor | ArrayLike | None = None) -> Observation:
        """Start all worlds again, or those given by index or mask.

        The others go on as they were.
        """
        resets = torch.zeros_like(self._no_resets)
        resets[slice(None) if worlds is None else self._world_index(worlds)] = True
        return self._launch(self._no_actions, self._backend.view(resets), 0, restart=False).obs

    def swap(
        self,
        worlds: Sequence[int],
        scenes: Sequence[Scene],
        agents: Sequence[ArrayLike] | None = None,
    ) -> Observation:
        """Start other scenes in some worlds.

        The rest keep their state, though their rows may move.
        """
        replaced = self._world_index(worlds).tolist()
        if len(set(replaced)) != len(scenes):
            raise SimulatorError(f"swap got {len(scenes)} scenes for {len(set(replaced))} worlds.")
        cast, old = list(self._worlds), self._now
        for world, new in zip(
            replaced, cast_worlds(scenes, agents, self.config) if replaced else [], strict=True
        ):
            cast[world] = new
        kept = np.ones(len(cast), bool)
        kept[replaced] = False
        self._arrange(cast)
        self._now.carry_over(old, kept)
        return self.reset(replaced)

    def step(self, actions: Tensor | ArrayLike, *, restart: bool = False) -> StepResult:
        """Advance `action_repeat` ticks, by actions [N, 2] in +-1 or indices [N] of `action_table`.

        With `restart`, a world in which nobody is active any more is reset at once, and `obs` and
        `active` are then those of its new episodes.
        """
        checked = self._checked(actions)
        return self._launch(checked, self._no_resets_view, self.config.action_repeat, restart)

    def expert_actions(self) -> Tensor:
        """[N, 2]: what tracks each agent's own log from where it is now."""
        return self._control(EXPERT, self._arguments.library.paths)

    def pursuit_actions(self) -> Tensor:
        return self._control(PURSUIT, self._arguments.library.paths)

    def track(self, trajectories: Tensor | ArrayLike) -> Tensor:
        """[N, 2]: what follows trajectories [N, H, 2 to 4], in the form of the `ego_future`
        feature.
        """
        plans = read_trajectories(trajectories, len(self))
        self._require_finite(plans, "trajectory")
        paths = torch.from_numpy(plans_as_paths(plans, self.pose.cpu().numpy())).to(self.device)
        return self._control(PLAN, self._backend.view(paths))

    def has_log(self) -> Tensor:
        """bool [N]: whether the agent's own log goes on past now."""
        return self._now.state["last_tick"] < self._now.rows[:, tables.LAST_LOGGED]

    def events(self) -> Events:
        """Read back to the host. On CUDA, this is where a NaN action is reported."""
        state = State(*(tensor.to("cpu", copy=True).numpy() for tensor in self._now.state.values()))
        for row in np.flatnonzero(state.bad_action_tick != NEVER)[:1]:
            self._now.state["bad_action_tick"].fill_(NEVER)
            raise self._bad(row, f"action at step {state.bad_action_tick[row]}")
        return events_of(state)

    def trail(self, world: int) -> Array:
        """[T, MOVING, slots]: the world's log, with what has happened since its reset in
        its place.
        """
        if not self._record:
            raise SimulatorError("trail() and played() need a simulator made with record=True.")
        traffic, scene = self._now.traffic, self._worlds[world].scene
        first, stop = self._now.first["trail"][world : world + 2]
        trail = (
            self._shelves.scenes[scene]
            .packed.library.log.reshape(scene.steps, bodies.MOVING, -1)
            .copy()
        )
        ticks = self._played_ticks(world)
        trail[ticks] = traffic["trail"][first:stop].cpu().numpy().reshape(trail.shape)[ticks]
        return trail

    def played(self, world: int) -> Scene:
        """The same as a `Scene`."""
        return played_scene(self._worlds[world].scene, self.trail(world), self._played_ticks(world))

    def _played_ticks(self, world: int) -> slice:
        traffic = self._now.traffic
        return slice(int(traffic["start_tick"][world]) + 1, int(traffic["tick"][world]) + 1)

    def _arrange(self, worlds: list[World]) -> None:
        config, backend = self.config, self._backend
        self._shelves.stock(dict.fromkeys(world.scene for world in worlds))
        places = [self._shelves.scenes[world.scene] for world in worlds]
        self._worlds = worlds
        self._now = Arrangement(worlds, places, config, self._record, self.device)
        self.world: Array = self._now.layout.rows[:, tables.WORLD]
        self.agent: Array = np.concatenate([world.agents for world in worlds])
        self._arguments = kernel_arguments(backend, self._shelves, self._now, config)
        self._blueprints = output_blueprints(config, len(self))
        self._no_resets = torch.zeros(len(worlds), dtype=torch.bool, device=self.device)
        self._no_resets_view = backend.view(self._no_resets)
        self._no_actions = backend.view(
            torch.zeros(len(self), 2, dtype=torch.float32, device=self.device)
        )

    def _launch(self, actions: Array, resets: Array, ticks: int, restart: bool) -> StepResult:
        tensors, seen, feedback = self._backend.outputs(self._blueprints)
        stepping = Stepping(actions, resets, ticks, self._on_contact, bool(restart))
        self._backend.step(self._arguments, seen, feedback, stepping)
        return StepResult(Observation(*tensors[: len(seen)]), *tensors[len(seen) :])

    def _control(self, kind: int, plans: Array) -> Tensor:
        actions = torch.empty((len(self), 2), dtype=torch.float32, device=self.device)
        self._backend.control(
            self._arguments, plans, self._backend.view(actions), kind, self.config.action_repeat
        )
        return actions

    def _world_index(self, worlds: Any) -> Tensor:
        index = torch.as_tensor(worlds)
        if index.dtype != torch.bool:
            index = index.long()
        fits = (
            index.shape == self._no_resets.shape
            if index.dtype == torch.bool
            else index.is_cuda or bool((index.abs() < len(self._worlds)).all())
        )
        if not fits:
            raise SimulatorError(
                f"There are {len(self._worlds)} worlds, which {worlds} does not fit."
            )
        return index.to(self.device)

    def _checked(self, actions: Any) -> Array:
        if isinstance(actions, Tensor) and actions.is_cuda:
            return self._backend.view(self._reader.on_gpu(actions, len(self)))
        array = self._reader.on_host(actions, len(self))
        self._require_finite(array, "action")
        if self.device.type == "cpu":
            return array
        return self._backend.view(torch.from_numpy(array).to(self.device))

    def _require_finite(self, values: Array, what: str) -> None:
        if not all_finite(values):
            bad = ~np.isfinite(values).reshape(len(self), -1).all(axis=1)
            for row in np.flatnonzero(bad & self.active.cpu().numpy())[:1]:
                raise self._bad(row, what)

    def _bad(self, row: int, what: str) -> SimulatorError:
        return SimulatorError(
            f"The {what} of row {row} (track {self.track_ids[row]}) holds NaN or infinity."
        )
