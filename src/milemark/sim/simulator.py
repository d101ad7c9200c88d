"""The simulator's public face."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, get_args

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from milemark.arrays import Array
from milemark.errors import MilemarkError
from milemark.executor import worker_count
from milemark.filters.controlled import controlled_agents
from milemark.geometry import bodies
from milemark.geometry.jit import f32
from milemark.resample import resample
from milemark.scene import Scene, track_id
from milemark.sim import cpu, tables
from milemark.sim.config import OnContact, SimConfig
from milemark.sim.observation import Observation, observation_shapes
from milemark.sim.rays import ray_directions
from milemark.sim.tables import NEVER, Feedback, Seen, Sensors, State
from milemark.sim.worlds import World, build_roads, pack_traffic


class SimulatorError(MilemarkError, ValueError):
    """The simulator was given something that it cannot run."""


class StepResult(NamedTuple):
    """Each [N], but for `obs`. A row whose episode ended in an earlier step is 0 and False."""

    obs: Observation
    reward: Tensor
    terminated: Tensor  # its episode ended in this step, at the goal or by a contact
    truncated: Tensor  # its scene ended in this step, and nothing terminated it
    active: Tensor  # it is still being driven after this step
    collision: Tensor  # at some tick of this step
    offroad: Tensor


class Events(NamedTuple):
    """What has happened to each row since `reset`, [N]. A step is the scene's; -1 is never."""

    last_step: Array
    goal_step: Array
    collision_step: Array
    offroad_step: Array
    hit_agent: Array  # an index into the scene's agents
    hit_edge: Array  # an index into the scene's map
    ade: Array  # metres; NaN while it has shared no step with its log, the first aside


def _drivable(scene: Scene, chosen: ArrayLike) -> Array:
    agents = np.unique(np.asarray(chosen, np.int64))
    present = np.flatnonzero(scene.agents.valid[:, 0] & (scene.steps > 1))
    for agent in np.setdiff1d(agents, present)[:1]:
        raise SimulatorError(
            f"Agent {agent} of scene {scene.id} cannot be driven: it must be valid at the first "
            "step of a scene of two steps or more."
        )
    return agents


class Simulator:
    """Steps a batch of worlds, one for each of `scenes`, which may repeat.

    `agents` gives, for each world, the indices of the agents to drive; by default the scene's
    controlled agents. Everyone else replays the log. Rows go by world and then by agent.
    """

    def __init__(
        self,
        scenes: Iterable[Scene],
        config: SimConfig | None = None,
        device: str = "cpu",
        *,
        agents: Sequence[ArrayLike] | None = None,
        threads: int | None = None,
    ) -> None:
        if str(device) != "cpu":
            raise SimulatorError(f"The simulator runs on the device 'cpu', not on {device!r}.")
        self.config = config or SimConfig()
        given = list(scenes)
        if not given:
            raise SimulatorError("The simulator needs at least one scene.")
        if agents is not None and len(agents) != len(given):
            raise SimulatorError(f"`agents` has {len(agents)} entries for {len(given)} scenes.")
        number = {scene: i for i, scene in enumerate(dict.fromkeys(given))}
        distinct = [resample(scene) for scene in number]
        self.scenes = [distinct[number[scene]] for scene in given]
        if agents is None:
            controlled = [controlled_agents(scene) for scene in distinct]
            agents = [controlled[number[scene]] for scene in given]
        worlds = [
            World(number[scene], _drivable(distinct[number[scene]], chosen))
            for scene, chosen in zip(given, agents, strict=True)
        ]
        self._traffic, first_row, self._start_body = pack_traffic(distinct, worlds)
        self._roads = build_roads(distinct, self.config)
        self._launch = cpu.Launcher(first_row, threads or worker_count())
        self.world: Array = np.repeat(np.arange(len(worlds)), np.diff(first_row))
        self.agent: Array = np.concatenate([world.agents for world in worlds])
        room = (len(self), max(self.config.max_partners, self.config.max_segments))
        self._sensors = Sensors(
            radius=f32(self.config.radius),
            ray_range=f32(self.config.ray_range),
            ray_direction=ray_directions(self.config.rays),
            ray_hits=np.zeros((len(self), 3, self.config.rays), np.float32),
            nearest=np.zeros(room, np.int32),
            nearest_distance=np.zeros(room, np.float32),
        )
        self._state = self._start()

    def __len__(self) -> int:
        return len(self.agent)

    @property
    def track_ids(self) -> list[str]:
        scenes = (self.scenes[world] for world in self.world)
        return [track_id(s.id, s.agents.id[a]) for s, a in zip(scenes, self.agent, strict=True)]

    @property
    def active(self) -> Tensor:
        return torch.tensor(self._state.active)

    @property
    def pose(self) -> Tensor:
        """[N, 4]: x and y from the scene's origin, heading and speed, as last driven."""
        body = self._traffic.bodies[: len(self)].T
        heading = np.arctan2(body[bodies.SIN], body[bodies.COS])
        return torch.tensor(
            np.stack([body[bodies.X], body[bodies.Y], heading, self._state.speed], 1)
        )

    def reset(self) -> Observation:
        self._state = self._start()
        return self._observe()

    def step(self, actions: Tensor | ArrayLike) -> StepResult:
        """Advance `action_repeat` ticks. `actions` [N, 2] are clipped to +-1."""
        state, count = self._state, len(self)
        feedback = Feedback(
            np.empty(count, np.float32), np.empty(count, bool), np.empty(count, bool)
        )
        self._launch(
            cpu.advance,
            self._traffic,
            self._roads.edges,
            state,
            feedback,
            self._checked(actions),
            self.config.action_repeat,
            get_args(OnContact).index(self.config.on_contact),
        )
        flags = (state.active.copy(), state.colliding.copy(), state.offroad.copy())
        return StepResult(self._observe(), *map(torch.from_numpy, (*feedback, *flags)))

    def expert_actions(self) -> Tensor:
        """[N, 2]: what tracks each agent's own log from where it is now."""
        return self._actions(cpu.expert, self.config.action_repeat)

    def pursuit_actions(self) -> Tensor:
        return self._actions(cpu.pursuit)

    def has_log(self) -> Tensor:
        """bool [N]: whether the agent's own log goes on past now."""
        return torch.from_numpy(self._state.tick < self._traffic.rows[:, tables.LAST_LOGGED])

    def events(self) -> Events:
        state = self._state
        ade = np.where(
            state.error_ticks, state.error_sum / np.maximum(state.error_ticks, 1), np.nan
        )
        ticks = (state.tick, state.goal_tick, state.collision_tick, state.offroad_tick)
        return Events._make(a.copy() for a in (*ticks, state.hit_agent, state.hit_edge, ade))

    def _start(self) -> State:
        traffic, count = self._traffic, len(self)
        traffic.bodies[:count] = traffic.bodies[self._start_body]
        return State(
            tick=np.zeros(count, np.int32),
            speed=traffic.path[traffic.rows[:, tables.FIRST_PATH], tables.PATH_SPEED],
            active=np.ones(count, bool),
            present=np.ones(count, bool),
            colliding=np.zeros(count, bool),
            offroad=np.zeros(count, bool),
            collision_tick=np.full(count, NEVER, np.int32),
            offroad_tick=np.full(count, NEVER, np.int32),
            goal_tick=np.full(count, NEVER, np.int32),
            hit_agent=np.full(count, NEVER, np.int32),
            hit_edge=np.full(count, NEVER, np.int32),
            error_sum=np.zeros(count, np.float32),
            error_ticks=np.zeros(count, np.int32),
        )

    def _checked(self, actions: Tensor | ArrayLike) -> Array:
        if isinstance(actions, Tensor):
            actions = actions.detach().to("cpu", torch.float32).numpy()
        values = np.ascontiguousarray(actions, np.float32)
        if values.shape != (len(self), 2):
            raise SimulatorError(
                f"Actions must have the shape {(len(self), 2)}, not {values.shape}."
            )
        if not np.isfinite(values).all():
            for row in np.flatnonzero(~np.isfinite(values).all(axis=1) & self._state.active)[:1]:
                raise SimulatorError(
                    f"The action of row {row} (track {self.track_ids[row]}) is "
                    f"{values[row].tolist()}: NaN and infinity are no actions."
                )
        return values

    def _actions(self, controller: Callable[..., None], *arguments: object) -> Tensor:
        actions = np.zeros((len(self), 2), np.float32)
        self._launch(controller, self._traffic, self._state, actions, *arguments)
        return torch.from_numpy(actions)

    def _observe(self) -> Observation:
        seen = Seen(
            *(
                np.zeros((len(self), *shape), bool if name.endswith("mask") else np.float32)
                for name, shape in observation_shapes(self.config).items()
            )
        )
        roads = self._roads
        self._launch(
            cpu.observe,
            self._traffic,
            roads.observed,
            roads.walls,
            self._state,
            self._sensors,
            seen,
        )
        return Observation(*map(torch.from_numpy, seen))
