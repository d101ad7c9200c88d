"""A caller's worlds, actions and trajectories, checked and in the form that kernels take."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from milemark.base.arrays import Array
from milemark.jit.compiler import kernel
from milemark.sim.memory.buffers import kernel_view
from milemark.sim.spec import SimulatorError

Worlds = Tensor | ArrayLike


def _on_host(worlds: Worlds) -> Array:
    return worlds.numpy(force=True) if isinstance(worlds, Tensor) else np.asarray(worlds)


def world_indices(worlds: Worlds, count: int) -> list[int]:
    """Return some of `count` worlds as indices that are not negative, in the order given."""
    given = _on_host(worlds)
    if given.dtype == bool and given.shape == (count,):
        return given.nonzero()[0].tolist()
    indices = given.ravel().tolist()
    if indices and (given.dtype.kind not in "iu" or min(indices) < -count or max(indices) >= count):
        raise SimulatorError(f"There are {count} worlds, which {given.tolist()} does not fit.")
    return [index % count for index in indices]


def one_world_each(worlds: Worlds, count: int, scenes: int) -> list[int]:
    """Return the indices of the worlds that so many scenes go into."""
    indices = world_indices(worlds, count)
    if len(set(indices)) != len(indices):
        raise SimulatorError(f"Each world can play one scene, but {indices} names one twice.")
    if len(indices) != scenes:
        raise SimulatorError(f"There are {scenes} scenes for {len(indices)} worlds.")
    return indices


def world_mask(worlds: Worlds, count: int, device: torch.device) -> Array:
    """Return some of `count` worlds as the mask that kernels take. One on a GPU is not read."""

    if (
        isinstance(worlds, Tensor)
        and worlds.is_cuda
        and (worlds.dtype, worlds.shape) == (torch.bool, (count,))
    ):
        return kernel_view(worlds.to(device).contiguous())
    given = _on_host(worlds)
    if given.dtype == bool and given.shape == (count,):
        mask = given.copy()
    else:
        mask = np.zeros(count, bool)
        mask[world_indices(given, count)] = True
    return mask if device.type == "cpu" else kernel_view(torch.from_numpy(mask).to(device))


# These two are compiled because NumPy's calls for the same would take a twentieth of a step.
@kernel
def _look_up(indices: Array, table: Array, values: Array) -> bool:
    """Returns whether every index is in the table."""
    for n, index in enumerate(indices):
        if not 0 <= index < len(table):
            return False
        values[n, 0], values[n, 1] = table[index, 0], table[index, 1]
    return True


@kernel
def all_finite(values: Array) -> bool:
    finite = True
    for value in values.flat:
        finite &= math.isfinite(value)
    return finite


class ActionReader:
    def __init__(self, bins: tuple[int, int], device: torch.device) -> None:
        grid = torch.cartesian_prod(*(torch.linspace(-1, 1, count) for count in bins))
        self.table, self._on_host = grid.to(device), grid.numpy()

    def on_host(self, actions: Any, rows: int) -> Array:
        """Return continuous or discrete actions as float32 [rows, 2]."""
        array = actions.numpy(force=True) if isinstance(actions, Tensor) else np.asarray(actions)
        if array.shape == (rows,) and array.dtype.kind in "iu":
            values = np.empty((rows, 2), np.float32)
            if not _look_up(np.ascontiguousarray(array, np.int64), self._on_host, values):
                last = len(self._on_host) - 1
                raise SimulatorError(f"A discrete action must be from 0 to {last}.")
            return values
        _require_shape(array.shape, rows)
        return np.array(array, np.float32, order="C")

    def on_gpu(self, actions: Tensor, rows: int) -> Tensor:
        """Return actions as float32 [rows, 2], without waiting. A bad index becomes NaN."""
        values = actions.detach()
        if values.shape == (rows,) and not values.is_floating_point():
            inside = values.clamp(0, len(self.table) - 1)
            values = self.table[inside.long()].masked_fill_((values != inside)[:, None], torch.nan)
        _require_shape(values.shape, rows)
        return values.to(self.table.device, torch.float32).contiguous()


def _require_shape(shape: Sequence[int], rows: int) -> None:
    if shape != (rows, 2):
        raise SimulatorError(f"Actions must have the shape {(rows, 2)}, not {tuple(shape)}.")


def read_trajectories(trajectories: Any, rows: int) -> Array:
    """Return trajectories as float32 [rows, H, 2 to 4], on the host."""
    plans = torch.as_tensor(trajectories).detach().to("cpu", torch.float32).numpy()
    if plans.ndim != 3 or len(plans) != rows or not plans.shape[1] or not 2 <= plans.shape[2] <= 4:
        raise SimulatorError(
            f"Trajectories must have the shape ({rows}, H, 2 to 4), not {plans.shape}."
        )
    return plans
