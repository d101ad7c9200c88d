"""The simulator's public face."""

import copy
import threading
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from milemark.base.arrays import Array
from milemark.geometry import bodies
from milemark.routes.builder import Fit
from milemark.scene import Scene, track_id
from milemark.sim import controllers, episodes
from milemark.sim.agent_selection import AgentSelector, Playable, require_vehicles
from milemark.sim.arguments import (
    ActionReader,
    Worlds,
    all_finite,
    one_world_each,
    read_trajectories,
    world_indices,
    world_mask,
)
from milemark.sim.backends.devices import open_backend, resolve_device
from milemark.sim.config import SimConfig
from milemark.sim.launcher import Launcher, TrafficPolicy
from milemark.sim.memory.bank import MapBank
from milemark.sim.memory.buffers import kernel_view
from milemark.sim.memory.packing import AgentSelection, agent_selection_of
from milemark.sim.memory.pool import PoolLayout, WorldPool
from milemark.sim.observation import Observation
from milemark.sim.parity import known_answer_check
from milemark.sim.plans import plans_as_paths
from milemark.sim.results import Events, Mileage, StepResult
from milemark.sim.rows import Rows, follow_plans, rows_of
from milemark.sim.spec import SimulatorError, WorldSpec
from milemark.sim.trajectories import (
    Perceived,
    Trajectories,
    perceived_past,
    played_scene,
    played_ticks,
    recent_ticks,
    trajectories_of,
    trajectory_of,
)
from milemark.sim.views import WorldView, view_of


class Snapshot(NamedTuple):
    """The whole state of a `Simulator`, for `Simulator.restore`. Its fields are private."""

    config: SimConfig
    agent_selection: AgentSelection
    pool: WorldPool


class Simulator:
    """A batched driving simulator that steps one world for each scene.

    Each driven agent is a row of the batch, ordered by world and then by agent. In shapes, N is the
    number of rows, which `len(sim)` gives, and W is the number of worlds. A row whose episode has
    ended is inactive, and its values are zero. Calls from several threads are serialised.
    `copy.deepcopy` and `pickle` give a simulator that continues exactly as the original would.

    Args:
        scenes: Scenes or `WorldSpec` objects, one for each world. A scene may be repeated.
        config: The task, the observation and the reward. The default is `SimConfig()`, the goal
            task.
        device: "cpu", "cuda" or "auto".
        agents: For each world, the indices of the agents to drive. The default is each scene's
            controlled agents.
        threads: The number of CPU threads. The default is all cores. Results do not depend on it.
        record: Whether to keep the simulated past, which `played` and `SimulatedFeatures` need.
        traffic: A route policy or a `PlannerTraffic` that drives the other vehicles.
        bank: Another simulator's `bank`, so that the scenes that they share are packed once.

    Example::

        sim = milemark.Simulator(scenes, milemark.SimConfig(task="route"))
        obs = sim.reset()
        while sim.active.any():
            obs = sim.step(sim.idm_actions()).obs
    """

    def __init__(
        self,
        scenes: Iterable[Playable],
        config: SimConfig | None = None,
        device: str | torch.device = "cpu",
        *,
        agents: Sequence[ArrayLike] | None = None,
        threads: int | None = None,
        record: bool = False,
        traffic: TrafficPolicy | None = None,
        bank: MapBank | None = None,
    ) -> None:
        self.config = config or SimConfig()
        backend = open_backend(choose_device("auto") if device == "auto" else str(device), threads)
        self.device = backend.device
        if traffic is not None and traffic.sim.task != "route":
            raise SimulatorError("Traffic needs a policy that was trained on the route task.")
        if bank is not None and bank.device != self.device:
            raise SimulatorError(f"The bank is on {bank.device}, and not on {self.device}.")
        self._agent_selection = agent_selection_of(self.config, traffic is not None)
        self._selector = AgentSelector(self.config)
        self._launcher = Launcher(backend, self.config, traffic)
        self._reader = ActionReader(self.config.action_bins, self.device)
        self.action_table = self._reader.table
        self._lock = threading.RLock()
        specs = self._selector.cast(list(scenes), agents)
        if not specs:
            raise SimulatorError("The simulator needs at least one scene.")
        bank = MapBank(self.device, None) if bank is None else bank.kept_for(specs)
        numbers = np.array([bank.number_of(spec, self._agent_selection) for spec in specs])
        layout = PoolLayout([bank.capacities[number] for number in numbers], record, self.device)
        self._pool = WorldPool.create(bank, layout, numbers, self._agent_selection)
        self.start_steps.fill_(self.config.start_step)
        self.reset()

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            state = vars(self) | {"_pool": self._pool.copy()}
        del state["_lock"]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())

    def __copy__(self) -> "Simulator":
        return copy.deepcopy(self)  # sharing scratch memory, but no lock, would not be safe

    def __len__(self) -> int:
        return len(self._pool.layout.row_world)

    @property
    def bank(self) -> MapBank:
        """The packed scenes on the device. Pass it to another simulator to share them."""
        return self._pool.bank

    @property
    def specs(self) -> list[WorldSpec]:
        """The `WorldSpec` that each world is playing."""
        return [world.spec for world in self._pool.playing()]

    @property
    def scenes(self) -> list[Scene]:
        """The scene that each world is playing."""
        return [spec.scene for spec in self.specs]

    @property
    def world(self) -> Array:
        """The index of each row's world, [N]."""
        return self._pool.layout.row_world

    @property
    def agent(self) -> Array:
        """The index of each row's agent in its scene's `agents`, [N]."""
        return np.concatenate([spec.agents for spec in self.specs])

    @property
    def track_ids(self) -> list[str]:
        """The id of each row's track, as SCENE/AGENT."""
        return [
            track_id(spec.scene.id, name)
            for spec in self.specs
            for name in spec.scene.agents.id[spec.agents]
        ]

    @property
    def route_fits(self) -> list[Fit | None]:
        """How much of each row's log lies on lanes; None on the goal task."""
        return [
            route.fit if route else None
            for world in self._pool.playing()
            for route in world.routes[: len(world.spec.agents)]
        ]

    @property
    def route_arcs(self) -> Tensor:
        """Each row's position along its route, in metres from the route's start, [N]."""
        with self._lock:
            return self._pool.of_rows("arc")

    @property
    def active(self) -> Tensor:
        """Whether each row's episode is still running, bool [N]."""
        with self._lock:
            return self._pool.of_rows("active")

    @property
    def steps(self) -> Tensor:
        """The scene step that each world has reached, in ticks of 0.1 s, [W]."""
        return self._pool.worlds.field("tick").clone()

    @property
    def start_steps(self) -> Tensor:
        """The scene step at which each world starts after its next reset, [W]. It is writable."""
        return self._pool.worlds.field("start_tick")

    @property
    def seeds(self) -> Tensor:
        """The seed of each world's generated traffic at its next reset, [W]. A restart adds 1."""
        return self._pool.worlds.field("seed")

    @property
    def limit_factors(self) -> Tensor:
        """What the route task multiplies each world's speed limits by, [W]. 0 hides them."""
        return self._pool.worlds.field("limit_factor")

    @property
    def pose(self) -> Tensor:
        """Each row's x and y (m from its scene's origin), heading (rad) and speed (m/s), [N, 4]."""
        with self._lock:
            pool = self._pool
            body = pool.bodies.tensor[torch.as_tensor(self.world), :, torch.as_tensor(self.agent)]
            heading = torch.atan2(body[:, bodies.SIN], body[:, bodies.COS])
            x, y, speed = map(pool.of_rows, ("x", "y", "speed"))
            return torch.stack([x, y, heading, speed], dim=1)

    def reset(
        self, worlds: Worlds | None = None, *, out: Observation[Tensor] | None = None
    ) -> Observation[Tensor]:
        """Start new episodes in all worlds or in some, and return the observation of all rows.

        Args:
            worlds: Indices or a mask [W] of the worlds to reset. The others keep their state.
            out: The latest observation. Only the rows of the reset worlds are then written again.
        """
        with self._lock:
            count = len(self._pool.layout.capacities)
            mask = world_mask(
                np.ones(count, bool) if worlds is None else worlds, count, self.device
            )
            obs = self._launcher.observe(self._pool, mask, out, only_resets=worlds is not None)
            if worlds is None and (reset := getattr(self._launcher.traffic, "reset", None)):
                reset(self)
            return obs

    def swap(
        self,
        worlds: Worlds,
        scenes: Sequence[Playable],
        agents: Sequence[ArrayLike] | None = None,
        *,
        out: Observation[Tensor] | None = None,
    ) -> Observation[Tensor]:
        """Start other scenes in some worlds now, and return the observation of all rows.

        The other worlds keep their state. If a world's number of rows changes, the later rows move,
        and the observation is in new tensors unless `out` has the new shape.

        Args:
            worlds: Indices or a mask [W] of the worlds to change.
            scenes: One scene or `WorldSpec` for each of those worlds.
            agents: For each of them, the indices of the agents to drive.
            out: The latest observation, as for `reset`.
        """
        with self._lock:
            old = self._pool.layout
            indices = one_world_each(worlds, len(old.capacities), len(scenes))
            pool = self._pool.queued(
                indices, self._selector.cast(scenes, agents), self._agent_selection
            )
            new, mask = pool.layout, world_mask(indices, len(old.capacities), self.device)
            if out is not None and len(out.ego) != len(new.row_world):
                is_latest = len(out.ego) == len(old.row_world) > 0
                out = self._launcher.moved(out, new.rows_in(old)) if is_latest else None
            else:
                is_latest = new is old or np.array_equal(new.first_row, old.first_row)
            self._pool = pool
            return self._launcher.observe(pool, mask, out, only_resets=is_latest)

    def queue(
        self,
        worlds: Worlds,
        scenes: Sequence[Playable],
        agents: Sequence[ArrayLike] | None = None,
        *,
        seeds: ArrayLike | None = None,
    ) -> None:
        """Choose the scenes that some worlds play from their next reset on.

        Args:
            worlds: Indices or a mask [W] of the worlds to change.
            scenes: One scene or `WorldSpec` for each of those worlds. It must have as many driven
                agents as its world has rows. To change that number, use `swap`.
            agents: For each of them, the indices of the agents to drive.
            seeds: New values for those worlds' `seeds`.
        """
        with self._lock:
            capacities = self._pool.layout.capacities
            indices = one_world_each(worlds, len(capacities), len(scenes))
            specs = self._selector.cast(scenes, agents)
            for world, spec in zip(indices, specs, strict=True):
                if len(spec.agents) != (rows := capacities[world].rows):
                    raise SimulatorError(
                        f"World {world} has {rows} rows, and {spec.scene.id} has "
                        f"{len(spec.agents)} agents to drive. Use swap to change their number."
                    )
            self._pool = self._pool.queued(indices, specs, self._agent_selection)
            if seeds is not None:
                self._pool.worlds.assign("seed", indices, seeds)

    def step(
        self,
        actions: Tensor | ArrayLike,
        *,
        restart: bool = False,
        reset: Worlds | None = None,
        out: StepResult | None = None,
    ) -> StepResult:
        """Advance every world by one decision, which lasts `config.action_repeat` ticks of 0.1 s.

        Args:
            actions: Acceleration and curvature [N, 2], each clipped to [-1, 1]. Integers [N] are
                discrete actions, which index the rows of `sim.action_table`.
            restart: Whether to reset a world as soon as none of its rows is active. In generated
                traffic, a row whose episode has ended respawns elsewhere.
            reset: Indices or a mask [W] of worlds to reset after this step.
            out: An earlier result, or one from `empty_result`, to write into. Without it the
                tensors are newly allocated.

        Returns:
            A `StepResult`. For a world that was reset, `obs` and `active` belong to the new
            episode.
        """
        with self._lock:
            count = len(self._pool.layout.capacities)
            resets = None if reset is None else world_mask(reset, count, self.device)
            return self._launcher.step(
                self._pool, self._checked(actions), bool(restart), resets, out
            )

    def observe(self, *, out: Observation[Tensor] | None = None) -> Observation[Tensor]:
        """Return the current observation without stepping, written into `out` if that is given."""
        with self._lock:
            return self._launcher.observe(self._pool, None, out)

    def empty_result(self, rows: int | None = None) -> StepResult:
        """Allocate an unfilled result to pass as `out`, with `rows` rows or else the current N."""
        with self._lock:
            return self._launcher.allocate(len(self) if rows is None else rows)[0]

    def snapshot(self) -> Snapshot:
        """Return a copy of the whole state, which can be restored any number of times."""
        with self._lock:
            return Snapshot(self.config, self._agent_selection, self._pool.copy())

    def restore(self, snapshot: Snapshot) -> Observation[Tensor]:
        """Go back to a `snapshot`, and return the observation there.

        The snapshot may come from another simulator with the same settings.
        """
        settings = (snapshot.config, snapshot.agent_selection, snapshot.pool.bank.device)
        if settings != (self.config, self._agent_selection, self.device):
            raise SimulatorError("The snapshot is of a simulator with other settings.")
        with self._lock:
            self._pool = snapshot.pool.copy()
            return self.observe()

    def set_pose(self, rows: ArrayLike, pose: Tensor | ArrayLike) -> Observation[Tensor]:
        """Move some active rows without testing for contact on the way, and return the observation.

        Args:
            rows: The indices of n active rows.
            pose: Their new x, y, heading and speed [n, 4], as in `pose`.
        """
        with self._lock:
            episodes.set_pose(self._pool, self._active_rows(rows), self.agent, pose)
            return self.observe()

    def set_goal(self, rows: ArrayLike, goal: Tensor | ArrayLike) -> Observation[Tensor]:
        """Change the goals of some rows until their next reset, and return the observation.

        Args:
            rows: The indices of n active rows, on the goal task.
            goal: Their new goals [n, 2], as x and y in metres from the scene's origin.
        """
        if self.config.task != "goal":
            raise SimulatorError("The route task has no goals.")
        with self._lock:
            episodes.set_goal(self._pool, self._active_rows(rows), goal)
            return self.observe()

    def override_tracks(self, agents: ArrayLike, states: ArrayLike) -> None:
        """Make one agent of each world replay a given trajectory, from the next `reset` on.

        The override lasts until the next call, or until the world plays another scene.

        Args:
            agents: For each world, the agent's index or -1 for none, [W].
            states: [W, T, 7]: x, y, the height of the box's underside, the cosine and sine of the
                heading, vx and vy. An x of 1e9 means that the agent is absent at that step.
        """
        with self._lock:
            given = np.asarray(agents, np.int64), np.asarray(states, np.float32)
            self._pool = self._pool.overridden(*given)

    def expert_actions(self) -> Tensor:
        """Return the actions [N, 2] that track each agent's log, or IDM's where it has none."""
        return self._control(controllers.EXPERT)

    def pursuit_actions(self) -> Tensor:
        """Return the actions [N, 2] that steer at each goal and arrive just in time."""
        self._require_vehicles("pursuit")
        return self._control(controllers.PURSUIT)

    def idm_actions(self, *, blind: bool = False) -> Tensor:
        """Return IDM's actions [N, 2] on each route. If `blind`, it ignores others and lights."""
        if self.config.task != "route":
            raise SimulatorError(
                "The idm and blind drivers need the route task: set sim.task=route."
            )
        self._require_vehicles("IDM")
        return self._control(controllers.BLIND if blind else controllers.IDM)

    def track(self, trajectories: Tensor | ArrayLike) -> Tensor:
        """Return the actions [N, 2] with which the tracking controller follows `trajectories`.

        They are [N, H, 2 to 4] in each agent's frame: x, y and optionally heading and speed, at 0.1
        s intervals from the next tick on. The feature `ego_future` has the same form.
        """
        with self._lock:
            plans = read_trajectories(trajectories, len(self))
            self._require_finite(plans, "trajectory")
            paths = torch.from_numpy(plans_as_paths(plans, self.pose.cpu().numpy()))
            return self._control(controllers.PLAN, kernel_view(paths.to(self.device)))

    def track_traffic(self, trajectories: Tensor | ArrayLike) -> Tensor:
        """Return what `track` does, for the rows of the traffic policy."""
        with self._lock:
            rows = self.rows(traffic=True)
            plans = read_trajectories(trajectories, len(rows.world))
            if not np.isfinite(plans[rows.actors["active"] != 0]).all():
                raise SimulatorError("A trajectory of the traffic holds NaN or infinity.")
            actions = follow_plans(self._pool, rows, plans, self.config.action_repeat)
            return torch.from_numpy(actions).to(self.device)

    def continuous(self, actions: Tensor | ArrayLike) -> Tensor:
        """Return actions in any form that `step` takes as float32 [N, 2], on the device."""
        if isinstance(actions, Tensor) and actions.is_cuda:
            return self._reader.on_gpu(actions, len(self))
        return torch.from_numpy(self._reader.on_host(actions, len(self))).to(self.device)

    def has_log(self) -> Tensor:
        """Return whether each row's own log goes on past now, as bool [N]."""
        last = [world.scene.last_logged[world.spec.agents] for world in self._pool.playing()]
        last_logged = torch.from_numpy(np.concatenate(last)).to(self.device)
        return self._pool.of_rows("last_tick") < last_logged

    def has_expert(self) -> Tensor:
        """Return whether the expert can drive each row: its log goes on, or it has none."""
        has_none = [
            world.actor_specs["has_mission"][: len(world.spec.agents)] | bool(world.spec.traffic)
            for world in self._pool.playing()
        ]
        return self.has_log() | torch.from_numpy(np.concatenate(has_none)).to(self.device)

    def privileged_obs(self) -> Tensor:
        """Return [N, 2], for a critic: how far each row's log is ahead of it, and how much faster.

        They are metres along its route and m/s, and 0 where it has no log.
        """
        return self._control(controllers.PRIVILEGED_INPUTS)

    def events(self) -> Events:
        """Return what has happened to each row so far. On CUDA, NaN actions raise here."""
        with self._lock:
            if bad := episodes.take_bad_action(self._pool):
                raise self._bad(bad[0], f"action at step {bad[1]}")
            return episodes.events_of(self._pool)

    def mileage(self) -> Mileage:
        """Return each row's distance and incidents in generated traffic, summed over respawns."""
        with self._lock:
            return episodes.mileage_of(self._pool)

    def view(self, world: int) -> WorldView:
        """Return the current poses, goals and routes in the world with the index `world`."""
        with self._lock:
            return view_of(self._pool, self._one_world(world))

    def trajectory(self, world: int) -> Array:
        """Return a world's log [T, MOVING, slots], with what has been played in its place."""
        with self._lock:
            return trajectory_of(self._pool, self._one_world(world))

    def trajectories(self) -> Trajectories:
        """Return every world's record at once. On the CPU it is a view, which steps write to."""
        with self._lock:
            return trajectories_of(self._pool)

    def rows(self, *, traffic: bool = False) -> Rows:
        """Return the caller's rows as they are now, or those of the traffic policy."""
        with self._lock:
            return rows_of(self._pool, traffic)

    def recent(self, world: int, ticks: int) -> Array:
        """Return a world's last ticks, up to now, in the form of `trajectory`."""
        with self._lock:
            return recent_ticks(self._pool, self._one_world(world), ticks)

    def perceived(self, rows: ArrayLike, ticks: int) -> Perceived:
        """Return the last ticks, up to now, as some active rows perceived them."""
        with self._lock:
            index = self._active_rows(rows)
            return perceived_past(self._pool, self.config, index, self.agent[index], ticks)

    def played(self, world: int) -> Scene:
        """Return the scene of the world with the index `world`, as it has been simulated so far.

        The simulated states replace the logged ones. It needs `record=True`.
        """
        with self._lock:
            trajectory = self.trajectory(world)
            scene = self._pool.playing_in(world).spec.scene
            return played_scene(scene, trajectory, played_ticks(self._pool, world))

    def _control(self, kind: int, plans: Array | None = None) -> Tensor:
        with self._lock:
            return self._launcher.control(self._pool, kind, plans)

    def _require_vehicles(self, driver: str) -> None:
        if not self._selector.only_vehicles:  # listing the specs at every step would be slow
            require_vehicles(self.specs, driver)

    def _one_world(self, world: int) -> int:
        (index,) = world_indices([world], len(self._pool.layout.capacities))
        return index

    def _active_rows(self, rows: ArrayLike) -> Array:
        index = np.asarray(rows, np.int64).ravel()
        others = np.setdiff1d(index, np.flatnonzero(self.active.cpu().numpy()))
        if len(others):
            raise SimulatorError(f"Row {others[0]} is not one of the active rows.")
        return index

    def _checked(self, actions: Any) -> Array:
        if isinstance(actions, Tensor) and actions.is_cuda:
            return kernel_view(self._reader.on_gpu(actions, len(self)))
        array = self._reader.on_host(actions, len(self))
        self._require_finite(array, "action")
        if self.device.type == "cpu":
            return array
        return kernel_view(torch.from_numpy(array).to(self.device))

    def _require_finite(self, values: Array, what: str) -> None:
        if not all_finite(values):
            bad = ~np.isfinite(values).reshape(len(self), -1).all(axis=1)
            bad &= self.active.cpu().numpy()
            if bad.any():
                raise self._bad(int(bad.argmax()), what)

    def _bad(self, row: int, what: str) -> SimulatorError:
        return SimulatorError(
            f"The {what} of row {row} (track {self.track_ids[row]}) holds NaN or infinity."
        )


def check_device(device: str) -> str:
    """Return what a device gets wrong in some small scenes, or "" if it gives the CPU's answers."""
    return known_answer_check(Simulator, device)


def choose_device(name: str | None = None, *, gpu_pays: bool = True) -> str:
    """Return `name`, or else MILEMARK_DEVICE. For auto, that is CUDA if it works and `gpu_pays`."""
    return resolve_device(name, gpu_pays, check_device)
