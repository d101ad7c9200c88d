"""Timing commands as a user would see them."""

import os
import resource
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil


class Cost(NamedTuple):
    seconds: float
    peak_megabytes: float  # resident, summed over the command and all that it started
    stage_megabytes: dict[str, float]  # the same for each stage and its workers
    processor_seconds: float


def children_seconds() -> float:
    """Return the processor time of all descendants that have ended."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _family_bytes(process: psutil.Process) -> int:
    total = 0
    for member in [process, *process.children(recursive=True)]:
        with suppress(psutil.Error):
            total += member.memory_info().rss
    return total


def milemark(*arguments: object, cwd: Path, workers: int | None = None) -> Cost:
    """With `workers`, the command is also confined to that many cores."""
    words = [sys.executable, "-m", "milemark", *map(str, arguments)]
    environment = os.environ | ({"MILEMARK_WORKERS": str(workers)} if workers else {})
    cores = sorted(os.sched_getaffinity(0))[:workers]
    before = children_seconds()
    started, peak, stages = time.perf_counter(), 0, {}
    child = psutil.Popen(
        words, cwd=cwd, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    child.cpu_affinity(cores)
    while True:
        with suppress(psutil.TimeoutExpired):
            if child.wait(0.2):
                sys.exit(f"{words} failed in {cwd}")
            break
        with suppress(psutil.Error):
            peak = max(peak, _family_bytes(child))
            for member in child.children(recursive=True):
                script = Path(["", *member.cmdline()][-1])
                if script.parent.name == "stages":
                    stages[script.stem] = max(
                        stages.get(script.stem, 0), _family_bytes(member) / 1e6
                    )
    return Cost(time.perf_counter() - started, peak / 1e6, stages, children_seconds() - before)
