"""Survey: list the source files, by content and not by where they live."""

import json
import os
import re
import shutil
import stat
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import accumulate
from pathlib import Path

from milemark.base.errors import MilemarkError
from milemark.base.files import write_json
from milemark.base.hashing import file_hash, value_hash
from milemark.base.progress import Progress, say
from milemark.execution.executor import Executor, worker_count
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
from milemark.readers.storage.client import Content, Refused, StoredObject, stream
from milemark.readers.storage.copies import Copies, File
from milemark.readers.storage.urls import Source
from milemark.store.outputs import read_lineage
from milemark.store.workspace import Workspace, objects_folder

# A line for each object: the hash of its listing, that of its content and, if the object is
# encoded, the content's size.
HASHES_FILE = "hashes.txt"
STREAMS = 8  # objects in one task, which are read at the same time
OBJECTS_PER_WORKER = 256
BYTES_PER_WORKER = 2**30
_LINE = re.compile(rb"([0-9a-f]{64}) ([0-9a-f]{64})(?: (\d+))?\n")

_Job = tuple[StoredObject, bool]  # and whether a copy is held for the cache


def _hash_or_error(job: _Job, copies: Copies) -> Content | MilemarkError:
    stored, is_held = job
    try:
        return copies.hold(stored) if is_held else stream(stored)
    except MilemarkError as error:  # the task's other objects still count
        return error


def _hash_batch(jobs: list[_Job], copies: Copies) -> list[Content | MilemarkError]:
    with ThreadPoolExecutor(STREAMS) as pool:
        return list(pool.map(partial(_hash_or_error, copies=copies), jobs))


def _known_contents(objects: Sequence[StoredObject], path: Path) -> dict[str, Content]:
    """Read what earlier surveys have hashed. A line that a kill has cut off is passed over."""
    lines = _LINE.findall(path.read_bytes()) if path.exists() else []
    sizes = {stored.listing_hash.encode(): stored.size for stored in objects}
    return {
        listed.decode(): Content(content.decode(), int(size or sizes[listed]))
        for listed, content, size in lines
        if listed in sizes
    }


def _jobs(objects: list[StoredObject], copies: Copies) -> list[_Job]:
    """Hold as many objects as there is room for, so that the cache need not download them."""
    room = copies.room_to_hold()
    totals = list(accumulate(stored.size for stored in objects))
    if totals[-1] > room:
        say(
            f"survey: {copies.folder} has room to hold {max(room, 0) / 1e6:,.0f} of "
            f"{totals[-1] / 1e6:,.0f} MB, so the cache will download the rest again"
        )
    return [(stored, total <= room) for stored, total in zip(objects, totals, strict=True)]


def _hash_all(
    objects: list[StoredObject], copies: Copies
) -> Iterator[tuple[StoredObject, Content | Refused]]:
    """Yield each object's hash. An error is raised after the rest of its batch has been yielded."""
    total_bytes = sum(stored.size for stored in objects)
    progress = Progress("survey", total_bytes / 1e6, "MB")
    batches = list(batched(_jobs(objects, copies), STREAMS))
    useful = max(len(objects) // OBJECTS_PER_WORKER, total_bytes // BYTES_PER_WORKER)
    with Executor(useful) as executor:
        done = executor.map(partial(_hash_batch, copies=copies), batches)
        for batch, results in zip(batches, done, strict=True):
            errors = []
            for (stored, _), result in zip(batch, results, strict=True):
                if isinstance(result, Content | Refused):
                    yield stored, result
                else:
                    errors.append(result)
            if errors:
                raise errors[0]
            progress.advance(sum(stored.size for stored, _ in batch) / 1e6)


def content_hashes(objects: Sequence[StoredObject], folder: Path) -> list[Content | Refused]:
    """Return each object's SHA-256 and size. Each is noted in `folder`, so no run repeats it."""
    known: dict[str, Content | Refused] = {**_known_contents(objects, folder / HASHES_FILE)}
    if new := [stored for stored in objects if stored.listing_hash not in known]:
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / HASHES_FILE).open("a", buffering=1) as notes:
            for stored, result in _hash_all(new, Copies(folder)):
                known[stored.listing_hash] = result
                if isinstance(result, Content):
                    size = f" {result.size}" if stored.is_encoded else ""
                    notes.write(f"{stored.listing_hash} {result.hash}{size}\n")
    return [known[stored.listing_hash] for stored in objects]


SOURCES_FILE = "sources.json"  # a hash of each source's names and contents

Found = tuple[SourceFile, bool]  # and whether it is in a validation source
Located = Location | tuple[Reason, str]
RealPath = tuple[str, str]  # a file's folder with links resolved and its name, or "" and an address
_NOT_A_FILE = Reason.NOT_A_LOG, "not a regular file"


def _files_of(source: Source, skip: Collection[Path]) -> dict[RealPath, SourceFile]:
    files = source_files(source, skip)
    if not files:
        raise MilemarkError(f"The source {source} holds no files.")
    folders = {found.file.parent for found in files if isinstance(found.file, Path)}
    real = {folder: os.path.realpath(folder) for folder in folders}
    by_path: dict[RealPath, SourceFile] = {}
    for found in files:
        file = found.file
        key = (real[file.parent], file.name) if isinstance(file, Path) else ("", file.url)
        by_path.setdefault(key, found)
    return by_path


def _locate(path: Path, known: dict[str, Location]) -> Located:
    """Hash a file, unless its size and times are those of the last survey."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            return _NOT_A_FILE
        before = known.get(str(path))
        if before and before.matches(status):
            return before
        return Location.of(path, status, file_hash(path))
    except OSError as error:
        return Reason.UNREADABLE, str(error.strerror)


def _locate_paths(paths: Mapping[RealPath, Path], locations_file: Path) -> dict[RealPath, Located]:
    known = {location.path: location for location in read_locations(locations_file)}
    progress = Progress("survey", len(paths), "files")
    located: list[Located] = []
    with ThreadPoolExecutor(worker_count()) as pool:
        for batch in batched(paths.values(), 64):
            located += pool.map(lambda path: _locate(path, known), batch)
            progress.advance(len(batch))
    return dict(zip(paths, located, strict=True))


def _locate_objects(
    objects: Mapping[RealPath, StoredObject], locations_file: Path, is_sampled: bool
) -> dict[RealPath, Located]:
    located: dict[RealPath, Located] = {
        key: _NOT_A_FILE if stored.is_folder else Location.of_object(stored)
        for key, stored in objects.items()
    }
    if is_sampled:  # the cache hashes the few that it takes
        return located
    files = {key: stored for key, stored in objects.items() if not stored.is_folder}
    hashes = content_hashes(list(files.values()), objects_folder(locations_file))
    for (key, stored), result in zip(files.items(), hashes, strict=True):
        if isinstance(result, Content):
            located[key] = Location.of_object(stored, result)
        else:
            located[key] = Reason.UNREADABLE, result.cause
    return located


def _locate_all(
    files: Mapping[RealPath, File], locations_file: Path, is_sampled: bool
) -> dict[RealPath, Located]:
    """Return the files' locations, in their order."""
    paths = {key: file for key, file in files.items() if isinstance(file, Path)}
    objects = {key: file for key, file in files.items() if isinstance(file, StoredObject)}
    located = _locate_paths(paths, locations_file)
    if objects:
        located |= _locate_objects(objects, locations_file, is_sampled)
    return {key: located[key] for key in files}


def _content_hash(located: Located) -> str:
    return located.hash if isinstance(located, Location) else ""


def _source_hash(
    files: Mapping[RealPath, SourceFile], is_validation: bool, located: Mapping[RealPath, Located]
) -> str:
    contents = sorted((file.name, _content_hash(located[key])) for key, file in files.items())
    return value_hash([is_validation, contents])


def is_as_surveyed(
    source: Source,
    is_validation: bool,
    earlier: Path,
    locations_file: Path,
    skip: Collection[Path],
    is_sampled: bool,
) -> bool:
    """Tell whether a source holds just what one of the survey's in the folder `earlier` did."""
    if not (earlier / SOURCES_FILE).exists():
        return False
    files = _files_of(source, skip)
    located = _locate_all({key: f.file for key, f in files.items()}, locations_file, is_sampled)
    surveyed = json.loads((earlier / SOURCES_FILE).read_bytes())
    return _source_hash(files, is_validation, located) in surveyed


def survey(
    sources: Sequence[Source],
    validation: Sequence[Source],
    locations_file: Path,
    out: Output,
    skip: Collection[Path] = (),
    is_sampled: bool = False,
) -> None:
    """List and hash the files. Their paths go to `locations_file`, and stay out of the output.

    If the cache will take only a sample, objects are not read: their listings are hashed instead.
    """
    listings = [(_files_of(source, skip), True) for source in validation]
    listings += [(_files_of(source, skip), False) for source in sources]
    found: dict[RealPath, Found] = {}
    for listing, is_validation in listings:
        for key, file in listing.items():  # one in two sources is validation if either is
            found.setdefault(key, (file, is_validation))
    out.ledger.expect(Unit.FILE, len(found))
    located = _locate_all(
        {key: f.file for key, (f, _) in found.items()}, locations_file, is_sampled
    )

    def order(key: RealPath) -> tuple[str, bool, str]:
        file, is_validation = found[key]
        return file.name, is_validation, _content_hash(located[key])

    files = []
    uses = Counter[str]()
    for key in sorted(found, key=order):
        file, is_validation = found[key]
        result = located[key]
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
    hashes = {_source_hash(listing, is_validation, located) for listing, is_validation in listings}
    write_json(out.folder / SOURCES_FILE, sorted(hashes))
    write_locations(locations_file, [r for r in located.values() if isinstance(r, Location)])


def release_if_cached(workspace: Workspace, surveyed: Path) -> None:
    """Remove the copies that are held for the cache if it has these files, as after `dvc pull`."""
    cached = read_lineage(workspace.outputs / "cache")
    if cached and file_hash(surveyed / FILES_FILE) in cached.inputs.values():
        Copies(workspace.objects).release_held()


def repeat_survey(earlier: Path, out: Output) -> None:
    """Write an earlier survey's output again, with its fingerprint of the cache."""
    say("survey: the logs are not here, so this run goes on from the cache that was made of them")
    rows = read_rows(earlier / LEDGER_FILE, [("unit", "=", Unit.FILE.value)])
    out.ledger.expect(Unit.FILE, len(rows))
    out.ledger.extend(rows)
    for name in (FILES_FILE, SOURCES_FILE, "cache.code", "cache.source"):
        if (earlier / name).exists():  # 0.1.0 did not write them all
            shutil.copyfile(earlier / name, out.folder / name)


def reopen(folder: Path) -> Contents:
    return Contents({Unit.FILE: [file.id for file in read_files(folder / FILES_FILE)]})
