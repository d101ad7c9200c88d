"""The CUDA back end.

PyTorch owns the memory and the stream, and nothing here waits for the device.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numba
import torch
from torch import Tensor

from milemark.base.arrays import Array
from milemark.sim import cuda_kernels, tables
from milemark.sim.backend import Arguments, Blueprint, Outputs, Stepping, split_outputs
from milemark.sim.cuda_kernels import cuda
from milemark.sim.tables import Feedback, Seen

# Numba's simulator runs kernels as Python threads on host memory, so that tests need no GPU.
SIMULATED = bool(numba.config.ENABLE_CUDASIM)
WORLD_THREADS, BLOCK_THREADS = (3, 8) if SIMULATED else (32, 128)


@cache
def _compiled(function: Callable[..., None]) -> Any:
    return cuda.jit(function)


class CudaBackend:
    def __init__(self, name: str) -> None:
        index = torch.device(name).index
        if SIMULATED:
            self.device = torch.device("cpu")
        else:
            self.device = torch.device(
                "cuda", torch.cuda.current_device() if index is None else index
            )
            cuda.select_device(self.device.index)
            numba.config.CUDA_LOW_OCCUPANCY_WARNINGS = False  # a small batch is the caller's choice

    def plan(self, worlds: Array) -> int:
        return int(worlds[-1, tables.STOP_ROW])

    def view(self, tensor: Tensor) -> Array:
        # Everything is queued on one stream, so there is nothing to wait for.
        return tensor.numpy() if SIMULATED else cuda.as_cuda_array(tensor, sync=False)

    def outputs(self, blueprints: Sequence[Blueprint]) -> Outputs:
        """PyTorch's allocator hands back the blocks of earlier steps."""
        tensors = [
            torch.empty(shape, dtype=dtype, device=self.device) for shape, dtype in blueprints
        ]
        return Outputs(tensors, *split_outputs([self.view(tensor) for tensor in tensors]))

    def step(
        self, arguments: Arguments, seen: Seen, feedback: Feedback, stepping: Stepping
    ) -> None:
        rows, slots = len(seen.ego), max(array.shape[1] for array in seen[1:])
        threads = len(arguments.layout.worlds) * WORLD_THREADS
        self._launch(
            cuda_kernels.advance, threads, WORLD_THREADS, *arguments[:-1], feedback, *stepping
        )
        self._launch(cuda_kernels.look, rows, BLOCK_THREADS, *arguments, seen, feedback.active)
        self._launch(cuda_kernels.fill, rows * slots, BLOCK_THREADS, *arguments, seen, slots)
        manoeuvres = rows * seen.conflicts.shape[1]
        self._launch(cuda_kernels.forecast, manoeuvres, BLOCK_THREADS, arguments.sensors, seen)

    def control(
        self, arguments: Arguments, plans: Array, actions: Array, kind: int, repeat: int
    ) -> None:
        library, _, layout, traffic, state, _ = arguments
        self._launch(
            cuda_kernels.steer,
            len(actions),
            BLOCK_THREADS,
            library,
            layout,
            traffic,
            state,
            plans,
            actions,
            kind,
            repeat,
        )

    def _launch(
        self, function: Callable[..., None], threads: int, block: int, *arguments: Any
    ) -> None:
        if threads:
            stream = (
                0
                if SIMULATED
                else cuda.external_stream(torch.cuda.current_stream(self.device).cuda_stream)
            )
            _compiled(function)[-(-threads // block), block, stream](*arguments)
