"""Running a stage's batches on local processes or on Dask, with results in their order."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from itertools import islice
from typing import Self, TypeVar

from milemark.base.code_watch import check_code
from milemark.base.errors import SettingError, TransientError
from milemark.base.garbage import collect_seldom
from milemark.execution.cluster import Cluster

Task = TypeVar("Task")
Result = TypeVar("Result")
TASKS_AHEAD = 3  # for each worker


class WorkerLost(TransientError):
    def __init__(self) -> None:
        super().__init__(
            "A worker process died. If the machine ran out of memory, lower MILEMARK_WORKERS."
        )


def worker_count() -> int:
    """Return MILEMARK_WORKERS, or else the cores that this process may use."""
    text = os.environ.get("MILEMARK_WORKERS")
    if not text:
        if hasattr(os, "sched_getaffinity"):
            return len(os.sched_getaffinity(0))
        return os.cpu_count() or 1
    if not text.isdecimal() or int(text) < 1:
        raise SettingError(f"MILEMARK_WORKERS is {text!r}, but must be a whole number from 1 up.")
    return int(text)


def start_worker() -> None:
    """Make this child process one that ends with its parent, and leaves Ctrl-C to it."""

    def follow_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    os.environ["MILEMARK_WORKERS"] = "1"  # the other cores have workers of their own
    collect_seldom()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    threading.Thread(target=follow_parent, daemon=True).start()


class Executor:
    """Runs tasks on Dask if a cluster is named, or else on at most `useful` local processes."""

    def __init__(self, useful: int, *, here: bool = False) -> None:
        """`here` keeps the work on this machine whatever the environment says, as its GPU needs."""
        self._pool: ProcessPoolExecutor | Cluster | None = None
        if not here and (address := os.environ.get("MILEMARK_DASK_SCHEDULER")):
            self._pool = Cluster(address)
            self._workers = self._pool.workers
        self.grow(useful)

    def grow(self, useful: int) -> None:
        """Start a pool if there is none yet, and the work to come is worth one."""
        if self._pool is None and min(worker_count(), useful) > 1:
            self._workers = min(worker_count(), useful)
            # Forking a process that has started Arrow's or PyTorch's threads can deadlock.
            context = multiprocessing.get_context("spawn")
            self._pool = ProcessPoolExecutor(self._workers, context, start_worker)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)

    def map(
        self,
        work: Callable[[Task], Result],
        tasks: Iterable[Task],
        meanwhile: Callable[[], object] | None = None,
    ) -> Iterator[Result]:
        """Like `map`, with only a few tasks ahead of the consumer, so memory stays bounded.

        If there are workers, `meanwhile` is called here once they have their first tasks.
        """
        for result in self._results(work, iter(tasks), meanwhile):
            check_code(loaded_too=self._pool is not None)
            yield result

    def _results(
        self,
        work: Callable[[Task], Result],
        tasks: Iterator[Task],
        meanwhile: Callable[[], object] | None,
    ) -> Iterator[Result]:
        if self._pool is None:
            yield from map(work, tasks)
            return
        try:
            first = islice(tasks, TASKS_AHEAD * self._workers)
            ahead = deque(self._pool.submit(work, task) for task in first)
            if meanwhile:
                meanwhile()
            for task in tasks:
                ahead.append(self._pool.submit(work, task))
                yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()
        except BrokenProcessPool as error:
            raise WorkerLost from error
