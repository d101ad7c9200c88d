"""Threads that share out the worlds of a step. Whoever is free takes the next world."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numba.core import types
from numba.extending import intrinsic

from milemark.base.arrays import Array
from milemark.jit.compiler import device_function

NO_WORLD = -1
_NEXT, _STOP = range(2)
_LINE = 16  # int64s that keep two counters out of each other's cache lines


class Job(NamedTuple):
    worlds: Array  # int64: those to step
    runs: Array  # int64 [threads, _LINE]: each thread's own places in `worlds`, _NEXT to _STOP


def job_of(worlds: Array, cuts: Sequence[int]) -> Job:
    """Return the job in which thread t begins with the worlds from `cuts[t]` to `cuts[t + 1]`."""
    runs = np.zeros((len(cuts) - 1, _LINE), np.int64)
    runs[:, _NEXT], runs[:, _STOP] = cuts[:-1], cuts[1:]
    return Job(worlds, runs)


@intrinsic  # type: ignore[untyped-decorator]
def _count_up(_: Any, counter: Any) -> Any:
    """Add one to an array's first element, atomically. Returns what it was."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = context.make_array(counter)(context, builder, values[0]).data
        return builder.atomic_rmw("add", address, context.get_constant(types.int64, 1), "seq_cst")

    return types.int64(counter), emit


@device_function
def next_world(job: Job, t: int) -> int:
    """Claim a world for thread `t`. Its own come first, for their state is in its core's cache."""
    for other in range(t, t + len(job.runs)):
        run = job.runs[other if other < len(job.runs) else other - len(job.runs)]
        place: int = _count_up(run)
        if place < run[_STOP]:
            return int(job.worlds[place])
    return NO_WORLD


class ThreadPool:
    """The caller's thread and some helpers, which end when the pool is no longer referred to."""

    def __init__(self, threads: int) -> None:
        self._executor = ThreadPoolExecutor(max(threads - 1, 1), "milemark-sim")
        self._helpers: list[Future[None]] = []

    def wait(self) -> None:
        """Wait for the helpers that have begun. They may still be at work after a Ctrl-C."""
        for helper in self._helpers:
            if not helper.cancel():
                helper.result()
        self._helpers = []

    def run(self, kernel: Callable[..., None], job: Job, *arguments: Any) -> None:
        """Call `kernel(t, job, *arguments)` on each of the job's threads. It releases the GIL."""
        job = Job(job.worlds, job.runs.copy())
        try:
            for t in range(1, len(job.runs)):
                self._helpers.append(self._executor.submit(kernel, t, job, *arguments))
        finally:  # once any world may have been stepped, all are
            try:
                kernel(0, job, *arguments)
            finally:
                self.wait()
