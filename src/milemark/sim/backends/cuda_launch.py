"""Compiling a CUDA kernel, keeping its PTX on disk, and launching it through the driver.

Numba's own launcher looks at every array again at each launch, which takes longer than a step.
"""

import inspect
import math
import re
from collections.abc import Callable
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numba
import numba_cuda
import numpy as np
import torch
from cuda.bindings import driver  # type: ignore[import-untyped]

from milemark.base.arrays import Array
from milemark.base.files import write_whole
from milemark.jit.cache import cache_folder
from milemark.sim.backends.cuda_kernels import cuda
from milemark.sim.memory.buffers import DeviceArray
from milemark.sim.spec import SimulatorError

_POINTER = np.arange(1024, dtype=np.int64) * 8  # offsets of successive words
# These are within two units of the last place, at a fraction of the instructions. Numba's own
# `fastmath` would also assume that there is no NaN, for which actions are checked.
_QUICKER = {
    "div.rn.f32": "div.full.f32",
    "sqrt.rn.f32": "sqrt.approx.f32",
    "rcp.rn.f32": "rcp.approx.f32",
}


def _checked(result: tuple[Any, ...]) -> Any:
    if result[0] != driver.CUresult.CUDA_SUCCESS:
        raise SimulatorError(f"The CUDA driver reports {result[0].name}.")
    return result[-1]


def on_host(argument: Any) -> Any:
    """Return an argument with a small host array in place of each array on the device."""
    if isinstance(argument, DeviceArray):
        return np.zeros((2,) * len(argument.shape), argument.dtype)
    return type(argument)(*map(on_host, argument)) if isinstance(argument, tuple) else argument


@lru_cache(maxsize=1024)
def _extent(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    """Return a contiguous array's shape, and then its strides."""
    return (*shape, *(math.prod(shape[axis + 1 :]) * itemsize for axis in range(len(shape))))


def words_of(argument: Any) -> list[int]:
    """Return an argument as the 64-bit parameters of Numba's calling convention."""
    if isinstance(argument, DeviceArray):
        shape, size = argument.shape, argument.dtype.itemsize
        no_owner = (0, 0)
        return [
            *no_owner,
            math.prod(shape),
            size,
            argument.tensor.data_ptr(),
            *_extent(shape, size),
        ]
    if isinstance(argument, tuple):
        return [word for actor_spec in argument for word in words_of(actor_spec)]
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


@cache
def nvvm_release(capability: tuple[int, int]) -> str:
    """Return the CUDA release of the compiler, such as 13.0.88. Only its output states that."""
    empty_kernel: str = cuda.compile_ptx(lambda: None, (), cc=capability)[0]
    return re.findall(r"release [\d.]+, V([\d.]+)", empty_kernel)[0]


def _require_recent_driver(capability: tuple[int, int]) -> None:
    """Refuse a driver that cannot read the compiler's PTX, before minutes go into compiling."""
    major, minor = divmod(_checked(driver.cuDriverGetVersion()) // 10, 100)
    needed = tuple(map(int, nvvm_release(capability).split(".")[:2]))
    if (major, minor) < needed:
        raise SimulatorError(
            f"The NVIDIA driver is too old: it runs CUDA {major}.{minor}, and the kernels are "
            f"compiled with CUDA {needed[0]}.{needed[1]}. Update the driver."
        )


def ptx_of(
    kernel: Callable[..., None], example: tuple[Any, ...], capability: tuple[int, int]
) -> str:
    """Return a kernel's PTX, for arguments like `example` and a GPU of this compute capability."""
    folder = cache_folder(kernel.__module__, Path(inspect.getfile(kernel)))
    versions = f"{numba.__version__}-{numba_cuda.__version__}-{nvvm_release(capability)}"
    name = f"{kernel.__name__}-{versions}-sm_{capability[0]}{capability[1]}.ptx"
    if folder and (folder / name).exists():
        return (folder / name).read_text()
    signature = tuple(numba.typeof(on_host(argument)) for argument in example)
    ptx: str = cuda.compile_ptx(kernel, signature, cc=capability)[0]
    # Numba's name spells out every type, and each parameter's name repeats it: megabytes in all.
    (entry,) = re.findall(r"\.entry (\w+)", ptx)
    ptx = ptx.replace(entry, kernel.__name__)
    for exact, quick in _QUICKER.items():
        ptx = ptx.replace(exact, quick)
    if folder:
        write_whole(folder / name, ptx.encode())
    return ptx


class Context:
    """A device's primary context, which PyTorch uses too, and the kernels loaded in it."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        _checked(driver.cuInit(0))
        _require_recent_driver(torch.cuda.get_device_capability(device))
        self._handle = _checked(
            driver.cuDevicePrimaryCtxRetain(_checked(driver.cuDeviceGet(device.index)))
        )
        self._functions: dict[object, Any] = {}

    def launch(
        self, kernel: Callable[..., None], blocks: int, threads: int, *arguments: Argument
    ) -> None:
        """Queue a kernel on PyTorch's stream, whichever context the calling thread has."""
        addresses = np.concatenate([argument.addresses for argument in arguments])
        stream = torch.cuda.current_stream(self._device).cuda_stream
        shape = (blocks, 1, 1, threads, 1, 1)
        _checked(driver.cuCtxPushCurrent(self._handle))
        try:
            if kernel not in self._functions:
                self._functions[kernel] = self._load(kernel, arguments)
            function = self._functions[kernel]
            _checked(driver.cuLaunchKernel(function, *shape, 0, stream, addresses.ctypes.data, 0))
        finally:
            driver.cuCtxPopCurrent()

    def _load(self, kernel: Callable[..., None], arguments: tuple[Argument, ...]) -> Any:
        example = tuple(argument.value for argument in arguments)
        ptx = ptx_of(kernel, example, torch.cuda.get_device_capability(self._device))
        module = _checked(driver.cuModuleLoadData(ptx.encode() + b"\0"))
        return _checked(driver.cuModuleGetFunction(module, kernel.__name__.encode()))


@cache
def context_of(device: torch.device) -> Context:
    return Context(device)
