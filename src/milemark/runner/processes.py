"""Who drives a run, whether that process still lives, and ending what it started."""

import os
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

from milemark.tracking.records import Owner

RUN_VARIABLE = "MILEMARK_RUN"  # a launcher's journal, for the stages that it starts
REUSE_VARIABLE = "MILEMARK_REUSE_SURVEY"  # from a launcher to the survey: the folder to repeat
DVC_SPEAKS = "\0dvc\n"  # the line of standard error that ends the stages' text and starts DVC's
_DVC = ("dvc", "milemark.runner.dvc_main")


def path_with_our_python() -> str:
    """Return a PATH on which `python` is the one that runs Milemark."""
    return os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])


def _owner(process: psutil.Process) -> Owner:
    return Owner(process.pid, process.create_time())


def this_process() -> Owner:
    return _owner(psutil.Process())


def calling_dvc() -> Owner:
    """Return the DVC process that started this stage, or the stage itself if it was run by hand."""
    for parent in psutil.Process().parents()[:3]:
        with suppress(psutil.Error):
            if any(Path(word).name in _DVC for word in parent.cmdline()[:4]):
                return _owner(parent)
    return this_process()


def is_running(pid: int, started: float | None = None) -> bool:
    try:
        process = psutil.Process(pid)
        same = started is None or abs(process.create_time() - started) < 5
        return same and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def is_alive(owner: Owner) -> bool:
    return is_running(owner.pid, owner.started)


def exit_with(*owners: Owner) -> None:
    """End this process when any of these ends, so that no orphan writes beside a later run."""

    def watch() -> None:
        while all(map(is_alive, owners)):
            time.sleep(0.25)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
