"""The CPU back end. Worlds are independent, so each thread takes a run of them through a step."""

import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor

from milemark.arrays import Array
from milemark.geometry.grid import Grid
from milemark.geometry.jit import kernel, natural, shared
from milemark.geometry.simd import full_ramp
from milemark.sim import tables
from milemark.sim.backend import Arguments, Blueprint, Stepping
from milemark.sim.kernels import phases
from milemark.sim.kernels.controllers import control
from milemark.sim.kernels.task import is_running, rewind
from milemark.sim.kernels.traffic import record, replay
from milemark.sim.tables import Feedback, Layout, Library, Seen, Sensors, State, Traffic

MIN_ROWS_PER_THREAD = 128  # below this, waking a thread costs more than it saves
ALL_SLOTS = 1 << 20
SPARE_OUTPUTS = 3


@shared
def _tick(
    library: Library,
    grids: Grid,
    layout: Layout,
    traffic: Traffic,
    state: State,
    feedback: Feedback,
    actions: Array,
    on_contact: int,
    last: bool,
    w: int,
) -> None:
    phases.pace_all(library, layout, traffic, w, 0, 1)
    traffic.tick[w] += 1
    replay(full_ramp(), library, layout, traffic, w, 0, 1)
    phases.move_all(full_ramp(), library, layout, traffic, state, actions, w, 0, 1)
    record(full_ramp(), layout, traffic, w, 0, 1)
    phases.judge_all(full_ramp(), library, grids, layout, traffic, state, feedback, w, 0, 1)
    phases.settle_all(library, layout, traffic, state, feedback, on_contact, last, w, 0, 1)


@kernel
def _step(
    t: int,
    first: int,
    stop: int,
    library: Library,
    grids: Grid,
    layout: Layout,
    traffic: Traffic,
    state: State,
    sensors: Sensors,
    seen: Seen,
    feedback: Feedback,
    actions: Array,
    resets: Array,
    ticks: int,
    on_contact: int,
    restart: bool,
) -> None:
    for w in range(first, stop):
        phases.begin_all(library, layout, traffic, state, feedback, w, 0, 1)
        for tick in range(ticks):
            if is_running(layout, state, w):
                _tick(
                    library,
                    grids,
                    layout,
                    traffic,
                    state,
                    feedback,
                    actions,
                    on_contact,
                    tick == ticks - 1,
                    w,
                )
        if resets[w] or (restart and not is_running(layout, state, w)):
            rewind(layout, traffic, w)
            replay(full_ramp(), library, layout, traffic, w, 0, 1)
            phases.follow_all(library, layout, traffic, w, 0, 1)
            phases.start_all(library, layout, traffic, state, w, 0, 1)
        for row in phases.rows_of(layout, w, 0, 1):
            n, t = natural(row), natural(t)
            feedback.active[n] = state.active[n]
            phases.look_around(
                full_ramp(), library, grids, layout, traffic, state, sensors, seen, n, t
            )
            phases.fill_slots(
                full_ramp(),
                library,
                grids,
                layout,
                traffic,
                state,
                sensors,
                seen,
                n,
                t,
                0,
                ALL_SLOTS,
            )


@kernel
def _control(
    library: Library,
    layout: Layout,
    traffic: Traffic,
    state: State,
    plans: Array,
    actions: Array,
    kind: int,
    repeat: int,
) -> None:
    for n in range(len(actions)):
        control(library, layout, traffic, state, plans, actions, kind, repeat, n)


class CpuBackend:
    def __init__(self, threads: int) -> None:
        self.device, self._threads = torch.device("cpu"), threads
        self._pool = ThreadPoolExecutor(max(1, threads - 1))
        self._runs = [(0, 0, 0)]
        self._outputs: list[tuple[list[Array], list[weakref.ref[Array]]]] = []

    def plan(self, worlds: Array) -> int:
        first_row, rows = worlds[:, tables.FIRST_ROW], int(worlds[-1, tables.STOP_ROW])
        threads = max(1, min(self._threads, rows // MIN_ROWS_PER_THREAD))
        cuts = [
            *np.searchsorted(first_row, np.arange(threads) * rows / threads).tolist(),
            len(worlds),
        ]
        self._runs = [(t, cuts[t], cuts[t + 1]) for t in range(threads)]
        self._outputs.clear()
        return threads

    def view(self, tensor: Tensor) -> Array:
        return tensor.numpy()

    def outputs(self, blueprints: Sequence[Blueprint]) -> tuple[list[Tensor], list[Array]]:
        """Memory is used again once the caller has let go of it, so a step allocates none."""
        free = (
            i for i, (_, users) in enumerate(self._outputs) if all(user() is None for user in users)
        )
        if (place := next(free, None)) is None:
            arrays = [
                np.empty(shape, bool if dtype == torch.bool else np.float32)
                for shape, dtype in blueprints
            ]
        else:
            arrays, _ = self._outputs.pop(place)
        lent = [
            array.view() for array in arrays
        ]  # a tensor, and any view of it, keeps its own alive
        self._outputs = [
            *self._outputs[1 - SPARE_OUTPUTS :],
            (arrays, [weakref.ref(a) for a in lent]),
        ]
        return [torch.from_numpy(array) for array in lent], arrays

    def step(
        self, arguments: Arguments, seen: Seen, feedback: Feedback, stepping: Stepping
    ) -> None:
        self._launch(_step, *arguments, seen, feedback, *stepping)

    def control(
        self, arguments: Arguments, plans: Array, actions: Array, kind: int, repeat: int
    ) -> None:
        library, _, layout, traffic, state, _ = arguments
        _control(library, layout, traffic, state, plans, actions, kind, repeat)

    def _launch(self, function: Callable[..., None], *arguments: Any) -> None:
        others = [self._pool.submit(function, *run, *arguments) for run in self._runs[1:]]
        function(*self._runs[0], *arguments)
        for other in others:
            other.result()
