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

STOP_SECONDS = 5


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


def _stop(service: psutil.Process) -> None:
    """Ask a process and all that it started to end, and kill those that do not."""
    family = [service]
    with suppress(psutil.Error):
        family += service.children(recursive=True)
    for member in family:
        with suppress(psutil.Error):
            member.terminate()
    deadline = time.monotonic() + STOP_SECONDS
    while any(is_running(member.pid) for member in family) and time.monotonic() < deadline:
        time.sleep(0.05)
    for member in family:
        with suppress(psutil.Error):
            member.kill()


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
