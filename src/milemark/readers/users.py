"""The user's own readers, behind the built-in readers' protocol.

A plug-in is a `Reader`, or a module or object with `count(path)`, the number of scenes in a file
(0 if the file is not its own), `read(path, index)`, and perhaps `companions(path)`.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from milemark.base.errors import SettingError
from milemark.base.hashing import file_hash, value_hash
from milemark.base.plugins import describe, load_plugin
from milemark.readers.listing import Listing, LogFile, ReadSpan, Span
from milemark.readers.problems import MAX_LOG_ROWS, BadInput, check_limit, malformed
from milemark.readers.protocol import FileIndex, Reader
from milemark.scene import Scene

HASHED_BYTES = 2**20  # of a file outside the sources; a larger one goes by its size and time
_WORKSPACE_FILES = ("dvc.lock", "dvc.yaml", "params.yaml")


class _CountAndRead(Reader):
    def __init__(self, plugin: Any) -> None:
        self._plugin = plugin
        self._count = lru_cache(maxsize=1)(lambda path: int(plugin.count(path) or 0))

    def companions(self, path: Path, files: FileIndex) -> Iterable[Path]:
        declare = getattr(self._plugin, "companions", None)
        return declare(path) or () if declare else ()

    def recognises(self, log: LogFile) -> bool:
        return self._count(log.path) > 0

    def list_scenes(self, log: LogFile) -> Listing:
        count = self._count(log.path)
        check_limit(count, MAX_LOG_ROWS, "scenes")
        return Listing("", [Span(index, 1) for index in range(count)], companions=log.companions)

    @contextmanager
    def open(self, log: LogFile, listing: Listing) -> Iterator[ReadSpan]:
        yield lambda span: self._plugin.read(log.path, span.offset)


class UsersReader(Reader):
    """A plug-in, by its import path. What it raises is counted against the file that it read."""

    def __init__(self, name: str) -> None:
        self.name = name
        plugin = load_plugin(name, "cache.readers")
        plugin = plugin() if isinstance(plugin, type) else plugin
        if isinstance(plugin, Reader):
            self._reader = plugin
            self.names_companions = type(plugin).companions is not Reader.companions
        elif all(callable(getattr(plugin, function, None)) for function in ("count", "read")):
            self._reader = _CountAndRead(plugin)
            self.names_companions = hasattr(plugin, "companions")
        else:
            raise SettingError(
                f"cache.readers names {name}, which needs count(path) and read(path, index), "
                "or to be a milemark.readers.protocol.Reader."
            )

    @contextmanager
    def _their_errors(self) -> Iterator[None]:
        try:
            yield
        except BadInput:
            raise
        except Exception as error:  # the file's faults cannot be told from the reader's
            raise malformed(f"{self.name} raised {describe(error)}") from error

    def promises(self, file_name: str) -> bool:
        return self._reader.promises(file_name)

    def companions(self, path: Path, files: FileIndex) -> list[Path]:
        try:
            named = [path.parent / other for other in self._reader.companions(path, files)]
        except Exception as error:
            raise SettingError(
                f"The reader {self.name} cannot name the companions of {path}: {describe(error)}"
            ) from error
        found = []
        for other in named:
            if other.is_file():
                found.append(other)
            elif (stored := Path(os.path.normpath(other))) in files and not path.exists():
                found.append(stored)  # both are in object storage
        return found

    def recognises(self, log: LogFile) -> bool:
        with self._their_errors():
            return self._reader.recognises(log)

    def list_scenes(self, log: LogFile) -> Listing:
        with self._their_errors():
            return replace(self._reader.list_scenes(log), format=self.name)

    @contextmanager
    def open(self, log: LogFile, listing: Listing) -> Iterator[ReadSpan]:
        def read(span: Span) -> Scene:
            with self._their_errors():
                scene = their_read(span)
            if not isinstance(scene, Scene):
                raise SettingError(
                    f"The reader {self.name} must return what milemark.build_scene does."
                )
            return replace(scene, format=self.name)

        with ExitStack() as stack:
            with self._their_errors():
                their_read = stack.enter_context(self._reader.open(log, listing))
            yield read


def outside_state(paths: Iterable[Path]) -> list[object]:
    """Return what tells whether some files, which no survey has hashed, have changed."""
    state: list[object] = []
    for path in sorted(paths):
        status = path.stat()
        is_small = status.st_size <= HASHED_BYTES
        mark = file_hash(path) if is_small else [status.st_size, status.st_mtime_ns]
        state.append([str(path), mark])
    return state


def unsurveyed_neighbours(paths: Sequence[Path]) -> set[Path]:
    """Return the files that lie beside some files and are not among them, as beside a lone log."""
    folders = {path.parent for path in paths}
    beside = {other for folder in folders for other in folder.glob("*")} - set(paths)
    return {
        path
        for path in beside
        if path.is_file() and not path.name.startswith(".") and path.name not in _WORKSPACE_FILES
    }


def surroundings(paths: Sequence[Path], readers: Sequence[str]) -> str:
    """Hash what the user's readers may go by besides the sources' contents; empty without any.

    That is where the files lie, and the side files that are outside the sources.
    """
    if not readers:
        return ""
    files = FileIndex(paths)
    outside: set[Path] = set()
    for reader in map(UsersReader, readers):
        if reader.names_companions:
            outside |= {other for path in paths for other in reader.companions(path, files)}
        else:
            outside |= unsurveyed_neighbours(paths)
    return value_hash([sorted(map(str, paths)), outside_state(outside - set(paths))])
