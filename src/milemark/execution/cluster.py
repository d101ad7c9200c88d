"""A Dask cluster in place of local processes.

Its workers must see the workspace at the same path.
"""

import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from milemark.base.errors import MilemarkError, ServiceError

CONNECT_SECONDS, WORKER_SECONDS = 5, 30


def _in_workspace(folder: str, work: Callable[[Any], Any], task: Any) -> Any:
    if not Path(folder).is_dir():
        raise MilemarkError(
            f"A Dask worker cannot see {folder}. The workspace must be on shared storage."
        )
    os.environ["MILEMARK_WORKERS"] = "1"
    if folder not in sys.path:  # for the user's plug-ins
        sys.path.append(folder)
    return work(task)


class Cluster:
    """Dask gives the task of a worker that dies to another."""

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

    def submit(self, work: Callable[[Any], Any], task: Any) -> Any:
        # As one opaque call, or Dask would look through the task for keys, and rebuild its tuples.
        return self._client.submit(partial(_in_workspace, str(Path.cwd()), work, task), pure=False)

    def shutdown(self, *, cancel_futures: bool) -> None:
        self._client.close()
