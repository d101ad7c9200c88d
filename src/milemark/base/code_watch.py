"""Noticing that a stage's code changes while it runs, before its results are kept.

A process runs one stage, so the watch is the module's own state. Outside a stage it is empty.
"""

import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from milemark.base.errors import MilemarkError

_modules: dict[str, Path] = {}
_stamps: dict[Path, tuple[int, int] | None] = {}
_loaded: set[Path] = set()  # imported while still unchanged, so that an edit cannot reach us


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


@contextmanager
def watching(modules: Mapping[str, Path], data: Iterable[Path]) -> Iterator[None]:
    _modules.update(modules)
    _stamps.update({path: _stamp(path) for path in [*modules.values(), *data]})
    try:
        check_code()
        yield
    finally:
        for state in (_modules, _stamps, _loaded):
            state.clear()


def watched_modules() -> dict[str, Path]:
    return dict(_modules)


def check_code(*, loaded_too: bool = False) -> None:
    """Fail if an edit may have reached the results so far.

    An edit to a module that this process had already imported cannot have. It can reach a worker
    process, though, so their results are checked with `loaded_too`.
    """
    imported = {path for name, path in _modules.items() if name in sys.modules}
    in_use = _stamps.keys() - (set(_modules.values()) - imported) - _loaded
    for path in _stamps if loaded_too else in_use:
        if _stamp(path) != _stamps[path]:
            raise MilemarkError(f"{path} changed while a stage was using it. Run again.")
    _loaded.update(imported)
