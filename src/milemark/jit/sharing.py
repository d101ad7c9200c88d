"""Sharing the work of compiling among processes that have one kernel cache."""

import fcntl
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numba

PATIENCE = 120.0  # seconds; the process that holds a lock may have been suspended
POLL_SECONDS = 0.05


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Hold a lock for the block, unless it cannot be had: it only saves work."""
    deadline = time.monotonic() + PATIENCE
    with ExitStack() as stack:
        with suppress(OSError):  # some network file systems have no locks
            file = stack.enter_context(path.open("w"))
            while time.monotonic() < deadline:
                with suppress(BlockingIOError):
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                time.sleep(POLL_SECONDS)
        yield


def entry_point(kernel: Any, *example: object) -> Callable[..., None]:
    """Return a kernel's compiled code for arguments of these types.

    If another process is compiling it, this one waits and loads the result from the cache.
    """
    folder = kernel.stats.cache_path
    with _locked(Path(folder, f"{kernel.__name__}.lock")) if folder else ExitStack():
        compiled: Callable[..., None] = kernel.compile(tuple(map(numba.typeof, example)))
    return compiled
