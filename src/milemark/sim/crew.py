"""Threads that share out the worlds of a step.

Waking a sleeping thread takes a good part of a step. So a helper waits awake for a moment after
each job, and the leader never waits for one that is late: whoever is free takes the next world.
"""

import threading
import weakref
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from milemark.base.arrays import Array
from milemark.jit.compiler import device_function

LEADER = 0  # the caller's thread
NO_WORLD = -1
_NEXT, _STOP = range(2)
_LINE = 16  # int64s that keep two counters out of each other's cache lines
_PATIENCE = 1000  # turns that a helper waits awake: a fraction of a millisecond


class Job(NamedTuple):
    number: int
    bell: Array  # int64 [1]: the number of the latest job that the leader has begun
    runs: Array  # int64 [threads, _LINE]: each thread's own worlds, from _NEXT to _STOP
    left: Array  # int64 [1]: the worlds that are not finished


@intrinsic  # type: ignore[untyped-decorator]
def _add(_: Any, counter: Any, amount: Any) -> Any:
    """Add to an array's first element, atomically. Returns what it was."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = context.make_array(counter)(context, builder, values[0]).data
        return builder.atomic_rmw("add", address, values[1], "seq_cst")

    return types.int64(counter, types.int64), emit


@intrinsic  # type: ignore[untyped-decorator]
def _give_way(_: Any) -> Any:
    """Let any other thread have this core."""

    def emit(context: Any, builder: Any, *_: Any) -> Any:
        kind = ir.FunctionType(ir.IntType(32), [])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, "sched_yield"), [])

    return types.int32(), emit


@device_function
def _bell_rings(job: Job, number: int) -> bool:
    """Wait a moment for the job of this number. Returns whether it is the latest."""
    for _ in range(_PATIENCE):
        if _add(job.bell, 0) >= number:
            break
        _give_way()
    return bool(_add(job.bell, 0) == number)


@device_function
def first_world(job: Job, t: int) -> int:
    if t == LEADER:
        _add(job.bell, job.number - job.bell[0])
    # The leader may have been interrupted before it began.
    return next_world(job, t) if _bell_rings(job, job.number) else NO_WORLD


@device_function
def next_world(job: Job, t: int) -> int:
    """Its own come first, for their state is in this core's cache."""
    for other in range(t, t + len(job.runs)):
        run = job.runs[other if other < len(job.runs) else other - len(job.runs)]
        world: int = _add(run, 1)
        if world < run[_STOP]:
            return world
    return NO_WORLD


@device_function
def hand_in(job: Job, t: int, worlds: int) -> None:
    """The leader goes on when all worlds are finished; a helper, when the GIL is free again."""
    _add(job.left, -worlds)
    if t == LEADER:
        while _add(job.left, 0):
            _give_way()
    else:
        _bell_rings(job, job.number + 1)


_Inbox = SimpleQueue[tuple[Callable[..., None], tuple[Any, ...]] | None]


def _serve(t: int, inbox: _Inbox) -> None:
    while order := inbox.get():
        order[0](t, *order[1])
        del order  # or an idle helper would keep the arrays alive


class Crew:
    """Its helpers end when it is no longer referred to."""

    def __init__(self) -> None:
        self._inboxes: list[_Inbox] = []
        self._jobs, self._bell = 0, np.zeros(1, np.int64)
        self._runs, self._left = np.zeros((1, _LINE), np.int64), np.zeros(1, np.int64)

    def share_out(self, cuts: Sequence[int]) -> None:
        """Give thread t the worlds from `cuts[t]` to `cuts[t + 1]`."""
        self._runs = np.zeros((len(cuts) - 1, _LINE), np.int64)
        self._runs[:, _NEXT], self._runs[:, _STOP] = cuts[:-1], cuts[1:]
        self._left[0] = cuts[-1]
        for t in range(len(self._inboxes) + 1, len(self._runs)):
            inbox: _Inbox = SimpleQueue()
            self._inboxes.append(inbox)
            weakref.finalize(self, inbox.put, None)
            threading.Thread(target=_serve, args=(t, inbox), daemon=True).start()

    def new_job(self) -> Job:
        """With counters of its own, so that a late helper can take nothing from a later job."""
        self._jobs += 1
        return Job(self._jobs, self._bell, self._runs.copy(), self._left.copy())

    def run(self, kernel: Callable[..., None], *arguments: Any) -> None:
        """Call `kernel(t, job, *arguments)` on each thread. It must release the GIL."""
        arguments = (self.new_job(), *arguments)
        for inbox in self._inboxes[: len(self._runs) - 1]:
            if inbox.empty():
                inbox.put((kernel, arguments))
        kernel(LEADER, *arguments)
