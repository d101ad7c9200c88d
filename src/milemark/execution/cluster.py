"""A Dask cluster in place of local processes.

Its workers must see the workspace at the same path.
"""

import pickle
import secrets
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from milemark.base.code_watch import watched_modules
from milemark.base.errors import MilemarkError, ServiceError
from milemark.base.hashing import file_hash
from milemark.execution.task_process import StageContext, end_processes, run_task

CONNECT_SECONDS = 5
WORKER_SECONDS = 30
RETRIES = 2  # of a task whose process died. The work's own errors come back as results


class ClusterFuture:
    def __init__(self, future: Any) -> None:
        self._future = future

    def result(self) -> Any:
        result, error = pickle.loads(self._future.result())
        if error:
            raise error
        return result


class Cluster:
    """A stage's connection to Dask, which gives the task of a worker that dies to another."""

    def __init__(self, address: str) -> None:
        try:
            from distributed import Client
        except ModuleNotFoundError as error:
            raise MilemarkError(
                "MILEMARK_DASK_SCHEDULER needs Dask. In Milemark's checkout, run: pip "
                'install ".[dask]"'
            ) from error
        try:
            self._client: Any = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
            self._client.wait_for_workers(1, timeout=WORKER_SECONDS)
        except (OSError, ValueError) as error:
            raise ServiceError("The Dask cluster", address, error) from error
        self.workers = int(sum(self._client.nthreads().values()))
        modules = watched_modules()
        modules.pop("__main__", None)
        hashes = {name: file_hash(path) for name, path in modules.items()}
        self._context = StageContext(secrets.token_hex(8), str(Path.cwd()), hashes)

    def submit(self, work: Callable[[Any], Any], task: Any) -> Any:
        import cloudpickle  # type: ignore[import-untyped]

        # As bytes, so that the worker itself imports none of the work's code.
        call = cloudpickle.dumps(partial(work, task))
        job = partial(run_task, self._context, call)
        return ClusterFuture(self._client.submit(job, pure=False, retries=RETRIES))

    def shutdown(self, *, cancel_futures: bool) -> None:
        with suppress(OSError):  # the scheduler may be gone
            self._client.run(end_processes, self._context.id, on_error="ignore")
        self._client.close()
