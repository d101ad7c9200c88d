"""The decorators that compile Milemark's functions with Numba."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import register_jitable

from milemark.jit.cache import cache_folder

Function = TypeVar("Function", bound=Callable[..., Any])

# A bare literal would turn float32 arithmetic into float64, which is slow on a GPU.
f32: Any = np.float32
i32: Any = np.int32
ZERO, HALF, ONE, TWO = f32(0), f32(0.5), f32(1), f32(2)
# Numba would also wrap each function for callers in C, and so optimise all its code twice.
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}
INLINED = _OPTIONS | {"forceinline": True}  # the options of a piece of a kernel


def device_function(function: Function) -> Function:
    """Mark a piece of a kernel. It allocates nothing, so that it compiles for the CPU and CUDA."""
    return cast(Function, register_jitable(**INLINED)(function))


@device_function
def nonnegative(number: int) -> int:
    """Return the same index, which Numba then knows needs no wrap-around test at each use."""
    return int(number) & 0x7FFFFFFF


def _compile(function: Function, **options: bool) -> Function:
    folder = cache_folder(function.__module__, Path(inspect.getfile(function)))
    previous = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(folder)
    try:
        jit = numba.njit(cache=folder is not None, nogil=True, **_OPTIONS, **options)
        return cast(Function, jit(function))
    finally:
        numba.config.CACHE_DIR = previous


def compiled(function: Function) -> Function:
    """Compile a CPU entry point that is cached on disk and releases the GIL."""
    return _compile(function)


def kernel(function: Function) -> Function:
    """Compile like `compiled`, for code that allocates nothing and so counts no references."""
    return _compile(function, _nrt=False)
