"""A process that stops the services of `milemark up` when that ends, even by `kill -9`.

It reads their names and ids from a pipe, which the system closes when the writer is gone.
"""

import subprocess
import sys
import time
from collections.abc import Iterable
from contextlib import suppress

import psutil

from milemark.runner.processes import is_running

STOP_SECONDS = 20  # a flow needs some of them to put its workspace in order and tell the server


class Reaper:
    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "milemark.runner.reaper"],
            stdin=subprocess.PIPE,
            text=True,
            start_new_session=True,  # out of the reach of a signal to our process group
        )

    def add(self, name: str, pid: int) -> None:
        """Have a service stopped at the end. One that was started again keeps its place."""
        print(name, pid, file=self._process.stdin, flush=True)

    def close(self) -> None:
        """Stop the services, and wait until they have ended."""
        self._process.communicate()


def _end(processes: list[psutil.Process]) -> None:
    """Ask processes to end, and kill those that do not."""
    for process in processes:
        with suppress(psutil.Error):
            process.terminate()
    deadline = time.monotonic() + STOP_SECONDS
    while any(is_running(process.pid) for process in processes) and time.monotonic() < deadline:
        time.sleep(0.05)
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


def _descendants(process: psutil.Process) -> list[psutil.Process]:
    with suppress(psutil.Error):
        return process.children(recursive=True)
    return []


def _stop(service: psutil.Process) -> None:
    """End what a service started before the service itself, for a worker would kill its flows."""
    _end(_descendants(service))
    _end([service, *_descendants(service)])


def _reap(lines: Iterable[str]) -> None:
    services = {}
    for line in lines:
        name, pid = line.split()
        with suppress(psutil.NoSuchProcess):
            services[name] = psutil.Process(int(pid))
    for service in reversed(services.values()):  # so that the worker can still tell the server
        _stop(service)


if __name__ == "__main__":
    _reap(sys.stdin)
