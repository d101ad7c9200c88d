"""Reading logs directly, without a workspace."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from milemark.base.errors import MilemarkError
from milemark.ledger.reasons import Outcome, Reason
from milemark.readers.config import ReadConfig
from milemark.readers.formats import Formats
from milemark.readers.listing import LogFile
from milemark.readers.maps import map_name
from milemark.readers.problems import BadInput
from milemark.readers.protocol import FileIndex
from milemark.readers.sources import printable, source_files
from milemark.scene import Scene


@dataclass(frozen=True)
class Problem:
    """A file, or a record of one, that gave no scene."""

    path: Path
    record: int | None  # from 0; None if the whole file is meant
    reason: Reason
    detail: str

    def __str__(self) -> str:
        place = "" if self.record is None else f", record {self.record}"
        return f"{printable(str(self.path))}{place}: {self.detail} ({self.reason})"


def _scan_file(log: LogFile, formats: Formats) -> Iterator[Scene | Problem]:
    path = log.path
    try:
        if path.exists() and not path.is_file():
            raise BadInput(Reason.NOT_A_LOG, "not a regular file")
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
    except OSError as error:
        yield Problem(path, None, Reason.UNREADABLE, str(error.strerror))


def scan(paths: Sequence[Path], config: ReadConfig) -> Iterator[tuple[Path, Scene | Problem]]:
    """Each scene of these files in turn, or what is wrong with it. Maps go with their scenes."""
    formats = Formats(config)
    files = FileIndex(paths)
    for path in paths:
        if not map_name(path):
            log = LogFile(path, formats.companions(path, files))
            yield from ((path, item) for item in _scan_file(log, formats))


def read(
    path: str | os.PathLike[str],
    config: ReadConfig | None = None,
    on_problem: Callable[[Problem], object] | None = None,
) -> Iterator[Scene]:
    """The scenes of a file or folder, one at a time, at their own step and duplicates included.

    Files that are no logs are passed over. Damaged files and records raise a `MilemarkError` once
    all good scenes have been yielded, unless `on_problem` is given: it is then called with each of
    either kind. A source without any scene always raises.
    """
    source = Path(path).expanduser()
    scenes = 0
    faults = 0
    first: Problem | None = None
    for _, item in scan([file.path for file in source_files(source)], config or ReadConfig()):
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
