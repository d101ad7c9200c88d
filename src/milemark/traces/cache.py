"""Cache: read every record once into episode shards."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from milemark.base.progress import Progress
from milemark.execution.executor import Executor
from milemark.ledger.accounting import Contents, Row, kept_rows
from milemark.ledger.reasons import Reason, Unit
from milemark.ledger.validity import merge
from milemark.pipeline.output import Output
from milemark.pipeline.read_checks import check_enough_read, check_validation_read
from milemark.pipeline.surveyed import (
    FILES_FILE,
    Finder,
    SurveyedFile,
    read_files,
    read_locations,
    tidied_copies,
    write_files,
)
from milemark.readers import tfrecord
from milemark.readers.listing import Span
from milemark.readers.problems import BadInput
from milemark.readers.sources import name_hint
from milemark.readers.storage.client import StoredObject
from milemark.store.episodes import EPISODES_FOLDER, EpisodeStore, EpisodeWriter
from milemark.store.traces import INDEX, INDEX_FILE, NOT_STORED, read_index
from milemark.traces.config import TraceCacheConfig
from milemark.traces.reading import Piece, read_pieces
from milemark.traces.schema import Shapes

TASK_BYTES = 8 * 2**20
RECORD_OVERHEAD = 64  # bytes that each record counts for besides its own, so tasks stay bounded
BYTES_PER_WORKER = 48 * 2**20
OBJECTS_PER_WORKER = 32
ADVICE = "Traces are tf.train.SequenceExample records in TFRecord files, plain or gzip."


def _list_records(file: SurveyedFile, path: Path) -> list[Span]:
    with path.open("rb") as source:
        head = source.read(64)
    is_tfrecord = name_hint(file.name) == "tfrecord" or tfrecord.starts_with_record(path, head)
    if not is_tfrecord or ".tfevents." in file.name:
        raise BadInput(Reason.NOT_A_LOG, "not a TFRecord file of traces")
    with tfrecord.open_records(path) as records:
        spans = list(tfrecord.spans(records))
    if not spans:
        raise BadInput(Reason.EMPTY_FILE, "the file is empty")
    return spans


def _local_paths(files: list[SurveyedFile], locations_file: Path) -> list[Path]:
    """Return where each file is on disk. Objects are copied, so that no later run fetches them."""
    locations = read_locations(locations_file)
    copies = tidied_copies(locations_file, locations)
    found = list(map(Finder(locations).find, files))
    objects = [file for file in found if isinstance(file, StoredObject)]
    paths = {}
    if objects:
        progress = Progress("cache, fetching", sum(stored.size for stored in objects) / 1e6, "MB")
        with Executor(len(objects) // OBJECTS_PER_WORKER) as executor:
            for stored, (path, _) in zip(objects, executor.map(copies.kept, objects), strict=True):
                paths[stored] = path
                progress.advance(stored.size / 1e6)
    return [file if isinstance(file, Path) else paths[file] for file in found]


def _list_files(files: list[SurveyedFile], paths: list[Path], out: Output) -> list[Piece]:
    """Write each file's ledger row, and return the records of those that hold traces."""
    listed = []
    for file, path in zip(files, paths, strict=True):
        try:
            spans = _list_records(file, path)
        except BadInput as bad:
            out.ledger.add(Row(Unit.FILE, file.id, reason=bad.reason, detail=bad.detail))
            continue
        detail = f"{len(spans):,} records"
        out.ledger.add(Row(Unit.FILE, file.id, detail=detail, children=len(spans)))
        out.ledger.expect(Unit.EPISODE, len(spans))
        listed.append(Piece(file, path, 0, spans))
    return listed


def _tasks(listed: list[Piece]) -> Iterator[list[Piece]]:
    """Cut large files, and join small ones, into tasks of about TASK_BYTES."""
    task: list[Piece] = []
    room = TASK_BYTES
    for whole in listed:
        first = 0
        for stop, span in enumerate(whole.spans, 1):
            room -= span.size + RECORD_OVERHEAD
            if room <= 0 or stop == len(whole.spans):
                task.append(whole._replace(first=first, spans=whole.spans[first:stop]))
                first = stop
            if room <= 0:
                yield task
                task = []
                room = TASK_BYTES
    if task:
        yield task


def _size(pieces: list[Piece]) -> int:
    return sum(span.size for piece in pieces for span in piece.spans)


def _store(listed: list[Piece], out: Output) -> set[str]:
    """Write the shards, the index and each record's ledger row.

    Return the ids of the files that gave a sound record.
    """
    signatures: list[Shapes] = []
    writer = EpisodeWriter(out.folder / EPISODES_FOLDER, {"signatures": signatures})
    total_bytes = _size(listed)
    progress = Progress("cache", total_bytes / 1e6, "MB")
    tasks = list(_tasks(listed))
    sound_files: set[str] = set()
    with (
        Executor(total_bytes // BYTES_PER_WORKER) as executor,
        pq.ParquetWriter(out.folder / INDEX_FILE, INDEX, compression="zstd") as index,
    ):
        for task, result in zip(tasks, executor.map(read_pieces, tasks), strict=True):
            for row in result.index_rows:
                if row["shard"] != NOT_STORED:
                    row["shard"] += len(signatures)
            index.write_table(pa.Table.from_pylist(result.index_rows, INDEX))
            for signature, shard in result.shards:
                signatures.append(signature)
                writer.add(shard)
            out.ledger.expect(Unit.STEP, result.framed_steps)
            out.ledger.extend(result.rows)
            sound_files.update(row.parent for row in result.rows if row.reason is None)
            merge(out.validity, result.validity)
            progress.advance(_size(task) / 1e6)
    writer.close()
    return sound_files


def cache(
    files_file: Path,
    survey_ledger: Path,
    locations_file: Path,
    config: TraceCacheConfig,
    out: Output,
) -> None:
    out.ledger.expect(Unit.FILE, len(kept_rows(survey_ledger, Unit.FILE)))
    out.ledger.expect(Unit.EPISODE, 0)
    out.ledger.expect(Unit.STEP, 0)
    files = read_files(files_file)
    # All files are listed first, so that the rows' order does not depend on the number of workers.
    listed = _list_files(files, _local_paths(files, locations_file), out)
    sound_files = _store(listed, out)
    ruined_files = len(listed) - len(sound_files)
    limit = config.max_failed_share
    check_enough_read(out, Unit.EPISODE, survey_ledger, limit, ADVICE, ruined_files)
    has_validation = any(file.validation and file.id in sound_files for file in files)
    check_validation_read(files, Unit.EPISODE, has_validation)
    write_files(out.folder / FILES_FILE, [piece.file for piece in listed])


def reopen(folder: Path) -> Contents:
    unstored = read_index(folder / INDEX_FILE).filter(pc.field("shard") == NOT_STORED)
    ids = unstored["id"].chunks
    steps = pc.sum(unstored["steps"], min_count=0).as_py()
    for shard in EpisodeStore(folder / EPISODES_FOLDER).shards(columns=()):
        ids.append(pa.array(shard.ids))
        steps += int(shard.steps.sum())
    files = [file.id for file in read_files(folder / FILES_FILE)]
    return Contents({Unit.FILE: files, Unit.EPISODE: pa.chunked_array(ids, pa.string())}, steps)
