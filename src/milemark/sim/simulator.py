"""The simulator's public face."""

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
from milemark.sim.actions import ActionReader, all_finite, read_trajectories
from milemark.sim.backends.devices import choose_device, open_backend
from milemark.sim.casting import Caster, Playable
from milemark.sim.config import SimConfig
from milemark.sim.launcher import Launcher, TrafficPolicy
from milemark.sim.memory import tables
from milemark.sim.memory.bank import MapBank
from milemark.sim.memory.buffers import kernel_view
from milemark.sim.memory.packing import Casting
from milemark.sim.memory.pool import Layout, WorldPool
from milemark.sim.observation import Observation
from milemark.sim.plans import plans_as_paths
from milemark.sim.results import Events, Mileage, StepResult
from milemark.sim.spec import SimulatorError, WorldSpec
from milemark.sim.trails import played_scene, played_ticks, trail_of

Worlds = Tensor | ArrayLike  # by index or by mask


class Snapshot(NamedTuple):
    """A simulator's whole state. It can be restored any number of times."""

    config: SimConfig
    casting: Casting
    pool: WorldPool


class Simulator:
    """Steps a batch of worlds, one for each of `scenes`, which may repeat.

    `agents` gives, for each world, the indices of the agents to drive; by default the scene's
    controlled agents. Rows go by world and then by agent. `record` keeps what `played` needs.
    `traffic` is a policy that drives the other vehicles. `bank` is another simulator's, so that
    the scenes that they share are packed once. Threads that share a simulator take turns.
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
        if traffic is not None and traffic.needed_sim.task != "route":
            raise SimulatorError("Traffic needs a policy that was trained on the route task.")
        if bank is not None and bank.device != self.device:
            raise SimulatorError(f"The bank is on {bank.device}, and not on {self.device}.")
        others = (
            tables.LEARNED if traffic else tables.FOLLOWER if self.config.traffic == "idm" else None
        )
        self._casting = Casting(self.config.task == "route", others)
        self._has_routes = self._casting.on_route or traffic is not None
        self._caster = Caster(self.config)
        self._launcher = Launcher(backend, self.config, traffic)
        self._reader = ActionReader(self.config.action_bins, self.device)
        self.action_table = self._reader.table
        self._lock = threading.RLock()
        specs = self._caster.cast(list(scenes), agents)
        if not specs:
            raise SimulatorError("The simulator needs at least one scene.")
        if bank is None or (bank.is_due_for_review and bank.is_mostly_unused(specs)):
            bank = MapBank(self.device, bank.packer if bank else None)
        numbers = np.array([bank.number_of(spec, self._casting) for spec in specs])
        layout = Layout([bank.rooms[number] for number in numbers], record, self.device)
        self._pool = WorldPool.create(bank, layout, numbers, self._has_routes)
        self.start_steps.fill_(self.config.start_step)
        self.reset()

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            state = vars(self) | {"_pool": self._pool.copy()}
        del state["_lock"]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())

    def __len__(self) -> int:
        return len(self._pool.layout.row_world)

    @property
    def bank(self) -> MapBank:
        return self._pool.bank

    @property
    def specs(self) -> list[WorldSpec]:
        """What each world is playing."""
        return [world.spec for world in self._pool.playing()]

    @property
    def scenes(self) -> list[Scene]:
        return [spec.scene for spec in self.specs]

    @property
    def world(self) -> Array:
        """[N]: each row's world."""
        return self._pool.layout.row_world

    @property
    def agent(self) -> Array:
        """[N]: each row's index among its scene's agents."""
        return np.concatenate([spec.agents for spec in self.specs])

    @property
    def track_ids(self) -> list[str]:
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
    def active(self) -> Tensor:
        with self._lock:
            return self._pool.of_rows("active")

    @property
    def steps(self) -> Tensor:
        """[W]: the step of its scene that each world is at."""
        return self._pool.worlds.field("tick").clone()

    @property
    def start_steps(self) -> Tensor:
        """[W]: where each world's next reset puts it. Write to it for other start times."""
        return self._pool.worlds.field("start_tick")

    @property
    def seeds(self) -> Tensor:
        """[W]: of the generated traffic of each world's next reset. Each restart adds one."""
        return self._pool.worlds.field("seed")

    @property
    def limit_factors(self) -> Tensor:
        """[W]: what the route task multiplies each world's speed limits by. 0 hides them."""
        return self._pool.worlds.field("limit_factor")

    @property
    def pose(self) -> Tensor:
        """[N, 4]: x and y from the scene's origin, heading and speed, as last driven."""
        with self._lock:
            pool = self._pool
            body = pool.bodies.tensor[torch.as_tensor(self.world), :, torch.as_tensor(self.agent)]
            heading = torch.atan2(body[:, bodies.SIN], body[:, bodies.COS])
            x, y, speed = map(pool.of_rows, ("x", "y", "speed"))
            return torch.stack([x, y, heading, speed], dim=1)

    def reset(
        self, worlds: Worlds | None = None, *, out: Observation[Tensor] | None = None
    ) -> Observation[Tensor]:
        """Start all worlds again, or some while the others go on as they were.

        With `out`, the latest observation, only the rows of those worlds are written again.
        """
        with self._lock:
            mask, index = self._mask_of(slice(None) if worlds is None else worlds)
            return self._launcher.observe(self._pool, mask, out, None if worlds is None else index)

    def swap(
        self,
        worlds: Sequence[int],
        scenes: Sequence[Playable],
        agents: Sequence[ArrayLike] | None = None,
        *,
        out: Observation[Tensor] | None = None,
    ) -> Observation[Tensor]:
        """Start other scenes in some worlds. The rest keep their state.

        Rows move if a world's number of them changes. `out` is as for `reset`.
        """
        with self._lock:
            index = self._index_of(worlds, len(scenes))
            pool = self._queued(index, self._caster.cast(scenes, agents))
            rows_moved = pool.layout is not self._pool.layout and not np.array_equal(
                pool.layout.first_row, self._pool.layout.first_row
            )
            obs = self._launcher.observe(
                pool, self._mask_of(index)[0], out, None if rows_moved else index
            )
            self._pool = pool
            return obs

    def queue(
        self,
        worlds: Sequence[int] | Array,
        scenes: Sequence[Playable],
        agents: Sequence[ArrayLike] | None = None,
    ) -> None:
        """Have some worlds play other scenes, with as many rows, from their next reset on."""
        with self._lock:
            index, specs = self._index_of(worlds, len(scenes)), self._caster.cast(scenes, agents)
            for world, spec in zip(index.tolist(), specs, strict=True):
                if len(spec.agents) != (rows := self._pool.layout.rooms[world].rows):
                    raise SimulatorError(
                        f"World {world} has {rows} rows, and {spec.scene.id} has "
                        f"{len(spec.agents)} agents to drive. Use swap to change their number."
                    )
            self._pool = self._queued(index, specs)

    def step(
        self,
        actions: Tensor | ArrayLike,
        *,
        restart: bool = False,
        reset: Worlds | None = None,
        out: StepResult | None = None,
    ) -> StepResult:
        """Advance `action_repeat` ticks, by actions [N, 2] in +-1 or indices [N] of `action_table`.

        With `restart`, a world in which nobody is active any more is reset at once, and so are the
        worlds in `reset`; in generated traffic a row whose episode is over appears elsewhere. `obs`
        and `active` are then those of the new episodes. `out` is an earlier result to write into.
        """
        with self._lock:
            resets = None if reset is None else self._mask_of(reset)[0]
            return self._launcher.step(
                self._pool, self._checked(actions), bool(restart), resets, out
            )

    def observe(self) -> Observation[Tensor]:
        """The present observation, again."""
        with self._lock:
            return self._launcher.observe(self._pool, None)

    def snapshot(self) -> Snapshot:
        with self._lock:
            return Snapshot(self.config, self._casting, self._pool.copy())

    def restore(self, snapshot: Snapshot) -> Observation[Tensor]:
        """Go back to a snapshot, of this simulator or of one with the same settings."""
        settings = (snapshot.config, snapshot.casting, snapshot.pool.bank.device)
        if settings != (self.config, self._casting, self.device):
            raise SimulatorError("The snapshot is of a simulator with other settings.")
        with self._lock:
            self._pool = snapshot.pool.copy()
            return self.observe()

    def set_pose(self, rows: ArrayLike, pose: Tensor | ArrayLike) -> Observation[Tensor]:
        """Put some active rows at other poses [n, 4], in the form of `pose`."""
        with self._lock:
            episodes.set_pose(self._pool, self._active_rows(rows), self.agent, pose)
            return self.observe()

    def set_goal(self, rows: ArrayLike, goal: Tensor | ArrayLike) -> Observation[Tensor]:
        """Give some active rows other goals [n, 2], until their next reset."""
        if self.config.task != "goal":
            raise SimulatorError("The route task has no goals.")
        with self._lock:
            episodes.set_goal(self._pool, self._active_rows(rows), goal)
            return self.observe()

    def expert_actions(self) -> Tensor:
        """[N, 2]: what tracks each agent's own log from where it is now; IDM where it has none."""
        return self._control(controllers.EXPERT)

    def pursuit_actions(self) -> Tensor:
        return self._control(controllers.PURSUIT)

    def idm_actions(self, *, blind: bool = False) -> Tensor:
        """[N, 2]: what follows each route by IDM. If `blind`, it heeds nobody and no light."""
        if self.config.task != "route":
            raise SimulatorError(
                "The idm and blind drivers need the route task: set sim.task=route."
            )
        return self._control(controllers.BLIND if blind else controllers.IDM)

    def track(self, trajectories: Tensor | ArrayLike) -> Tensor:
        """[N, 2]: what follows trajectories [N, H, 2 to 4] in the form of `ego_future`."""
        with self._lock:
            plans = read_trajectories(trajectories, len(self))
            self._require_finite(plans, "trajectory")
            paths = torch.from_numpy(plans_as_paths(plans, self.pose.cpu().numpy()))
            return self._control(controllers.PLAN, kernel_view(paths.to(self.device)))

    def has_log(self) -> Tensor:
        """bool [N]: whether the agent's own log goes on past now."""
        last = [world.scene.last_logged[world.spec.agents] for world in self._pool.playing()]
        last_logged = torch.from_numpy(np.concatenate(last)).to(self.device)
        return self._pool.of_rows("last_tick") < last_logged

    def has_expert(self) -> Tensor:
        """bool [N]: whether the expert knows what to do: the log goes on, or there is none."""
        is_generated = np.array([spec.traffic is not None for spec in self.specs])
        return self.has_log() | torch.from_numpy(is_generated[self.world]).to(self.device)

    def hindsight(self) -> Tensor:
        """[N, 2]: how far each route's log is ahead, in metres, and its speed. It is for critics."""
        return torch.stack([self._pool.of_rows("log_lead"), self._pool.of_rows("log_speed")], dim=1)

    def events(self) -> Events:
        """Read back to the host. On CUDA, this is where a NaN action is reported."""
        with self._lock:
            if bad := episodes.take_bad_action(self._pool):
                raise self._bad(bad[0], f"action at step {bad[1]}")
            return episodes.events_of(self._pool)

    def mileage(self) -> Mileage:
        with self._lock:
            return episodes.mileage_of(self._pool)

    def trail(self, world: int) -> Array:
        """[T, MOVING, slots]: the world's log, with what has been played in its place."""
        with self._lock:
            return trail_of(self._pool, world)

    def played(self, world: int) -> Scene:
        """The world's scene, with what has been played in the place of its log."""
        with self._lock:
            scene = self._pool.playing_in(world).spec.scene
            return played_scene(scene, self.trail(world), played_ticks(self._pool, world))

    def _control(self, kind: int, plans: Array | None = None) -> Tensor:
        with self._lock:
            return self._launcher.control(self._pool, kind, plans)

    def _queued(self, worlds: Array, specs: Sequence[WorldSpec]) -> WorldPool:
        """The pool in which these worlds next play these specs: this one, if they fit."""
        pool = self._pool
        if pool.bank.is_due_for_review:
            pool = pool.without_unused_scenes()
        numbers = [pool.bank.number_of(spec, self._casting) for spec in specs]
        rooms = map(pool.bank.rooms.__getitem__, numbers)
        if not all(map(pool.layout.fits, worlds.tolist(), rooms)):
            pool = pool.with_room_for(worlds, numbers, self._has_routes)
        pool.worlds.assign("next_spec", worlds, numbers)
        return pool

    def _index_of(self, worlds: Worlds, scenes: int) -> Array:
        index = self._as_index(worlds)
        if (distinct := len(set(index.tolist()))) != scenes or len(index) != scenes:
            raise SimulatorError(f"There are {scenes} scenes for {distinct} worlds.")
        return index

    def _as_index(self, worlds: Any) -> Array:
        count = len(self._pool.layout.rooms)
        given = worlds.numpy(force=True) if isinstance(worlds, Tensor) else np.asarray(worlds)
        if given.dtype == bool and given.shape == (count,):
            return np.flatnonzero(given)
        index = given.astype(np.int64).ravel()
        if given.dtype == bool or not all(-count <= world < count for world in index.tolist()):
            raise SimulatorError(f"There are {count} worlds, which {worlds} does not fit.")
        return index % count

    def _mask_of(self, worlds: Any) -> tuple[Tensor, Array | None]:
        """Some worlds as a mask on the device, and as distinct indices if they are on the host."""
        count = len(self._pool.layout.rooms)
        is_cuda_mask = isinstance(worlds, Tensor) and worlds.is_cuda and worlds.dtype == torch.bool
        if is_cuda_mask and worlds.shape == (count,):
            return worlds.to(self.device).contiguous(), None
        mask = np.zeros(count, bool)
        mask[worlds if isinstance(worlds, slice) else self._as_index(worlds)] = True
        return torch.from_numpy(mask).to(self.device), np.flatnonzero(mask)

    def _active_rows(self, rows: ArrayLike) -> Array:
        index = np.asarray(rows, np.int64).ravel()
        for row in np.setdiff1d(index, np.flatnonzero(self.active.cpu().numpy()))[:1]:
            raise SimulatorError(f"Row {row} is not one of the active rows.")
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
            for row in np.flatnonzero(bad & self.active.cpu().numpy())[:1]:
                raise self._bad(row, what)

    def _bad(self, row: int, what: str) -> SimulatorError:
        return SimulatorError(
            f"The {what} of row {row} (track {self.track_ids[row]}) holds NaN or infinity."
        )
