"""How Milemark's functions are compiled, and where the compiled code is kept."""

import inspect
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import register_jitable

from milemark.base.hashing import file_hash, value_hash

Function = TypeVar("Function", bound=Callable[..., Any])

# A bare literal would turn float32 arithmetic into float64, which is slow on a GPU.
f32: Any = np.float32
i32: Any = np.int32
ZERO, HALF, ONE, TWO = f32(0), f32(0.5), f32(1), f32(2)


@cache
def _cache_folder(package: Path) -> Path:
    """Numba misses edits to inlined functions in other files, so hash all that it could inline."""
    inlined = (package, Path(__file__).parent, Path(__file__).parents[1] / "geometry")
    sources = sorted({path for folder in inlined for path in folder.rglob("*.py")})
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return home / "milemark" / "kernels" / value_hash([file_hash(path) for path in sources])[:16]


def device_function(function: Function) -> Function:
    """A piece of a kernel. It allocates nothing, so that it compiles for the CPU and for CUDA."""
    return cast(Function, register_jitable(forceinline=True, error_model="numpy")(function))


@device_function
def nonnegative(number: int) -> int:
    """The same index.

    Known not to be negative, it spares Numba its wrap-around test at each use.
    """
    return int(number) & 0x7FFFFFFF


def _compile(function: Function, **options: bool) -> Function:
    previous = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(_cache_folder(Path(inspect.getfile(function)).parent))
    try:
        jit = numba.njit(cache=True, nogil=True, error_model="numpy", **options)
        return cast(Function, jit(function))
    finally:
        numba.config.CACHE_DIR = previous


def compiled(function: Function) -> Function:
    """A CPU entry point, cached on disk. It releases the GIL."""
    return _compile(function)


def kernel(function: Function) -> Function:
    """Like `compiled`, for code that allocates nothing and so needs no reference counting."""
    return _compile(function, _nrt=False)
