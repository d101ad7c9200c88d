"""Memory on the simulator's device. PyTorch owns it, and kernels get views of it."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from milemark.base.arrays import Array
from milemark.jit.simd import CACHE_LINE

# Numba's CUDA simulator runs kernels as Python threads on host memory, so that tests need no GPU.
CUDA_IS_SIMULATED = bool(numba.config.ENABLE_CUDASIM)


@cache
def torch_dtype(dtype: np.dtype[Any]) -> torch.dtype:
    return getattr(torch, dtype.name)


class DeviceArray:
    """A contiguous CUDA tensor as a kernel's argument."""

    __slots__ = ("dtype", "shape", "tensor")

    def __init__(self, tensor: Tensor, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.tensor, self.shape, self.dtype = tensor, shape, dtype

    def __len__(self) -> int:
        return self.shape[0]


def kernel_view(tensor: Tensor) -> Any:
    """Return the same memory as kernels take it. The tensor must be contiguous."""
    if tensor.is_cuda:
        dtype = np.dtype(str(tensor.dtype).removeprefix("torch."))
        return DeviceArray(tensor, tuple(tensor.shape), dtype)
    return tensor.numpy()


def aligned_bytes(size: int, allocate: Callable[..., Array] = np.zeros) -> Array:
    """Allocate bytes from the start of a cache line. NumPy asks for huge pages, unlike PyTorch."""
    memory = allocate(size + CACHE_LINE, np.uint8)
    return memory[-memory.ctypes.data % CACHE_LINE :][:size]


class Buffer:
    """An array of zeros on a device. Its dtype may be a table's."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any], device: torch.device) -> None:
        self.shape, self.dtype = shape, dtype
        size = math.prod(shape) * dtype.itemsize
        self.view: Any
        if device.type == "cpu":
            memory = aligned_bytes(size or dtype.itemsize)
            self._bytes = torch.from_numpy(memory)
            self.view = memory[:size].view(dtype).reshape(shape)
            if CUDA_IS_SIMULATED and dtype.names:  # plain Python reaches fields as attributes
                self.view = self.view.view(np.recarray)
        else:
            self._bytes = torch.zeros(size or dtype.itemsize, dtype=torch.uint8, device=device)
            self.view = DeviceArray(self._bytes, shape, dtype)
        # A table's rows are bytes, in a last axis of their own.
        self.tensor = (
            self._bytes[:size].view(*shape, dtype.itemsize)
            if dtype.names
            else self._bytes.view(torch_dtype(dtype))[: math.prod(shape)].view(shape)
        )

    @classmethod
    def of(cls, array: Array, device: torch.device) -> "Buffer":
        buffer = cls(array.shape, array.dtype, device)
        buffer.write(slice(None), array)
        return buffer

    def __reduce__(self) -> tuple[Any, ...]:
        return Buffer.of, (self.read(), self.tensor.device)

    def copy(self) -> "Buffer":
        twin = Buffer(self.shape, self.dtype, self.tensor.device)
        twin._bytes.copy_(self._bytes)
        return twin

    def read(self) -> Array:
        """Return the content on the host: on the CPU the memory itself, and on CUDA a copy."""
        if not self.tensor.is_cuda:
            return self.view
        return (
            self._bytes.cpu().numpy().view(self.dtype)[: math.prod(self.shape)].reshape(self.shape)
        )

    def write(self, span: slice, values: Array) -> None:
        """Set a span of the last axis."""
        if not self.tensor.is_cuda:
            self.view[..., span] = values
        elif self.dtype.names and values.size:
            rows = np.ascontiguousarray(values).view(np.uint8).reshape(*values.shape, -1)
            self.tensor[..., span, :] = torch.from_numpy(rows)
        elif values.size:
            self.tensor[..., span] = torch.from_numpy(np.ascontiguousarray(values))

    def field(self, name: str) -> Tensor:
        """Return one field of a table's rows, as a tensor that shares its memory."""
        assert self.dtype.fields is not None
        dtype, offset = self.dtype.fields[name][:2]
        return self.tensor.view(torch_dtype(dtype))[..., offset // dtype.itemsize]

    def assign(self, name: str, rows: Array | list[int], values: ArrayLike) -> None:
        """Set one field of some of a table's rows."""
        if self.tensor.is_cuda:
            field = self.field(name)
            field[torch.as_tensor(rows, dtype=torch.int64)] = torch.as_tensor(values).to(field)
        else:
            self.view[name][rows] = values
