"""What the built-in builders are given: many agents at once, each at a step of its own world."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from milemark.base.arrays import Array
from milemark.features.config import FeatureConfig
from milemark.features.kernels import NOBODY, NearestScratch, Tracks, look_around
from milemark.features.tables import SceneTables
from milemark.jit.compiler import f32


class Routes(NamedTuple):
    points: Array  # [P, fields], of all routes end to end
    columns: list[int]  # the fields that are x, y, cosine, sine, speed limit, arc, next sign's arc
    here: Array  # [N]: the point nearest each row
    stop: Array  # [N]: the end of its route
    lanes: Callable[[int], Array]  # from a row to bool [L]: the map's polylines on its route


class Played(NamedTuple):
    """What N rows' worlds have played in the place of their logs."""

    trajectory: Array
    start: Array  # [N], offsets into `trajectory`
    first_step: Array  # [N]: the steps after this one are in `trajectory`


class Frames:
    """N rows, of which only `rows` are built. `scene`, `agent` and `step` are each [N]."""

    def __init__(
        self,
        tables: SceneTables,
        config: FeatureConfig,
        *,
        scene: Array,
        agent: Array,
        step: Array,
        rows: Array,
        played: Played | None = None,
        routes: Routes | None = None,
    ) -> None:
        self.tables, self.config, self.routes = tables, config, routes
        self.scene, self.agent, self.step, self.rows = scene, agent, step, rows
        self.is_built = np.zeros(len(agent), bool)
        self.is_built[rows] = True
        self.radius = f32(config.radius)
        log_start = tables.log_start[scene]
        trajectory, start, first_step = played or (tables.log, log_start, step)
        self.tracks = Tracks(
            tables.log, trajectory, log_start, start, tables.slots[scene], first_step
        )
        self.poses = self.zeros(4)  # x, y, cosine and sine
        self.neighbours = np.full((len(agent), config.max_agents), NOBODY)  # nearest first
        scratch = NearestScratch.of(tables.slots.max())
        look_around(
            self.tracks, rows, agent, step, self.radius, scratch, self.poses, self.neighbours
        )

    def zeros(self, *shape: int, dtype: type = np.float32) -> Array:
        return np.zeros((len(self.agent), *shape), dtype)

    def rotate(self, vectors: Array, rows: Array | slice = slice(None)) -> Array:
        """Return world vectors [rows, ..., 2] in each row's frame."""
        cos, sin = self.poses[rows, 2:].T.reshape(2, -1, *[1] * (vectors.ndim - 2))
        x, y = vectors[..., 0], vectors[..., 1]
        return np.stack([x * cos + y * sin, y * cos - x * sin], axis=-1)

    def local(self, points: Array, rows: Array | slice = slice(None)) -> Array:
        """Return scene positions [rows or 1, ..., 2] as seen from each row."""
        origin = self.poses[rows, :2].reshape(-1, *[1] * (points.ndim - 2), 2)
        return self.rotate(points - origin, rows)
