"""Finding the files of a source: a file or a folder of any depth, on disk or in object storage."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from milemark.base.errors import MilemarkError
from milemark.readers import maps
from milemark.readers.nuplan.files import SENSOR_FOLDER
from milemark.readers.storage.client import NotFound, list_folder
from milemark.readers.storage.copies import File, path_of
from milemark.readers.storage.urls import Source, Url
from milemark.readers.storage.walking import objects_of
from milemark.readers.text import escaped

_TFRECORD_NAME = re.compile(r"\.tfrecords?(-\d+-of-\d+)?(\.gz)?$")
_SHARD_NAME = re.compile(r"([^/]+)-(\d+)-of-(\d+)(\.tfrecords?)?(\.gz)?(~\d+)?$")


class SourceFile(NamedTuple):
    name: str  # its path within the source, or its own name if it is the source
    file: File

    @property
    def path(self) -> Path:
        return path_of(self.file)


def name_hint(name: str) -> Literal["tfrecord", ""]:
    """Return "tfrecord" if a name promises records. It tells a damaged log from another file."""
    is_attributes = name.startswith("._")  # which macOS stores beside a copied file
    return "tfrecord" if _TFRECORD_NAME.search(name.lower()) and not is_attributes else ""


def printable(name: str) -> str:
    """Return a file name as text, with control characters and bytes not in UTF-8 spelled out."""
    return escaped(os.fsencode(name).decode(errors="backslashreplace"))


def _absent(source: Source) -> MilemarkError:
    hint = " Give a folder, not a pattern." if "*" in source.name else ""
    return MilemarkError(f"The source {source} does not exist.{hint}")


def is_absent(source: Source) -> bool:
    """Tell whether a source is a path that this machine lacks. No store is asked."""
    return isinstance(source, Path) and not source.exists()


def check_exists(source: Source) -> None:
    if isinstance(source, Url):
        try:
            list_folder(source)
        except NotFound:
            raise _absent(source) from None
    elif not source.exists():
        raise _absent(source)


def source_files(source: Source, skip: Collection[Path] = ()) -> list[SourceFile]:
    """A source's files, and the maps that its logs keep outside it."""
    files = _objects(source) if isinstance(source, Url) else list(_walk(source, skip))
    outside = maps.outside_maps(source, [file.path for file in files])
    return files + [SourceFile(printable(name), file) for name, file in outside.items()]


def _objects(source: Url) -> list[SourceFile]:
    try:
        return [SourceFile(printable(name), stored) for name, stored in objects_of(source).items()]
    except NotFound:
        raise _absent(source) from None


def _walk(source: Path, skip: Collection[Path]) -> Iterator[SourceFile]:
    """In order of name, through links, and past hidden folders and the resolved paths in `skip`."""

    def refuse(error: OSError) -> None:
        raise MilemarkError(f"The folder {error.filename} cannot be listed: {error.strerror}.")

    check_exists(source)
    if not source.is_dir():
        yield SourceFile(printable(source.name), source)
        return
    visited = {source.resolve()}
    for folder, subfolders, names in os.walk(source, onerror=refuse, followlinks=True):
        real = Path(folder).resolve()
        entered = []
        for name in sorted(subfolders):
            target = (real / name).resolve()
            if name == SENSOR_FOLDER:
                names.append(name)  # as one entry, which is no log
            elif not name.startswith(".") and target not in visited and target not in skip:
                visited.add(target)
                entered.append(name)
        subfolders[:] = entered
        for name in sorted(names):
            if real / name not in skip:
                path = Path(folder, name)
                yield SourceFile(printable(path.relative_to(source).as_posix()), path)


def absent_shards(names: Iterable[str]) -> list[str]:
    """Return a sentence for each set of shards, named `-00003-of-00150`, that is incomplete."""
    given = defaultdict(set)
    for name in names:
        if match := _SHARD_NAME.search(name):
            given[match[1], int(match[3])].add(int(match[2]))
    return [
        f"Only {len(shards):,} of {total:,} shards of {stem} were given."
        for (stem, total), shards in sorted(given.items())
        if len(shards) < total
    ]
