"""Choosing where the simulator runs."""

import os
import re
import shutil
from collections.abc import Callable
from functools import cache

import torch

from milemark.base.errors import SettingError
from milemark.base.progress import say
from milemark.execution.executor import worker_count
from milemark.sim.backends.cpu import CpuBackend
from milemark.sim.backends.protocol import Backend
from milemark.sim.spec import SimulatorError

_CUDA = re.compile(r"cuda(:[0-9]+)?")
_INSTALL = 'In Milemark\'s checkout, run: pip install ".[cuda]"'


def _cuda_backend(name: str) -> Backend:
    import numba

    if not (torch.cuda.is_available() or numba.config.ENABLE_CUDASIM):
        build = (
            f"its CUDA {torch.version.cuda} finds no usable GPU"
            if torch.version.cuda
            else "it is a CPU build"
        )
        raise SimulatorError(f"PyTorch {torch.__version__} cannot use CUDA: {build}.")
    try:
        import numba_cuda  # noqa: F401 (Numba's own CUDA target is deprecated)
    except ModuleNotFoundError as error:
        raise SimulatorError(f"The CUDA back end needs numba-cuda. {_INSTALL}") from error
    from milemark.sim.backends.cuda import CudaBackend

    return CudaBackend(name)


def open_backend(name: str, threads: int | None) -> Backend:
    if name == "cpu":
        return CpuBackend(threads or worker_count())
    if not _CUDA.fullmatch(name):
        raise SimulatorError(f"The device is {name!r}, but must be cpu, cuda, cuda:N or auto.")
    return _cuda_backend(name)


def torch_device(name: str) -> torch.device:
    """Return where the tensors of a simulator on this device are."""
    return open_backend(name, threads=1).device


def _gpu_is_present() -> bool:
    return bool(shutil.which("nvidia-smi")) or torch.cuda.is_available()


@cache
def _objection(name: str, check: Callable[[str], str]) -> str:
    """Why this CUDA device is not to be used; empty if it gives the CPU's answers."""
    try:
        return check(name)
    except Exception as error:  # drivers and compilers fail in many ways
        return " ".join(str(error).split())[:400] or repr(error)


def resolve_device(name: str | None, gpu_pays: bool, check: Callable[[str], str]) -> str:
    """Return `name`, or else MILEMARK_DEVICE, or else what auto stands for.

    That is CUDA where it works and `gpu_pays` for the caller's work, and otherwise the CPU.
    `check` returns what a CUDA device gets wrong, if anything.
    """
    name = name or os.environ.get("MILEMARK_DEVICE") or "auto"
    if name not in ("auto", "cpu") and not _CUDA.fullmatch(name):
        raise SettingError(f"MILEMARK_DEVICE is {name!r}, but must be auto, cpu, cuda or cuda:N.")
    if name == "cpu" or (name == "auto" and not (gpu_pays and _gpu_is_present())):
        return "cpu"
    device = "cuda" if name == "auto" else name
    if not (objection := _objection(device, check)):
        return device
    if name != "auto":
        raise SimulatorError(f"MILEMARK_DEVICE is {name}, which cannot be used. {objection}")
    say(f"A GPU is present but cannot be used, so this runs on the CPU. {objection}")
    return "cpu"
