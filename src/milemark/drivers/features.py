"""A planner's features in closed loop: the simulated past, and nothing after now."""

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
from milemark.routes import points
from milemark.sim.simulator import Simulator


class SimulatedFeatures:
    """Builds the features of a recording simulator's rows, while its worlds keep their scenes."""

    def __init__(self, sim: Simulator, config: FeatureConfig) -> None:
        self.sim, self._config = sim, config
        self._builders = Builders(config.features)
        self._agent, scenes = sim.agent, sim.scenes
        numbers = {scene: number for number, scene in enumerate(dict.fromkeys(scenes))}
        self._tables = SceneTables(list(numbers))
        self._scene = np.array([numbers[scene] for scene in scenes])[sim.world]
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

    def __call__(self) -> dict[str, Tensor]:
        """Return the builders' arrays [N, ...]. Inactive rows are zero."""
        sim, trails = self.sim, self.sim.trails()
        frames = Frames(
            self._tables,
            self._config,
            scene=self._scene,
            agent=self._agent,
            step=trails.step[sim.world],
            rows=np.flatnonzero(sim.active.cpu().numpy()),
            played=Played(trails.values, trails.start[sim.world], trails.first_step[sim.world]),
            routes=self._routes(),
        )
        pasts: dict[int, Past] = {}

        def frame_of(row: int) -> Frame:
            world, now = int(sim.world[row]), int(frames.step[row])
            if world not in pasts:
                pasts[world] = past_of(sim.played(world), now)
            past = pasts[world]
            return Frame(past.scene, past.index_of(self._agent[row]), now, self._config)

        arrays = self._builders.of_rows(frames, frame_of)
        return {name: torch.from_numpy(array).to(sim.device) for name, array in arrays.items()}
