"""A planner's features in closed loop: the simulated past as perceived, and nothing after now."""

import numpy as np
import torch
from torch import Tensor

from milemark.base.arrays import Array, starts
from milemark.base.errors import SettingError
from milemark.drivers.routes import routes_ahead
from milemark.features.building import Builders
from milemark.features.config import FeatureConfig
from milemark.features.frame import Frame
from milemark.features.frames import Frames, Played, Routes
from milemark.features.past import Past, past_of
from milemark.features.tables import SceneTables
from milemark.geometry.bodies import MOVING
from milemark.routes import points
from milemark.scene import Scene
from milemark.sim.simulator import Simulator
from milemark.sim.trails import played_scene


class SimulatedFeatures:
    """Builds the features of a recording simulator's rows, while its worlds keep their scenes."""

    def __init__(self, sim: Simulator, config: FeatureConfig) -> None:
        self.sim, self._config = sim, config
        self._builders = Builders(config.features)
        self._agent, scenes = sim.agent, sim.scenes
        numbers = {scene: number for number, scene in enumerate(dict.fromkeys(scenes))}
        self._tables = SceneTables(list(numbers))
        self._scene = np.array([numbers[scene] for scene in scenes])[sim.world]
        self._is_impaired = bool(sim.config.perception_noise or sim.config.occlusion)
        self._route_tables = self._read_routes() if "route" in config.features else None

    def _read_routes(self) -> tuple[Array, Array]:
        if self.sim.config.task != "route":
            raise SettingError("The planner lists route in its `features`: set sim.task=route.")
        tables = [
            self.sim.bank.packer.route_of(self._tables.scenes[scene], agent).points
            for scene, agent in zip(self._scene.tolist(), self._agent.tolist(), strict=True)
        ]
        joined = np.concatenate(tables).reshape(-1, points.FIELDS)
        return joined, starts([len(table) // points.FIELDS for table in tables])

    def _routes(self) -> Routes | None:
        if self._route_tables is None:
            return None
        table, start = self._route_tables
        return routes_ahead(table, start, self.sim.route_arcs.cpu().numpy())

    def _perceived(self, rows: Array) -> Played:
        """Return these rows' own views of the steps that the built-in builders read."""
        seen = self.sim.perceived(rows, self._config.history_steps + 1)
        start = np.zeros(len(self._agent), np.int64)  # where step 0 would lie
        tick_size = MOVING * self._tables.slots[self._scene[rows]]
        start[rows] = seen.start[:-1] - seen.first_step * tick_size
        return Played(seen.values, start, np.full_like(start, -1))

    def _perceived_scene(self, row: int, now: int) -> Scene:
        """Return a row's scene, with its own view of all steps until `now`."""
        trail = self.sim.perceived([row], now + 1).values.reshape(now + 1, MOVING, -1)
        return played_scene(self._tables.scenes[self._scene[row]], trail, slice(now + 1))

    def __call__(self) -> dict[str, Tensor]:
        """Return the builders' arrays [N, ...]. Inactive rows are zero."""
        sim, trails = self.sim, self.sim.trails()
        rows, step = np.flatnonzero(sim.active.cpu().numpy()), trails.step[sim.world]
        played = Played(trails.values, trails.start[sim.world], trails.first_step[sim.world])
        frames = Frames(
            self._tables,
            self._config,
            scene=self._scene,
            agent=self._agent,
            step=step,
            rows=rows,
            played=self._perceived(rows) if self._is_impaired else played,
            routes=self._routes(),
        )
        pasts: dict[int, Past] = {}

        def frame_of(row: int) -> Frame:
            world, now = int(sim.world[row]), int(frames.step[row])
            if self._is_impaired:
                past = past_of(self._perceived_scene(row, now), now)
            elif world in pasts:
                past = pasts[world]
            else:
                past = pasts[world] = past_of(sim.played(world), now)
            return Frame(past.scene, past.index_of(self._agent[row]), now, self._config)

        arrays = self._builders.of_rows(frames, frame_of)
        return {name: torch.from_numpy(array).to(sim.device) for name, array in arrays.items()}
