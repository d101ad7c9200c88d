"""Where compiled kernels are kept, and how processes share the work of compiling them."""

import fcntl
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba

from milemark.base.hashing import file_hash, value_hash

# Where compiled kernels are kept. Numba notices edits to a kernel's own file, but not to the
# functions and constants that it takes from others. So each kernel is cached in a folder named for
# all the source that it can reach.

KEPT_VERSIONS = 4  # of one module's kernels, so that several checkouts can share the cache
KEPT_SECONDS = 30 * 24 * 3600  # since a folder was last used
_HOME = Path(__file__).parents[2]
_IMPORT = re.compile(r"^from (milemark[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


@cache
def _imported_files(source: Path) -> set[Path]:
    """Return the files of Milemark that a module imports at its top level."""
    found = set()
    for module, names in _IMPORT.findall(source.read_text(encoding="utf-8")):
        base = _HOME.joinpath(*module.split("."))
        for stem in (base, *(base / name for name in re.findall(r"\w+", names))):
            found |= {stem.with_suffix(".py"), stem / "__init__.py"}
    return {path for path in found if path.is_file()}


def _reachable_files(source: Path) -> list[Path]:
    reached: set[Path] = set()
    waiting = {source}
    while waiting:
        path = waiting.pop()
        reached.add(path)
        waiting |= _imported_files(path) - reached
    return sorted(reached)


def _prune(root: Path, prefix: str) -> None:
    """Remove folders that have long been unused, and all but the latest of one module's."""
    used = {folder: folder.stat().st_mtime for folder in root.iterdir()}
    versions = sorted((f for f in used if f.name.startswith(prefix)), key=used.__getitem__)
    unused = [folder for folder in used if used[folder] < time.time() - KEPT_SECONDS]
    for folder in {*versions[:-KEPT_VERSIONS], *unused}:
        shutil.rmtree(folder, ignore_errors=True)


@cache
def cache_folder(module: str, source: Path) -> Path | None:
    """Return the folder for a module's compiled kernels, or None if it cannot be written."""
    key = value_hash([file_hash(path) for path in _reachable_files(source)])[:16]
    try:
        root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "milemark/kernels"
        folder = root / f"{module}-{key}"
        is_new = not folder.exists()
        folder.mkdir(parents=True, exist_ok=True)
        folder.touch()
        if is_new:
            _prune(root, f"{module}-")
    except (OSError, RuntimeError):  # a read-only home, or none
        return None
    return folder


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
