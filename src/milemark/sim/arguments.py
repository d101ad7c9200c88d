"""Gathering what the kernels are called with, for one arrangement of worlds."""

from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from milemark.base.arrays import Array
from milemark.geometry.grid import Grid
from milemark.jit.compiler import f32
from milemark.jit.simd import WIDTH
from milemark.scene import TIME_STEP
from milemark.sim.backend import Arguments, Backend, Blueprint
from milemark.sim.config import SimConfig
from milemark.sim.kernels.nearest import SPARE_ROOM
from milemark.sim.observation import ACCELERATIONS, MOMENTS, observation_shapes, ray_directions
from milemark.sim.shelves import Shelves
from milemark.sim.tables import Feedback, Layout, Library, Sensors, State, Traffic
from milemark.sim.worlds import Arrangement

_MARGIN = 4 * WIDTH  # takes a vector's overrun, and keeps threads out of each other's cache lines
_REALS = ("ego", "partners", "road", "lights", "rays", "conflicts", "reward")


def _sensors(backend: Backend, config: SimConfig, threads: int) -> Sensors:
    def room(dtype: torch.dtype, *shape: int) -> Array:
        return backend.view(torch.zeros((threads, *shape), dtype=dtype, device=backend.device))

    def table(values: ArrayLike) -> Array:
        return backend.view(torch.tensor(values, dtype=torch.float32, device=backend.device))

    slots = max(config.max_partners, config.max_segments, config.max_lights)
    directions = np.pad(ray_directions(config.rays), ((0, 0), (0, WIDTH)))
    return Sensors(
        radius=f32(config.radius),
        ray_range=f32(config.ray_range),
        step_seconds=f32(config.action_repeat * TIME_STEP),
        accelerations=table(ACCELERATIONS),
        moments=table(MOMENTS),
        ray_direction=table(directions),
        ray_hits=room(torch.float32, 3, config.rays + _MARGIN),
        wall_hits=room(torch.float32, config.rays * WIDTH + _MARGIN),
        lists=room(torch.int32, 3, slots + SPARE_ROOM),
        chosen=room(torch.int32, 3, slots + _MARGIN),
        found=room(torch.int32, _MARGIN),
    )


def kernel_arguments(
    backend: Backend, shelves: Shelves, now: Arrangement, config: SimConfig
) -> Arguments:
    def views(tensors: Iterable[Tensor]) -> list[Array]:
        return [backend.view(tensor) for tensor in tensors]

    library, grids = shelves.tensors()
    return Arguments(
        Library(*views(library)),
        Grid(*views(grids)),
        Layout(*views(now.tables)),
        Traffic(*views(now.traffic.values())),
        State(*views(now.state.values())),
        _sensors(backend, config, threads=backend.plan(now.layout.worlds)),
    )


def output_blueprints(config: SimConfig, rows: int) -> list[Blueprint]:
    """Those of `Seen`, and then those of `Feedback`."""
    shapes = observation_shapes(config) | dict.fromkeys(Feedback._fields, ())
    return [
        ((rows, *shape), torch.float32 if name in _REALS else torch.bool)
        for name, shape in shapes.items()
    ]
