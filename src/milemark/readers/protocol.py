"""What a reader is: the one interface of built-in formats and of users' own."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from milemark.readers.listing import Listing, LogFile, ReadSpan, Span
from milemark.scene import Scene


class FileIndex:
    """The files of the sources, among which a reader finds a log's companions."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self.paths: Sequence[Path] = list(paths)

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        by_name: dict[str, list[Path]] = {}
        for path in self.paths:
            by_name.setdefault(path.name, []).append(path)
        return by_name

    @cached_property
    def _all(self) -> set[Path]:
        return set(self.paths)

    def __contains__(self, path: Path) -> bool:
        return path in self._all

    def named(self, name: str) -> list[Path]:
        """Return the files that have this `name`, in any folder of the sources."""
        return self._by_name.get(name, [])


class Reader:
    """The base class of a log format. For one scene a file, define `name`, `suffixes` and `read`.

    A method reports a fault in a file, or in one of its scenes, by raising `BadInput`.

    Example::

        class MyReader(Reader):
            name, suffixes = "mine", (".npz",)

            def read(self, log):
                return milemark.build_scene("", **np.load(log.path))
    """

    name: str = ""  #: The format's name, which becomes `Scene.format`.
    suffixes: tuple[str, ...] = ()  #: In lower case. An empty file so named counts as damaged.
    is_exact: bool = False  #: Whether its scenes are complete as they are, and need no repair.

    def promises(self, file_name: str) -> bool:
        """Return whether a `file_name` says that the file is of this format."""
        return file_name.lower().removesuffix(".gz").endswith(self.suffixes)

    def name_key(self, file_name: str) -> str:
        """Return as much of a `file_name` as its scenes depend on, for the cache key."""
        return self.name if self.promises(file_name) else ""

    def companions(self, path: Path, files: FileIndex) -> Iterable[Path]:
        """Return the other files that a log needs, such as its map. They join its cache key.

        It is called for every file, and must decide by names alone.

        Args:
            path: The log's path.
            files: All files of the sources.
        """
        return ()

    def recognises(self, log: LogFile) -> bool:
        """Return whether the file `log` is of this format. The first such reader gets it."""
        return self.promises(log.path.name)

    def list_scenes(self, log: LogFile) -> Listing:
        """Return where the scenes lie in the file `log`, without decoding them."""
        return Listing(self.name, [Span(0, log.checked_size())], companions=log.companions)

    @contextmanager
    def open(self, log: LogFile, listing: Listing) -> Iterator[ReadSpan]:
        """Open the file `log`, and yield a function from a span of its `listing` to that scene."""
        yield lambda _: self.read(log)

    def read(self, log: LogFile) -> Scene:
        """Return the scene of a file `log` that holds one."""
        raise NotImplementedError(f"{type(self).__name__} has neither read() nor open()")
