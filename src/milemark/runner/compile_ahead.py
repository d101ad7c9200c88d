"""Compiling the later stages' kernels on a spare core, while a first run is in its early stages."""

import importlib.util
import os
import pkgutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from milemark.base.garbage import collect_seldom
from milemark.base.plugins import module_of
from milemark.execution.executor import worker_count
from milemark.jit.cache import cache_folder
from milemark.runner.processes import RUN_VARIABLE, exit_with
from milemark.tracking.records import Journal


def _marker(rehearsal: str) -> Path | None:
    """Return the file that says that this version of a rehearsal is done. None without a cache."""
    spec = importlib.util.find_spec(module_of(rehearsal))
    assert spec and spec.origin
    folder = cache_folder(spec.name, Path(spec.origin))
    return folder and folder / "done"


@contextmanager
def compiling_ahead(rehearsal: str | None, journal: Journal) -> Iterator[None]:
    """Call `rehearsal`, a module:function, in another process for at most the block's length.

    Nothing depends on it: a stage compiles whatever it does not find in the kernel cache.
    """
    marker = _marker(rehearsal) if rehearsal and worker_count() > 1 else None
    if not (rehearsal and marker) or marker.exists():
        yield
        return
    with subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, rehearsal, str(marker)],
        env=os.environ | {RUN_VARIABLE: str(journal.folder), "MILEMARK_WORKERS": "1"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as process:
        try:
            yield
        finally:
            process.kill()


if __name__ == "__main__":
    exit_with(Journal(Path(os.environ[RUN_VARIABLE])).run().owner)
    collect_seldom()
    pkgutil.resolve_name(sys.argv[1])()
    Path(sys.argv[2]).touch()
