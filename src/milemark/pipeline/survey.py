"""Survey: list the source files, by content and not by where they live."""

import os
import shutil
import stat
from collections import Counter
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from milemark.base.errors import MilemarkError
from milemark.base.hashing import file_hash
from milemark.base.progress import Progress, say
from milemark.execution.executor import worker_count
from milemark.ledger.accounting import LEDGER_FILE, Contents, Row, read_rows
from milemark.ledger.reasons import Reason, Unit
from milemark.pipeline.output import Output, batched
from milemark.pipeline.surveyed import (
    FILES_FILE,
    Location,
    SurveyedFile,
    read_files,
    read_locations,
    write_files,
    write_locations,
)
from milemark.readers.sources import SourceFile, source_files

Found = tuple[SourceFile, bool]  # and whether it is in a validation source


def _find(
    sources: Sequence[Path], validation: Sequence[Path], skip: Collection[Path]
) -> list[Found]:
    """A file within two sources counts once, and as validation if either is."""
    found: dict[tuple[str, str], Found] = {}
    for is_validation, group in ((True, validation), (False, sources)):
        for source in group:
            files = source_files(source, skip)
            if not files:
                raise MilemarkError(f"The source {source} holds no files.")
            real = {folder: os.path.realpath(folder) for folder in {f.path.parent for f in files}}
            for file in files:
                found.setdefault((real[file.path.parent], file.path.name), (file, is_validation))
    return list(found.values())


def _locate(path: Path, known: dict[str, Location]) -> Location | tuple[Reason, str]:
    """Hash a file, unless its size and times are those of the last survey."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            return Reason.NOT_A_LOG, "not a regular file"
        before = known.get(str(path))
        if before and before.matches(status):
            return before
        return Location.of(path, status, file_hash(path))
    except OSError as error:
        return Reason.UNREADABLE, str(error.strerror)


def survey(
    sources: Sequence[Path],
    validation: Sequence[Path],
    locations_file: Path,
    out: Output,
    skip: Collection[Path] = (),
) -> None:
    """Paths stay out of the output: they go to `locations_file`, for the cache to look up."""
    found = _find(sources, validation, skip)
    out.ledger.expect(Unit.FILE, len(found))
    known = {location.path: location for location in read_locations(locations_file)}
    progress = Progress("survey", len(found), "files")
    located: list[Location | tuple[Reason, str]] = []
    with ThreadPoolExecutor(worker_count()) as pool:
        for batch in batched(found, 64):
            located += pool.map(lambda item: _locate(item[0].path, known), batch)
            progress.advance(len(batch))

    def order(pair: tuple[Found, object]) -> tuple[str, bool, str]:
        (file, is_validation), result = pair
        return file.name, is_validation, result.hash if isinstance(result, Location) else ""

    files, uses = [], Counter[str]()
    for (file, is_validation), result in sorted(zip(found, located, strict=True), key=order):
        uses[file.name] += 1
        name = file.name if uses[file.name] == 1 else f"{file.name}~{uses[file.name]}"
        if isinstance(result, Location):
            files.append(SurveyedFile(name, result.hash, result.size, is_validation, result.name))
            out.ledger.add(Row(Unit.FILE, name, detail=f"{result.size:,} bytes"))
        else:
            out.ledger.add(Row(Unit.FILE, name, "", *result))
    if not files:
        raise out.nothing_left(Unit.FILE, "Check the sources.")
    write_files(out.folder / FILES_FILE, files)
    write_locations(locations_file, [result for result in located if isinstance(result, Location)])


def repeat_survey(earlier: Path, out: Output) -> None:
    """The same output again, without looking at any source. The cache's fingerprint stays too."""
    say("survey: the logs are not here, so this run goes on from the cache that was made of them")
    rows = read_rows(earlier / LEDGER_FILE, [("unit", "=", Unit.FILE.value)])
    out.ledger.expect(Unit.FILE, len(rows))
    out.ledger.extend(rows)
    for name in (FILES_FILE, "cache.code"):
        shutil.copyfile(earlier / name, out.folder / name)


def reopen(folder: Path) -> Contents:
    return Contents({Unit.FILE: [file.id for file in read_files(folder / FILES_FILE)]})
