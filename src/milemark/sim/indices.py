"""A caller's choice of worlds, by index or by mask, checked."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from milemark.base.arrays import Array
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
