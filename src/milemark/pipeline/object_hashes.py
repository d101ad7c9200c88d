"""Hashing the objects of a survey, each version once, on Dask's workers if there are any."""

import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from milemark.base.errors import MilemarkError
from milemark.base.progress import Progress
from milemark.execution.executor import Executor
from milemark.pipeline.output import batched
from milemark.readers.storage.client import Refused, StoredObject, stream

HASHES_FILE = "hashes.txt"  # a line for each object: the hash of its listing, and of its content
STREAMS = 8  # objects in one task, which are read at the same time
OBJECTS_PER_WORKER = 256
BYTES_PER_WORKER = 2**30
_LINE = re.compile(rb"([0-9a-f]{64}) ([0-9a-f]{64})\n")


def _hash_or_error(stored: StoredObject) -> str | MilemarkError:
    try:
        return stream(stored)
    except MilemarkError as error:  # the task's other objects still count
        return error


def _hash_batch(objects: list[StoredObject]) -> list[str | MilemarkError]:
    with ThreadPoolExecutor(STREAMS) as pool:
        return list(pool.map(_hash_or_error, objects))


def _known_hashes(path: Path) -> dict[str, str]:
    """Read what earlier surveys have hashed. A line that a kill has cut off is passed over."""
    lines = _LINE.findall(path.read_bytes()) if path.exists() else []
    return {listed.decode(): content.decode() for listed, content in lines}


def _hash_all(objects: list[StoredObject]) -> Iterator[tuple[StoredObject, str | Refused]]:
    """Yield each object's hash. An error is raised after the rest of its batch has been yielded."""
    total_bytes = sum(stored.size for stored in objects)
    progress = Progress("survey", total_bytes / 1e6, "MB")
    batches = list(batched(objects, STREAMS))
    useful = max(len(objects) // OBJECTS_PER_WORKER, total_bytes // BYTES_PER_WORKER)
    with Executor(useful) as executor:
        for batch, results in zip(batches, executor.map(_hash_batch, batches), strict=True):
            errors = []
            for stored, result in zip(batch, results, strict=True):
                if isinstance(result, str | Refused):
                    yield stored, result
                else:
                    errors.append(result)
            if errors:
                raise errors[0]
            progress.advance(sum(stored.size for stored in batch) / 1e6)


def content_hashes(objects: Sequence[StoredObject], folder: Path) -> list[str | Refused]:
    """Return each object's SHA-256. Each is noted in `folder` at once, so no run repeats it."""
    known: dict[str, str | Refused] = {**_known_hashes(folder / HASHES_FILE)}
    if new := [stored for stored in objects if stored.listing_hash not in known]:
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / HASHES_FILE).open("a", buffering=1) as notes:
            for stored, result in _hash_all(new):
                known[stored.listing_hash] = result
                if isinstance(result, str):
                    notes.write(f"{stored.listing_hash} {result}\n")
    return [known[stored.listing_hash] for stored in objects]
