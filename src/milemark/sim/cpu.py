"""The CPU back end: its threads, and the memory that it lends as outputs."""

import sys
from collections.abc import Callable, Sequence

import numba
import numpy as np
import torch
from torch import Tensor

from milemark.base.arrays import Array
from milemark.sim import cpu_kernels, tables
from milemark.sim.backend import Arguments, Blueprint, Outputs, Stepping, split_outputs
from milemark.sim.crew import LEADER, Crew
from milemark.sim.tables import Feedback, Seen

MIN_ROWS_PER_THREAD = 128  # below this, another thread costs more than it saves
SPARE_OUTPUTS = 3


class _Loan:
    """The arrays behind one step's outputs."""

    def __init__(self, blueprints: Sequence[Blueprint]) -> None:
        self._arrays = [torch.empty(shape, dtype=dtype).numpy() for shape, dtype in blueprints]
        self._views = split_outputs(self._arrays)
        self._empty = [None if array.size else torch.from_numpy(array) for array in self._arrays]
        self._unlent = self._references()

    def _references(self) -> int:
        return sum(map(sys.getrefcount, self._arrays))

    def is_back(self) -> bool:
        """A tensor, and any view of it, holds a reference to its array."""
        return self._references() == self._unlent

    def lend(self) -> Outputs:
        pairs = zip(self._arrays, self._empty, strict=True)
        tensors = [torch.from_numpy(array) if empty is None else empty for array, empty in pairs]
        return Outputs(tensors, *self._views)


class CpuBackend:
    def __init__(self, threads: int) -> None:
        self.device, self._threads, self._crew = torch.device("cpu"), threads, Crew()
        self._loans: list[_Loan] = []
        self._step: Callable[..., None] | None = None

    def plan(self, worlds: Array) -> int:
        first_row, rows = worlds[:, tables.FIRST_ROW], int(worlds[-1, tables.STOP_ROW])
        threads = max(1, min(self._threads, rows // MIN_ROWS_PER_THREAD))
        firsts = np.searchsorted(first_row, np.arange(threads) * rows / threads)
        self._crew.share_out([*firsts, len(worlds)])
        self._loans.clear()
        return threads

    def view(self, tensor: Tensor) -> Array:
        return tensor.numpy()

    def outputs(self, blueprints: Sequence[Blueprint]) -> Outputs:
        """Memory is used again once the caller has let go of it, so a step allocates none."""
        for loan in self._loans:
            if loan.is_back():
                return loan.lend()
        self._loans = [*self._loans[1 - SPARE_OUTPUTS :], _Loan(blueprints)]
        return self._loans[-1].lend()

    def step(
        self, arguments: Arguments, seen: Seen, feedback: Feedback, stepping: Stepping
    ) -> None:
        if self._step is None:  # the types never change, and Numba is slow to look at so many
            example = (LEADER, self._crew.new_job(), arguments, seen, feedback, stepping)
            self._step = cpu_kernels.step.compile(tuple(map(numba.typeof, example)))  # type: ignore[attr-defined]
        self._crew.run(self._step, arguments, seen, feedback, stepping)

    def control(
        self, arguments: Arguments, plans: Array, actions: Array, kind: int, repeat: int
    ) -> None:
        library, _, layout, traffic, state, _ = arguments
        cpu_kernels.steer(library, layout, traffic, state, plans, actions, kind, repeat)
