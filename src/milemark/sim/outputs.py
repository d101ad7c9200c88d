"""The tensors that a step returns: new ones each time, or those that the caller gives back."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from milemark.base.arrays import Array
from milemark.sim.config import SimConfig
from milemark.sim.memory.buffers import DeviceArray, aligned_bytes, kernel_view, torch_dtype
from milemark.sim.observation import is_mask, observation_shapes
from milemark.sim.results import Feedback
from milemark.sim.spec import SimulatorError

ALIGNED_FROM = 2**17  # bytes. Vectors that span two cache lines then cost more than aligning does
_FLOAT, _BOOL = np.dtype(np.float32), np.dtype(bool)


class TensorSpec(NamedTuple):
    name: str
    shape: tuple[int, ...]  # of one row
    dtype: np.dtype[Any]


def observation_specs(config: SimConfig) -> list[TensorSpec]:
    return [
        TensorSpec(name, shape, _BOOL if is_mask(name) else _FLOAT)
        for name, shape in observation_shapes(config).items()
    ]


def feedback_specs(config: SimConfig) -> list[TensorSpec]:
    reals = {"reward": (), "reward_terms": (len(config.reward_weights),)}
    return [
        TensorSpec(name, reals.get(name, ()), _FLOAT if name in reals else _BOOL)
        for name in Feedback._fields
    ]


def _empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    size = math.prod(shape) * dtype.itemsize
    if size < ALIGNED_FROM:
        return np.empty(shape, dtype)
    return aligned_bytes(size, np.empty).view(dtype).reshape(shape)


class Outputs:
    """Makes or checks a tuple of tensors, and gives the views of it that kernels write to."""

    def __init__(self, kind: Any, specs: Sequence[TensorSpec], device: torch.device) -> None:
        self._kind, self._specs, self._device = kind, specs, device
        self._empty: dict[tuple[int, str], tuple[Tensor, Array]] = {}  # the groups that are off
        self._given: tuple[Sequence[Tensor], Any] | None = None

    def allocate(self, rows: int) -> tuple[list[Tensor], Any]:
        """New tensors that are not yet filled, and their views."""
        tensors, views = [], []
        for name, shape, dtype in self._specs:
            pair = self._empty.get((rows, name)) or self._new((rows, *shape), dtype)
            if 0 in shape:
                self._empty[rows, name] = pair
            tensors.append(pair[0])
            views.append(pair[1])
        return tensors, self._kind(*views)

    def _new(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[Tensor, Any]:
        if self._device.type == "cpu":
            array = _empty(shape, dtype)
            return torch.from_numpy(array), array
        tensor = torch.empty(shape, dtype=torch_dtype(dtype), device=self._device)
        return tensor, DeviceArray(tensor, shape, dtype)

    def views_of(self, tensors: Sequence[Tensor], rows: int) -> Any:
        """Return the views of the caller's own tensors."""
        given = self._given
        if given and len(given[1][0]) == rows and list(map(id, given[0])) == list(map(id, tensors)):
            return given[1]
        for tensor, (name, shape, dtype) in zip(tensors, self._specs, strict=True):
            wanted = ((rows, *shape), torch_dtype(dtype), self._device, True)
            if (tensor.shape, tensor.dtype, tensor.device, tensor.is_contiguous()) != wanted:
                raise SimulatorError(
                    f"`out` must hold {name} as a contiguous {dtype} tensor of shape {wanted[0]} "
                    f"on {self._device}."
                )
        self._given = tensors, self._kind(*(kernel_view(tensor.detach()) for tensor in tensors))
        return self._given[1]
