"""The scenes on the device. New ones are added at the end, so that a swap moves no other."""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from milemark.base.arrays import Array
from milemark.base.errors import MilemarkError
from milemark.geometry.grid import FIRST_CELL, FIRST_SEGMENT, Grid
from milemark.jit.simd import CACHE_LINE, WIDTH
from milemark.scene import Scene
from milemark.sim.config import SimConfig
from milemark.sim.packing import PackedScene, pack_scene
from milemark.sim.tables import MARK_FIELDS, Library

_MOST_FLOATS = 2**31  # kernels keep places among the segments as int32


class Shelved(NamedTuple):
    """A scene, and where its parts begin."""

    packed: PackedScene
    log: int
    paths: int
    marks: int
    lights: int
    phases: int
    grid: int


def _zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """From the start of a cache line. NumPy asks for huge pages, which spare most TLB misses."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + CACHE_LINE, np.uint8)
    return memory[-memory.ctypes.data % CACHE_LINE :][:size].view(dtype).reshape(shape)


class _Shelf:
    """An array that grows along its last axis."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._waiting: list[Array] = []
        self._tensor: Tensor | None = None
        self.used = 0

    def add(self, array: Array) -> int:
        self._waiting.append(array)
        self.used += array.shape[-1]
        return self.used - array.shape[-1]

    def tensor(self) -> Tensor:
        if self._waiting:
            new = torch.from_numpy(np.concatenate(self._waiting, axis=-1))
            old = self.used - new.shape[-1]
            if self._tensor is None or self._tensor.shape[-1] < self.used + WIDTH:
                # An odd length keeps the fields of one item out of the same cache set.
                shape = (*new.shape[:-1], (self.used + old + WIDTH) | 17)
                larger = torch.from_numpy(_zeros(shape, self._waiting[0].dtype)).to(self._device)
                if self._tensor is not None:
                    larger[..., :old] = self._tensor[..., :old]
                self._tensor = larger
            self._tensor[..., old : self.used] = new
            self._waiting.clear()
        assert self._tensor is not None
        return self._tensor


class Shelves:
    def __init__(self, config: SimConfig, device: torch.device) -> None:
        self._config = config
        self._library = [_Shelf(device) for _ in Library._fields]
        self._grids = [_Shelf(device) for _ in Grid._fields]
        self.scenes: dict[Scene, Shelved] = {}

    def stock(self, wanted: Collection[Scene]) -> None:
        """Add the scenes that are new. Once most are no longer wanted, close up over those."""
        kept = {scene: place.packed for scene, place in self.scenes.items() if scene in wanted}
        if len(self.scenes) > 2 * len(wanted):
            self.scenes.clear()
            for shelf in (*self._library, *self._grids):
                shelf.used = 0
        for scene in wanted:
            if scene not in self.scenes:
                self.scenes[scene] = self._add(kept.get(scene) or pack_scene(scene, self._config))

    def tensors(self) -> tuple[list[Tensor], list[Tensor]]:
        """Those of the `Library`, and those of the `Grid`."""
        return [shelf.tensor() for shelf in self._library], [
            shelf.tensor() for shelf in self._grids
        ]

    def _add(self, packed: PackedScene) -> Shelved:
        blocks, heights, cells, frames, shapes = self._grids
        first_grid = shapes.used
        for grid in packed.grids:
            shape = grid.shape.copy()
            shape[FIRST_SEGMENT] = heights.add(grid.heights)
            shape[FIRST_CELL] = cells.add(grid.cell_start)
            blocks.add(grid.blocks)
            frames.add(grid.frame)
            shapes.add(shape)
        if blocks.used >= _MOST_FLOATS:
            raise MilemarkError("These maps exceed 8 GB. Simulate fewer scenes, and `swap` them.")
        log, paths, marks, lights, phases = (
            s.add(a) for s, a in zip(self._library, packed.library, strict=True)
        )
        return Shelved(packed, log, paths, marks // MARK_FIELDS, lights, phases, first_grid)
