"""What a long stage tells its user: how far it is, how fast it goes, and whether it will fit."""

import os
import shutil
import sys
import time
from datetime import timedelta
from pathlib import Path

from milemark.base.errors import MilemarkError

# Set by a launcher that forwards a stage's standard error to a terminal.
TERMINAL_VARIABLE = "MILEMARK_TERMINAL"


def _on_terminal() -> bool:
    return sys.stderr.isatty() or TERMINAL_VARIABLE in os.environ


def say(text: str, *, transient: bool = False) -> None:
    """Write a line to standard error. On a terminal the next line replaces a transient one."""
    if _on_terminal():
        text += "\x1b[K\r" if transient else "\x1b[K\n"
    else:
        text += "\n"
    sys.stderr.write(text)
    sys.stderr.flush()


class Progress:
    """Reports the work done of a known total, with its rate and the time left."""

    def __init__(self, stage: str, total: float, unit: str) -> None:
        self._stage = stage
        self._total = total
        self._unit = unit
        self._done = 0.0
        self._started = time.monotonic()
        self._interval = 0.2 if _on_terminal() else 5.0
        self._first: tuple[float, float] | None = None  # when work was first done, and how much
        self._next_report = self._started

    def advance(self, amount: float) -> None:
        self._done += amount
        now = time.monotonic()
        finished = self._done >= self._total * (1 - 1e-9)
        if self._first is None:  # start-up and compilation say nothing about the rate
            self._first = (now, self._done)
            self._next_report = now + min(self._interval, 1.0)
        if not amount or (now < self._next_report and not finished):
            return
        self._next_report = now + self._interval
        since, before = (self._started, 0.0) if finished else self._first
        elapsed = max(now - since, 1e-6)
        rate = (self._done - before) / elapsed
        left = timedelta(seconds=round((self._total - self._done) / rate))
        ending = f"took {elapsed:.1f} s" if finished else f"{left} left"
        say(
            f"{self._stage}: {self._done:,.0f} of {self._total:,.0f} {self._unit}, "
            f"{rate:,.1f} {self._unit}/s, {ending}",
            transient=not finished,
        )


def require_space(
    stage: str, folder: Path, written: int, share_done: float, freed: int = 0
) -> None:
    """Project the output's size from its first shard, and stop if the rest will not fit.

    `freed` is how many bytes the stage will remove as it goes.
    """
    if not 0 < share_done < 1:
        return
    projected = written / share_done
    free = shutil.disk_usage(folder).free + freed
    if projected - written > free:
        raise MilemarkError(
            f"{stage} would write about {projected / 1e6:,.0f} MB to {folder}, where only "
            f"{free / 1e6:,.0f} MB are free. Free some space, or move the workspace."
        )
    say(f"{stage}: will write about {projected / 1e6:,.0f} MB")
