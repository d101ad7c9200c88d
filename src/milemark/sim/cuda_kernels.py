"""The CUDA kernels, as plain functions. They order the same phases as `cpu_kernels.py` does."""

from typing import Any

import numpy as np

from milemark.base.arrays import Array
from milemark.geometry.grid import Grid
from milemark.sim.kernels import phases
from milemark.sim.kernels.conflicts import observe_conflicts
from milemark.sim.kernels.controllers import control
from milemark.sim.kernels.task import is_running, rewind
from milemark.sim.kernels.traffic import record, replay
from milemark.sim.tables import Feedback, Layout, Library, Seen, Sensors, State, Traffic

vars(np).setdefault("row_stack", np.vstack)  # gone from NumPy 2.5, and numba-cuda looks for it

from numba import cuda as _cuda  # noqa: E402

cuda: Any = _cuda
SCALAR = 0  # a CUDA thread takes one number at a time, not a vector


def advance(
    library: Library,
    grids: Grid,
    layout: Layout,
    traffic: Traffic,
    state: State,
    feedback: Feedback,
    actions: Array,
    resets: Array,
    ticks: int,
    on_contact: int,
    restart: bool,
) -> None:
    """A block for each world. Its threads all take the same branches, and meet between phases."""
    w, t, threads = cuda.blockIdx.x, cuda.threadIdx.x, cuda.blockDim.x
    phases.begin_all(layout, state, feedback, w, t, threads)
    for tick in range(ticks):
        if is_running(layout, state, w):
            phases.pace_all(library, layout, traffic, w, t, threads)
            cuda.syncthreads()
            if t == 0:
                traffic.tick[w] += 1
            cuda.syncthreads()
            replay(SCALAR, library, layout, traffic, w, t, threads)
            cuda.syncthreads()
            phases.move_all(SCALAR, library, layout, traffic, state, actions, w, t, threads)
            cuda.syncthreads()
            record(SCALAR, layout, traffic, w, t, threads)
            phases.judge_all(
                SCALAR, library, grids, layout, traffic, state, feedback, w, t, threads
            )
            cuda.syncthreads()
            phases.settle_all(
                library,
                layout,
                traffic,
                state,
                feedback,
                on_contact,
                tick == ticks - 1,
                w,
                t,
                threads,
            )
            cuda.syncthreads()
    if resets[w] or (restart and not is_running(layout, state, w)):
        if t == 0:
            rewind(layout, traffic, w)
        cuda.syncthreads()
        replay(SCALAR, library, layout, traffic, w, t, threads)
        cuda.syncthreads()
        phases.follow_all(library, layout, traffic, w, t, threads)
        phases.start_all(library, layout, traffic, state, w, t, threads)


def look(
    library: Library,
    grids: Grid,
    layout: Layout,
    traffic: Traffic,
    state: State,
    sensors: Sensors,
    seen: Seen,
    active: Array,
) -> None:
    """A thread for each row."""
    n = cuda.grid(1)
    if n < len(active):
        active[n] = state.active[n]
        phases.look_around(SCALAR, library, grids, layout, traffic, state, sensors, seen, n, n)


def fill(
    library: Library,
    grids: Grid,
    layout: Layout,
    traffic: Traffic,
    state: State,
    sensors: Sensors,
    seen: Seen,
    slots: int,
) -> None:
    """A thread for each row and slot."""
    n, slot = cuda.grid(1) // slots, cuda.grid(1) % slots
    if n < len(seen.ego):
        phases.fill_slots(
            SCALAR, library, grids, layout, traffic, state, sensors, seen, n, n, slot, slot + 1
        )


def forecast(sensors: Sensors, seen: Seen) -> None:
    """A thread for each row and acceleration, once the partners are written."""
    slots = seen.conflicts.shape[1]
    n, slot = cuda.grid(1) // slots, cuda.grid(1) % slots
    if n < len(seen.ego):
        observe_conflicts(SCALAR, sensors, seen, n, n, slot)


def steer(
    library: Library,
    layout: Layout,
    traffic: Traffic,
    state: State,
    plans: Array,
    actions: Array,
    kind: int,
    repeat: int,
) -> None:
    n = cuda.grid(1)
    if n < len(actions):
        control(library, layout, traffic, state, plans, actions, kind, repeat, n)
