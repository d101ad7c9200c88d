"""Local copies of objects, for the readers, which seek and which open files by their paths."""

import shutil
import tempfile
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TypeVar

from milemark.base.files import move_into_place, remove_tree
from milemark.base.hashing import file_hash
from milemark.readers.listing import LogFile
from milemark.readers.storage.client import Content, StoredObject, stream

File = Path | StoredObject
Companion = TypeVar("Companion")


def path_of(file: File) -> Path:
    """Return the path by which readers know a file or an object."""
    return file if isinstance(file, Path) else file.path


def name_of(file: File) -> str:
    """Return a file's path or an object's address."""
    return str(file) if isinstance(file, Path) else file.url


def kept_if(file: File, is_kept: bool) -> File:
    return file if isinstance(file, Path) else file._replace(is_kept=is_kept)


def shared_companions(of_each_log: Iterable[Iterable[Companion]]) -> set[Companion]:
    """Return the companions that several logs need. A copy of these is worth keeping."""
    uses = Counter(companion for companions in of_each_log for companion in companions)
    return {companion for companion, count in uses.items() if count > 1}


def on_disk(file: File, companions: tuple[File, ...]) -> LogFile | None:
    """Return the log, unless it or a companion is in object storage."""
    paths = tuple(each for each in companions if isinstance(each, Path))
    return LogFile(file, paths) if isinstance(file, Path) and paths == companions else None


@cache
def _hash_once(path: Path, _modified: int) -> str:
    return file_hash(path)


def _download(stored: StoredObject, path: Path) -> Content:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        return stream(stored, file.write)


@dataclass(frozen=True)
class Copies:
    """A folder of copies, which any number of processes may share."""

    folder: Path

    def _held_path(self, stored: StoredObject) -> Path:
        return self.folder / "held" / stored.listing_hash[:32]

    def hold(self, stored: StoredObject) -> Content:
        """Download an object ahead of its first reader, which then takes this copy."""
        return _download(stored, self._held_path(stored))

    def held_bytes(self) -> int:
        """Return the size of the copies that wait for their readers."""
        total = 0
        for path in self.folder.glob("held/*"):
            with suppress(FileNotFoundError):  # a worker has just taken it
                total += path.stat().st_size
        return total

    def room_to_hold(self) -> int:
        """Return how many more bytes may be held: together, half of what would else be free."""
        return (shutil.disk_usage(self.folder).free - self.held_bytes()) // 2

    def release_held(self) -> None:
        remove_tree(self.folder / "held")

    def _fetch(self, stored: StoredObject, path: Path) -> str:
        """Put an object at `path`, from its held copy if that is sound. Return its SHA-256."""
        path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):
            if file_hash(self._held_path(stored).replace(path)) == stored.hash:
                return stored.hash
        return _download(stored, path).hash

    def kept(self, stored: StoredObject) -> tuple[Path, str]:
        """Return a lasting copy and its SHA-256. Only one that is absent or damaged is fetched."""
        from filelock import FileLock  # it imports asyncio, which other workers can do without

        home = self.folder / "kept" / stored.listing_hash[:32]
        path = home / stored.url
        hash_file = home / "sha256"
        home.mkdir(parents=True, exist_ok=True)
        with FileLock(home / "lock"):
            if path.exists() and hash_file.exists():
                digest = _hash_once(path, path.stat().st_mtime_ns)
                if digest.encode() == hash_file.read_bytes():
                    return path, digest
            digest = self._fetch(stored, home / "part")
            hash_file.write_text(digest)
            path.parent.mkdir(parents=True, exist_ok=True)
            return move_into_place(home / "part", path), digest

    @contextmanager
    def log(self, file: File, companions: tuple[File, ...] = ()) -> Iterator[LogFile]:
        """Yield a log whose files are all on disk, and lie beside each other as their keys do."""
        if log := on_disk(file, companions):
            yield log
            return
        (self.folder / "reading").mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.folder / "reading") as temporary:
            paths = {each: self._place(each, Path(temporary)) for each in {file, *companions}}
            # A reader may cache a shared map by its path, which must then be the lasting one.
            others = (c if isinstance(c, Path) else paths[c].resolve() for c in companions)
            yield LogFile(paths[file], tuple(others))

    def _place(self, file: File, root: Path) -> Path:
        if isinstance(file, Path):
            return file
        path = root / file.url
        if file.is_kept:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.symlink_to(self.kept(file)[0].absolute())
        else:
            self._fetch(file, path)
        return path

    def tidy(self, wanted: Collection[StoredObject]) -> None:
        """Remove what killed readers have left, and the copies of all but `wanted`."""
        remove_tree(self.folder / "reading")
        names = {stored.listing_hash[:32] for stored in wanted}
        for home in self.folder.glob("kept/*"):
            if home.name not in names:
                remove_tree(home)
        for held in self.folder.glob("held/*"):
            if held.name not in names:
                held.unlink()


@contextmanager
def temporary_copies() -> Iterator[Copies]:
    with tempfile.TemporaryDirectory(prefix="milemark-") as folder:
        yield Copies(Path(folder))
