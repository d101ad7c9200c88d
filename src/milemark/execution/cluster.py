"""A Dask cluster in place of local processes.

Its workers must see the workspace at the same path.
"""

import asyncio
import concurrent.futures
import logging
import pickle
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from milemark.base.code_watch import watched_modules
from milemark.base.errors import MilemarkError, ServiceError, TransientError
from milemark.base.hashing import file_hash
from milemark.base.progress import say
from milemark.execution.task_process import StageContext, end_processes, run_task

CONNECT_SECONDS = 5  # for a scheduler to answer at the start, and at the end
PATIENCE_SECONDS = 30  # for a first or a new worker, and for a lost scheduler to return
POLL_SECONDS = 1
RETRIES = 2  # of a task whose process or scheduler died. The work's own errors come back as results


class ClusterFuture:
    def __init__(self, cluster: "Cluster", job: Callable[[], bytes]) -> None:
        self._cluster = cluster
        self.job = job

    def result(self) -> Any:
        result, error = pickle.loads(self._cluster.outcome(self))
        if error:
            raise error
        return result


class Cluster:
    """A stage's connection to Dask.

    Dask gives the task of a worker that dies to another. If the scheduler is lost and returns, the
    unfinished tasks are sent again.
    """

    def __init__(self, address: str) -> None:
        try:
            from distributed import KilledWorker
            from distributed.client import ClosedClientError
        except ModuleNotFoundError as error:
            raise MilemarkError(
                "MILEMARK_DASK_SCHEDULER needs Dask. In Milemark's checkout, run: pip "
                'install ".[dask]"'
            ) from error
        self._killed = KilledWorker
        self._lost = (OSError, concurrent.futures.CancelledError, ClosedClientError)
        for name in ("asyncio", "distributed", "distributed.client"):
            logging.getLogger(name).setLevel(logging.CRITICAL)  # they log tracebacks for any loss
        self._address = address
        self._futures: dict[ClusterFuture, Any] = {}  # Dask's, for each unfinished task it has got
        self._client = self._connect(CONNECT_SECONDS)
        try:
            self.workers = self._wait_for_workers()
        except OSError as error:
            raise self._unusable(error) from error
        modules = watched_modules()
        modules.pop("__main__", None)
        hashes = {name: file_hash(path) for name, path in modules.items()}
        self._context = StageContext(secrets.token_hex(8), str(Path.cwd()), hashes)

    def _unusable(self, cause: object) -> ServiceError:
        return ServiceError("The Dask cluster", self._address, cause)

    def _connect(self, seconds: float) -> Any:
        """Connect in a thread, since Dask waits for ever on a scheduler that hangs."""
        from distributed import Client

        client: concurrent.futures.Future[Any] = concurrent.futures.Future()

        def connect() -> None:
            try:
                client.set_result(Client(self._address, timeout=seconds, set_as_default=False))
            except Exception as error:
                client.set_exception(error)

        threading.Thread(target=connect, daemon=True).start()
        try:
            return client.result(seconds + POLL_SECONDS)
        except (OSError, ValueError) as error:
            raise self._unusable(str(error) or f"no answer in {seconds} s.") from error

    def _close(self) -> None:
        with suppress(Exception):  # a client that is trying to reconnect raises errors of any kind
            self._client.close(timeout=CONNECT_SECONDS)

    def _wait_for_workers(self) -> int:
        """Return the workers' threads, as soon as there are any."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            if self._client.status != "running":
                raise ConnectionError("its scheduler is gone")
            if threads := self._client.nthreads(callback_timeout=PATIENCE_SECONDS):
                return sum(threads.values())
            if time.monotonic() > deadline:
                raise self._unusable(f"it has had no worker for {PATIENCE_SECONDS} s.")
            time.sleep(POLL_SECONDS / 10)

    def _send(self, task: ClusterFuture) -> None:
        self._futures[task] = None
        with suppress(*self._lost):  # `outcome` will find that out, and reconnect
            self._futures[task] = self._client.submit(task.job, pure=False, retries=RETRIES)

    def _reconnect(self) -> None:
        say(f"The Dask scheduler is lost. Waiting up to {PATIENCE_SECONDS} s for it to return.")
        self._close()
        self._client = self._connect(PATIENCE_SECONDS)
        for task in list(self._futures):
            self._send(task)

    def _gather(self, future: Any) -> bytes:
        """Wait for a result for as long as there are workers. Dask alone would wait for ever."""
        if future is None or self._client.status != "running":
            raise ConnectionError("its scheduler is gone")
        gathering = self._client.gather(future, asynchronous=True)
        outcome = asyncio.run_coroutine_threadsafe(gathering, self._client.loop.asyncio_loop)
        try:
            while not concurrent.futures.wait([outcome], POLL_SECONDS).done:
                self._wait_for_workers()
            return outcome.result()
        finally:
            outcome.cancel()

    def submit(self, work: Callable[[Any], Any], task: Any) -> Any:
        import cloudpickle  # type: ignore[import-untyped]

        # As bytes, so that the worker itself imports none of the work's code.
        call = cloudpickle.dumps(partial(work, task))
        future = ClusterFuture(self, partial(run_task, self._context, call))
        self._send(future)
        return future

    def outcome(self, task: ClusterFuture) -> bytes:
        """Return what a task's process sent back."""
        reconnections = 0
        while True:
            try:
                outcome = self._gather(self._futures[task])
            except self._killed as error:
                raise TransientError(
                    "Each Dask worker that took one task has died, perhaps for lack of memory."
                ) from error
            except Exception as error:
                if not isinstance(error, self._lost) and self._client.status == "running":
                    raise
                if reconnections == RETRIES:
                    raise self._unusable(f"it was lost again and again: {error}") from error
                reconnections += 1
                self._reconnect()
            else:
                del self._futures[task]
                return outcome

    def shutdown(self, *, cancel_futures: bool) -> None:
        if self._client.status == "running":
            with suppress(*self._lost):
                end = partial(end_processes, self._context.id)
                self._client.run(end, on_error="ignore", callback_timeout=CONNECT_SECONDS)
        self._close()
