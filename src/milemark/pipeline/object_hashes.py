"""Hashing the objects of a survey, each version once, on Dask's workers if there are any."""

import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import accumulate
from pathlib import Path

from milemark.base.errors import MilemarkError
from milemark.base.progress import Progress, say
from milemark.execution.executor import Executor
from milemark.pipeline.output import batched
from milemark.readers.storage.client import Content, Refused, StoredObject, stream
from milemark.readers.storage.copies import Copies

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
