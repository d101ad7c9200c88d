"""Reading logs directly, without a workspace."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from milemark.base.errors import MilemarkError
from milemark.ledger.reasons import Outcome, Reason
from milemark.readers.config import ReadConfig
from milemark.readers.formats import Formats
from milemark.readers.maps import map_name
from milemark.readers.problems import BadInput
from milemark.readers.protocol import FileIndex
from milemark.readers.sources import printable, source_files
from milemark.readers.storage.client import Refused, StoredObject
from milemark.readers.storage.copies import (
    Copies,
    File,
    kept_if,
    name_of,
    path_of,
    shared_companions,
    temporary_copies,
)
from milemark.readers.storage.urls import parse_source
from milemark.scene import Scene


@dataclass(frozen=True)
class Problem:
    """A file, or a record of one, that gave no scene."""

    path: Path | str  # the latter is an address in object storage
    record: int | None  # from 0; None if the whole file is meant
    reason: Reason
    detail: str

    def __str__(self) -> str:
        place = "" if self.record is None else f", record {self.record}"
        return f"{printable(str(self.path))}{place}: {self.detail} ({self.reason})"


def _scan_file(
    file: File, companions: tuple[File, ...], formats: Formats, copies: Copies
) -> Iterator[Scene | Problem]:
    path = file if isinstance(file, Path) else name_of(file)
    try:
        if _is_special(file):
            raise BadInput(Reason.NOT_A_LOG, "not a regular file")
        with copies.log(file, companions) as log:
            listing = formats.list_scenes(log)
            with formats.open_scenes(log, listing) as attempt:
                for record, item in enumerate(map(attempt, listing.spans)):
                    yield (
                        item
                        if isinstance(item, Scene)
                        else Problem(path, record, item.reason, item.detail)
                    )
    except BadInput as bad:
        yield Problem(path, None, bad.reason, bad.detail)
    except Refused as error:
        yield Problem(path, None, Reason.UNREADABLE, error.cause)
    except OSError as error:
        yield Problem(path, None, Reason.UNREADABLE, str(error.strerror))


def _is_special(file: File) -> bool:
    if isinstance(file, StoredObject):
        return file.is_folder
    return file.exists() and not file.is_file()


def scan(files: Sequence[File], config: ReadConfig) -> Iterator[tuple[File, Scene | Problem]]:
    """Each scene of these files in turn, or what is wrong with it. Maps go with their scenes."""
    formats = Formats(config)
    by_path = {path_of(file): file for file in files}
    index = FileIndex(by_path)
    logs = [file for file in files if not map_name(path_of(file))]
    needed = [formats.companions(path_of(file), index) for file in logs]
    shared = shared_companions(needed)
    with temporary_copies() as copies:
        for file, paths in zip(logs, needed, strict=True):
            companions = tuple(kept_if(by_path.get(p, p), p in shared) for p in paths)
            yield from ((file, item) for item in _scan_file(file, companions, formats, copies))


def read(
    path: str | os.PathLike[str],
    config: ReadConfig | None = None,
    on_problem: Callable[[Problem], object] | None = None,
) -> Iterator[Scene]:
    """Yield the scenes of a file or a folder of logs, in any supported format.

    Scenes keep their logged time step, and duplicates are not removed. Files that are not logs are
    skipped.

    Args:
        path: A file, a folder, or an `s3://` or `gs://` address.
        config: The readers' settings, such as your own readers and how nuPlan logs are cut.
        on_problem: A function that is called for each skipped or damaged file or record. With it,
            damage raises no error.

    Raises:
        MilemarkError: If the source holds no scene. Without `on_problem`, also if anything was
            damaged, once all good scenes have been yielded.

    Example::

        scenes = list(milemark.read("logs", on_problem=print))
    """
    source = parse_source(path)
    scenes = 0
    faults = 0
    first: Problem | None = None
    for _, item in scan([found.file for found in source_files(source)], config or ReadConfig()):
        if isinstance(item, Scene):
            scenes += 1
            yield item
            continue
        if on_problem:
            on_problem(item)
        is_fault = item.reason.outcome is Outcome.FAILED
        first = item if first is None or (is_fault and not faults) else first
        faults += is_fault
    if faults and not on_problem:
        more = f", and {faults - 1:,} more could not be read" if faults > 1 else ""
        raise MilemarkError(f"{first}{more}.")
    if not scenes:
        raise MilemarkError(f"{source} holds no scene. {first or 'It has no log files'}.")
