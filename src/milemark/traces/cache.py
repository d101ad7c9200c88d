"""Cache: read every record once into episode shards."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from milemark.base.errors import MilemarkError
from milemark.base.progress import Progress
from milemark.base.tables import read_table
from milemark.execution.executor import Executor
from milemark.ledger.accounting import Contents, Row, kept_rows
from milemark.ledger.reasons import Outcome, Reason, Unit
from milemark.ledger.validity import Validity, measure, merge
from milemark.pipeline.output import Output, check_failed_share
from milemark.pipeline.surveyed import (
    FILES_FILE,
    Finder,
    SurveyedFile,
    read_files,
    read_locations,
    write_files,
)
from milemark.readers import tfrecord
from milemark.readers.listing import Span
from milemark.readers.problems import BadInput
from milemark.readers.sequence_example import Signature, decode
from milemark.readers.sources import name_hint
from milemark.store.episodes import (
    EPISODES_FOLDER,
    Episodes,
    EpisodeStore,
    EpisodeWriter,
    encode_episodes,
)
from milemark.store.traces import TRACE_INDEX, TRACE_INDEX_FILE, VERSION
from milemark.traces.config import TraceCacheConfig

PART_BYTES, BYTES_PER_WORKER = 8 * 2**20, 48 * 2**20


class _Piece(NamedTuple):
    file: SurveyedFile
    path: Path
    first: int  # the number of its first record
    spans: list[Span]


class _Done(NamedTuple):
    rows: list[Row]
    entries: list[dict[str, Any]]
    shards: list[tuple[Signature, bytes]]
    validity: Validity
    source_bytes: int


def _records(pieces: list[_Piece]) -> Iterator[tuple[SurveyedFile, int, bytes | BadInput]]:
    for file, path, first, spans in pieces:
        with tfrecord.open_records(path) as records:
            for number, span in enumerate(spans, first):
                try:
                    yield file, number, tfrecord.read_payload(records, span)
                except BadInput as bad:
                    yield file, number, bad


def _read(pieces: list[_Piece]) -> _Done:
    records = list(_records(pieces))
    payloads = [item if isinstance(item, bytes) else b"" for *_, item in records]
    decoded, ids = decode(payloads), [f"{file.id}#{number}" for file, number, _ in records]
    done, shard = (
        _Done([], [], [], {}, sum(span.size for p in pieces for span in p.spans)),
        np.full(len(records), -1),
    )
    for number, (members, signature, columns) in enumerate(decoded.groups):
        shard[members] = number
        episodes = Episodes([ids[member] for member in members], decoded.steps[members], columns)
        done.shards.append((signature, encode_episodes(episodes)))
        merge(done.validity, {key: measure(column) for key, column in columns.items()})
    for r, ((file, _, item), steps) in enumerate(zip(records, decoded.steps.tolist(), strict=True)):
        if isinstance(item, BadInput):
            done.rows.append(Row(Unit.EPISODE, ids[r], file.id, item.reason, item.detail))
        elif decoded.malformed[r]:
            done.rows.append(
                Row(Unit.EPISODE, ids[r], file.id, Reason.MALFORMED, "it is no SequenceExample")
            )
        else:
            done.rows.append(Row(Unit.EPISODE, ids[r], file.id, None, f"{steps} steps", steps))
            values = (
                ids[r],
                file.validation,
                hashlib.sha256(item).hexdigest()[:16],
                steps,
                decoded.ragged.get(r, ""),
                int(shard[r]),
            )
            done.entries.append(dict(zip(TRACE_INDEX.names, values, strict=True)))
    return done


def _list(file: SurveyedFile, path: Path) -> list[Span]:
    with path.open("rb") as source:
        head = source.read(64)
    if (
        not (name_hint(file.name) == "tfrecord" or tfrecord.starts_with_record(path, head))
        or ".tfevents." in file.name
    ):
        raise BadInput(Reason.NOT_A_LOG, "not a TFRecord file of traces")
    with tfrecord.open_records(path) as records:
        if not (spans := list(tfrecord.spans(records))):
            raise BadInput(Reason.EMPTY_FILE, "the file is empty")
    return spans


def _tasks(
    files: list[SurveyedFile], finder: Finder, logs: list[SurveyedFile], out: Output
) -> Iterator[list[_Piece]]:
    """Write each file's row. Large files are cut into tasks, and small ones joined."""
    task, room = list[_Piece](), PART_BYTES
    for file in files:
        path = finder.path(file)
        try:
            spans = _list(file, path)
        except BadInput as bad:
            out.ledger.add(Row(Unit.FILE, file.id, "", bad.reason, bad.detail))
            continue
        logs.append(file)
        out.ledger.add(
            Row(Unit.FILE, file.id, detail=f"{len(spans):,} records", children=len(spans))
        )
        out.ledger.expect(Unit.EPISODE, len(spans))
        first = 0
        for number, span in enumerate(spans, 1):
            room -= span.size + 64
            if room <= 0 or number == len(spans):
                task.append(_Piece(file, path, first, spans[first:number]))
                first = number
            if room <= 0:
                yield task
                task, room = [], PART_BYTES
    if task:
        yield task


def cache(
    files_file: Path,
    survey_ledger: Path,
    locations_file: Path,
    config: TraceCacheConfig,
    out: Output,
) -> None:
    ledger, files, logs = out.ledger, read_files(files_file), list[SurveyedFile]()
    ledger.expect(Unit.FILE, len(kept_rows(survey_ledger, Unit.FILE)))
    ledger.expect(Unit.EPISODE, 0)
    ledger.expect(Unit.STEP, 0)
    total, signatures = sum(file.size for file in files), list[Signature]()
    writer, progress = (
        EpisodeWriter(out.folder / EPISODES_FOLDER, {"signatures": signatures}),
        Progress("cache", total / 1e6, "MB"),
    )
    # All files are listed first, so that the rows' order does not depend on the number of workers.
    tasks = list(_tasks(files, Finder(read_locations(locations_file)), logs, out))
    with (
        Executor(total // BYTES_PER_WORKER) as executor,
        pq.ParquetWriter(out.folder / TRACE_INDEX_FILE, TRACE_INDEX, compression="zstd") as index,
    ):
        for done in executor.map(_read, tasks):
            for row in done.entries:
                row["shard"] += len(signatures) * (row["shard"] >= 0)
            for signature, shard in done.shards:
                signatures.append(signature)
                writer.add(shard)
            index.write_table(pa.Table.from_pylist(done.entries, TRACE_INDEX))
            ledger.expect(Unit.STEP, sum(row.children for row in done.rows))
            ledger.extend(done.rows)
            merge(out.validity, done.validity)
            progress.advance(done.source_bytes / 1e6)
    writer.close()
    losses = [*ledger.describe_losses(Unit.FILE), *ledger.describe_losses(Unit.EPISODE)]
    if not (kept := ledger.counts[Unit.EPISODE].kept):
        raise MilemarkError("\n".join([f"cache found no record in {len(files):,} files.", *losses]))
    failed = sum(
        sum(ledger.counts[unit].by_reason(Outcome.FAILED).values())
        for unit in (Unit.FILE, Unit.EPISODE)
    )
    check_failed_share("read", failed, kept + failed, "episodes", losses, config.max_failed_share)
    write_files(out.folder / FILES_FILE, logs)


def reopen(folder: Path) -> Contents:
    index = read_table(folder / TRACE_INDEX_FILE, VERSION)
    unstored = index.filter(pc.field("shard") < 0)
    ids, steps = unstored["id"].chunks, pc.sum(unstored["steps"], min_count=0).as_py()
    for shard in EpisodeStore(folder / EPISODES_FOLDER).shards(columns=()):
        ids.append(pa.array(shard.ids))
        steps += int(shard.steps.sum())
    files = [file.id for file in read_files(folder / FILES_FILE)]
    return Contents({Unit.FILE: files, Unit.EPISODE: pa.chunked_array(ids, pa.string())}, steps)
