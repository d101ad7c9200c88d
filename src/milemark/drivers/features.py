"""A planner's features in closed loop: the simulated past as perceived, and nothing after now."""

from functools import cache
from operator import is_

import numpy as np
import torch
from torch import Tensor

from milemark.base.arrays import Array, starts
from milemark.base.errors import SettingError
from milemark.drivers.routes import lanes_along, routes_ahead
from milemark.features.building import Builders, Frame
from milemark.features.config import TARGETS, FeatureConfig
from milemark.features.frames import Frames, Played, Routes
from milemark.features.past import Past, past_of
from milemark.features.tables import SceneTables
from milemark.geometry.bodies import MOVING
from milemark.routes import points
from milemark.sim.rows import Rows
from milemark.sim.simulator import Simulator
from milemark.sim.trajectories import played_scene


def refuse_targets(names: tuple[str, ...]) -> None:
    for name in names:
        if name in TARGETS:
            raise SettingError(
                f"The planner lists {name} in its `features`, but that is a training target: "
                "it holds the future, which no planner is shown in closed loop."
            )


class SimulatedFeatures:
    """Builds a model's features from a running simulator, as the cache builds them from logs.

    Calling it returns the features of the current step by name, as tensors [N, ...]. Inactive rows
    are zero.

    Args:
        sim: A simulator that was made with `record=True`.
        config: The features to build, and the sizes that the model was trained with.
        traffic: Whether to build them for the rows of the simulator's traffic policy.

    Example::

        features = milemark.SimulatedFeatures(sim, milemark.FeatureConfig(features=("agents",)))
        print(features()["agents"].shape)
    """

    def __init__(self, sim: Simulator, config: FeatureConfig, *, traffic: bool = False) -> None:
        refuse_targets(config.features)
        self.sim, self._config, self._is_traffic = sim, config, traffic
        self._builders = Builders(config.features)
        self._has_routes = traffic or sim.config.task == "route"
        if "route" in config.features and not self._has_routes:
            raise SettingError("The planner lists route in its `features`: set sim.task=route.")
        self._is_impaired = not traffic and (sim.config.perception_noise or sim.config.occlusion)
        self._read_worlds()

    def _read_worlds(self) -> None:
        """Work out what stays the same for as long as the worlds keep their scenes."""
        self._specs, scenes = self.sim.specs, self.sim.scenes
        numbers = {scene: number for number, scene in enumerate(dict.fromkeys(scenes))}
        self._tables = SceneTables(list(numbers), self._config)
        rows = self.sim.rows(traffic=self._is_traffic)
        self._scene = np.array([numbers[scene] for scene in scenes])[rows.world]
        # All the routes of a generated world lie in one array. A log's is followed by other values.
        packed = {own: own.points if own.size else own.floats for own in rows.routes if own}
        first = dict(zip(packed, starts([len(own) for own in packed.values()]), strict=False))
        self._first_route = np.array([first[own] if own else 0 for own in rows.routes], np.int64)
        floats = np.concatenate([np.zeros(0, np.float32), *packed.values()])
        self._route_points = floats.reshape(-1, points.FIELDS)
        self._route_lanes: dict[tuple[int, int], Array] = {}

    def _routes(self, rows: Rows) -> Routes:
        start = (self._first_route + rows.actors["route_offset"]) // points.FIELDS
        stop = start + rows.actors["route_size"] // points.FIELDS

        def lanes(row: int) -> Array:
            if (span := (start[row], stop[row])) not in self._route_lanes:
                network = self.sim.bank.packer.lanes_of(self._tables.scenes[self._scene[row]])
                self._route_lanes[span] = lanes_along(network, self._route_points[slice(*span)])
            return self._route_lanes[span]

        return routes_ahead(self._route_points, start, stop, rows.actors["arc"], lanes)

    def _played(self, world: Array, built: Array, step: Array) -> Played:
        """Return where the built-in builders find the rows' pasts."""
        sim, ticks = self.sim, self._config.history_steps + 1
        start = np.zeros(len(world), np.int64)
        if self._is_impaired:
            values, own, _ = sim.perceived(built, ticks)
            start[built] = own[:-1]
        elif any(spec.traffic for spec in self._specs):
            recent = [sim.recent(number, ticks).ravel() for number in range(len(self._specs))]
            values, start = np.concatenate(recent), starts([len(own) for own in recent])[world]
        else:
            trajectories = sim.trajectories()
            return Played(
                trajectories.values, trajectories.start[world], trajectories.first_step[world]
            )
        skipped = np.maximum(step + 1 - ticks, 0) * MOVING * self._tables.slots[self._scene]
        return Played(values, start - skipped, np.full_like(start, -1))

    def _past(self, world: int, now: int, observer: int | None) -> Past:
        """Return a world until `now`: as it was, or as the row `observer` has perceived it."""
        spec = self._specs[world]
        if observer is not None:
            trajectory = self.sim.perceived([observer], now + 1).values.reshape(now + 1, MOVING, -1)
        elif spec.traffic:
            trajectory = self.sim.recent(world, now + 1)
        else:
            return past_of(self.sim.played(world), now)
        return past_of(played_scene(spec.scene, trajectory, slice(now + 1)), now)

    def __call__(self) -> dict[str, Tensor]:
        """Return the builders' arrays [N, ...] of the present step. Inactive rows are zero."""
        sim = self.sim
        if not all(map(is_, sim.specs, self._specs)):
            self._read_worlds()
        rows = sim.rows(traffic=self._is_traffic)
        built = np.flatnonzero(rows.actors["active"])
        step = sim.steps.cpu().numpy().astype(np.int64)[rows.world]
        frames = Frames(
            self._tables,
            self._config,
            scene=self._scene,
            agent=rows.agent,
            step=step,
            rows=built,
            played=self._played(rows.world, built, step),
            routes=self._routes(rows) if self._has_routes else None,
        )
        past_in = cache(self._past)

        def frame_of(row: int) -> Frame:
            world, now = int(rows.world[row]), int(step[row])
            past = self._past(world, now, row) if self._is_impaired else past_in(world, now, None)
            return Frame(past.scene, past.index_of(rows.agent[row]), now, self._config)

        arrays = self._builders.of_rows(frames, frame_of)
        return {name: torch.from_numpy(array).to(sim.device) for name, array in arrays.items()}
