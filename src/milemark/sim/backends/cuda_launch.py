"""Compiling a CUDA kernel, keeping its PTX on disk, and launching it through the driver.

Numba's own launcher looks at every array again at each launch, which takes longer than a step.
"""

import inspect
import math
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numba
import numba_cuda
import numpy as np
import torch
from cuda.bindings import driver

from milemark.base.arrays import Array
from milemark.base.files import write_whole
from milemark.jit.cache import cache_folder
from milemark.sim.backends.cuda_kernels import cuda
from milemark.sim.memory.buffers import DeviceArray
from milemark.sim.spec import SimulatorError

_POINTER = np.arange(1024, dtype=np.int64) * 8  # offsets of successive words


def _checked(result: tuple[Any, ...]) -> Any:
    if result[0] != driver.CUresult.CUDA_SUCCESS:
        raise SimulatorError(f"The CUDA driver reports {result[0].name}.")
    return result[-1]


def on_host(argument: Any) -> Any:
    """An argument with an empty host array of the same type in place of each on the device."""
    if isinstance(argument, DeviceArray):
        return np.zeros((2,) * len(argument.shape), argument.dtype)
    return type(argument)(*map(on_host, argument)) if isinstance(argument, tuple) else argument


def words_of(argument: Any) -> list[int]:
    """An argument as the 64-bit parameters of Numba's calling convention."""
    if isinstance(argument, DeviceArray):
        shape, size = argument.shape, argument.dtype.itemsize
        strides = [math.prod(shape[axis + 1 :]) * size for axis in range(len(shape))]
        no_owner = (0, 0)
        return [*no_owner, math.prod(shape), size, argument.tensor.data_ptr(), *shape, *strides]
    if isinstance(argument, tuple):
        return [word for part in argument for word in words_of(part)]
    if isinstance(argument, np.float32):
        return [int(argument.view(np.int32))]
    return [int(argument)]


class Argument(NamedTuple):
    """A value that is ready to be passed to any number of launches."""

    value: Any
    words: Array
    addresses: Array

    @classmethod
    def of(cls, value: Any) -> "Argument":
        words = np.array(words_of(value), np.int64)
        return cls(value, words, words.ctypes.data + _POINTER[: len(words)])


def ptx_of(
    kernel: Callable[..., None], example: tuple[Any, ...], capability: tuple[int, int]
) -> str:
    """A kernel's PTX, for arguments like `example` and a GPU of this compute capability."""
    folder = cache_folder(kernel.__module__, Path(inspect.getfile(kernel)))
    name = f"{kernel.__name__}-{numba_cuda.__version__}-sm_{capability[0]}{capability[1]}.ptx"
    if folder and (folder / name).exists():
        return (folder / name).read_text()
    signature = tuple(numba.typeof(on_host(argument)) for argument in example)
    ptx: str = cuda.compile_ptx(kernel, signature, cc=capability)[0]
    if folder:
        write_whole(folder / name, ptx.encode())
    return ptx


@cache
def _functions(device: torch.device) -> dict[object, Any]:
    """The kernels that are loaded in a device's context."""
    return {}


def _load(kernel: Callable[..., None], example: tuple[Any, ...], device: torch.device) -> Any:
    ptx = ptx_of(kernel, example, torch.cuda.get_device_capability(device))
    (entry,) = re.findall(r"\.entry (\w+)", ptx)
    module = _checked(driver.cuModuleLoadData(ptx.encode() + b"\0"))
    return _checked(driver.cuModuleGetFunction(module, entry.encode()))


def launch(
    kernel: Callable[..., None],
    blocks: int,
    threads: int,
    device: torch.device,
    *arguments: Argument,
) -> None:
    """Queue a kernel on PyTorch's stream. PyTorch must have made `device` the current one."""
    functions = _functions(device)
    if kernel not in functions:
        functions[kernel] = _load(kernel, tuple(argument.value for argument in arguments), device)
    addresses = np.concatenate([argument.addresses for argument in arguments])
    stream = torch.cuda.current_stream(device).cuda_stream
    shape = (blocks, 1, 1, threads, 1, 1)
    _checked(driver.cuLaunchKernel(functions[kernel], *shape, 0, stream, addresses.ctypes.data, 0))
