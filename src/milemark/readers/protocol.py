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
        """Return the files of this name, in any folder."""
        return self._by_name.get(name, [])


class Reader:
    """One log format. A format of one scene a file needs only `recognises` and `read`.

    A method says what is wrong with a file, or with one scene of it, by raising `BadInput`.
    """

    name: str = ""  # becomes `Scene.format`
    suffixes: tuple[str, ...] = ()  # in lower case: an empty file so named is a damaged log
    is_exact: bool = False  # its scenes are checked and complete, and so are not mended

    def promises(self, file_name: str) -> bool:
        """Tell whether a file's name says that it is of this format."""
        return file_name.lower().removesuffix(".gz").endswith(self.suffixes)

    def name_key(self, file_name: str) -> str:
        """Return as much of a file's name as its scenes depend on, for the cache key."""
        return self.name if self.promises(file_name) else ""

    def companions(self, path: Path, files: FileIndex) -> Iterable[Path]:
        """Return the other files that a log at this path would need, such as its map.

        This is asked of every file, and goes by names alone. The files are part of the cache key.
        """
        return ()

    def recognises(self, log: LogFile) -> bool:
        """Tell whether a file is of this format. The first reader that says so gets it."""
        return self.promises(log.path.name)

    def list_scenes(self, log: LogFile) -> Listing:
        """Return where the file's scenes lie, without decoding them."""
        return Listing(self.name, [Span(0, log.checked_size())], companions=log.companions)

    @contextmanager
    def open(self, log: LogFile, listing: Listing) -> Iterator[ReadSpan]:
        """Yield a function from a span of the listing to its scene."""
        yield lambda _: self.read(log)

    def read(self, log: LogFile) -> Scene:
        """Return the scene of a file that holds one."""
        raise NotImplementedError(f"{type(self).__name__} has neither read() nor open()")
