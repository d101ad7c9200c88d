"""Finding the files of a source: a file, or a folder of any depth."""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from milemark.base.errors import MilemarkError
from milemark.readers import maps

_TFRECORD_NAME = re.compile(r"\.tfrecords?(-\d+-of-\d+)?(\.gz)?$")


class SourceFile(NamedTuple):
    name: str  # its path within the source, or its own name if it is the source
    path: Path


def name_hint(name: str) -> Literal["tfrecord", "json", "argoverse2", ""]:
    """The format that a file's name promises. It tells a damaged log from an unrelated file."""
    if maps.argoverse2_map(name):
        return "argoverse2"
    name = name.lower()
    if name.startswith("._"):  # the attributes that macOS stores beside a copied file
        return ""
    if name.endswith(".json"):
        return "json"
    return "tfrecord" if _TFRECORD_NAME.search(name) else ""


def printable(name: str) -> str:
    """A file name as text, with any bytes that are not UTF-8 spelled out."""
    return os.fsencode(name).decode(errors="backslashreplace")


def check_exists(source: Path) -> None:
    if not source.exists():
        raise MilemarkError(f"The source {source} does not exist.")


def source_files(source: Path, skip: Collection[Path] = ()) -> list[SourceFile]:
    """A source's files, and the maps that its logs keep outside it."""
    files = list(_walk(source, skip))
    outside = maps.outside_maps(source, [file.path for file in files])
    return files + [SourceFile(printable(name), path) for name, path in outside.items()]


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
            if not name.startswith(".") and target not in visited and target not in skip:
                visited.add(target)
                entered.append(name)
        subfolders[:] = entered
        for name in sorted(names):
            if real / name not in skip:
                path = Path(folder, name)
                yield SourceFile(printable(path.relative_to(source).as_posix()), path)
