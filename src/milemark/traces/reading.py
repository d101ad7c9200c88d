"""Reading runs of records into episode shards. This is the part of the cache that workers do."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from milemark.ledger.accounting import Row
from milemark.ledger.reasons import Reason
from milemark.ledger.validity import Validity, measure, merge
from milemark.pipeline.output import batched
from milemark.pipeline.surveyed import SurveyedFile
from milemark.readers import tfrecord
from milemark.readers.listing import Span
from milemark.readers.problems import BadInput
from milemark.readers.storage.copies import File, temporary_copies
from milemark.store.episodes import Episodes, encode_episodes
from milemark.store.traces import NOT_STORED
from milemark.traces.decoding import decode
from milemark.traces.rows import episode_row
from milemark.traces.schema import Shapes
from milemark.traces.step_counts import count_steps


class Piece(NamedTuple):
    """Successive records of one file."""

    file: SurveyedFile
    path: Path
    first: int  # the number of its first record
    spans: list[Span]


class _Record(NamedTuple):
    id: str
    validation: bool
    payload: bytes
    fault: BadInput | None = None


@dataclass
class ReadResult:
    framed_steps: int  # in all records, by their framing alone
    rows: list[Row] = field(default_factory=list)
    index_rows: list[dict[str, Any]] = field(default_factory=list)  # "shard" counts from 0
    shards: list[tuple[Shapes, bytes]] = field(default_factory=list)
    validity: Validity = field(default_factory=dict)


def _records(piece: Piece) -> Iterator[_Record]:
    with tfrecord.open_records(piece.path) as source:
        for number, span in enumerate(piece.spans, piece.first):
            episode = f"{piece.file.id}#{number}"
            try:
                yield _Record(episode, piece.file.validation, tfrecord.read_payload(source, span))
            except BadInput as fault:
                yield _Record(episode, piece.file.validation, b"", fault)


def read_pieces(pieces: list[Piece]) -> ReadResult:
    """Return a ledger row for each record, and a shard for each set of keys, types and widths."""
    records = [record for piece in pieces for record in _records(piece)]
    payloads = [record.payload for record in records]
    framed_steps = count_steps(payloads)
    decoded = decode(payloads)
    result = ReadResult(int(framed_steps.sum()))

    shard_of = np.full(len(records), NOT_STORED)
    for number, group in enumerate(decoded.groups):
        shard_of[group.records] = number
        ids = [records[member].id for member in group.records]
        episodes = Episodes(ids, decoded.steps[group.records], group.columns)
        result.shards.append((group.signature, encode_episodes(episodes)))
        merge(result.validity, {key: measure(column) for key, column in group.columns.items()})

    for number, record in enumerate(records):
        if record.fault:
            result.rows.append(episode_row(record.id, 0, record.fault.reason, record.fault.detail))
        elif decoded.malformed[number]:
            lost = int(framed_steps[number])
            detail = "it is no SequenceExample"
            result.rows.append(episode_row(record.id, lost, Reason.MALFORMED, detail))
        else:
            steps = int(decoded.steps[number])
            result.rows.append(episode_row(record.id, steps, None, f"{steps} steps"))
            result.index_rows.append(
                {
                    "id": record.id,
                    "validation": record.validation,
                    "content": hashlib.sha256(record.payload).hexdigest()[:16],
                    "steps": steps,
                    "ragged": decoded.ragged.get(number, ""),
                    "shard": int(shard_of[number]),
                }
            )
    return result


def describe_file(file: File, name: str) -> dict[str, Any]:
    """Count the episodes and steps of a file of traces, and name their keys."""
    episodes = 0
    steps = 0
    keys: set[str] = set()
    with (
        temporary_copies() as copies,
        copies.log(file) as log,
        tfrecord.open_records(log.path) as records,
    ):
        for spans in batched(list(tfrecord.spans(records)), 256):
            payloads = []
            for span in spans:
                with suppress(BadInput):  # a run gives a damaged record its ledger row
                    payloads.append(tfrecord.read_payload(records, span))
            decoded = decode(payloads)
            episodes += int((~decoded.malformed).sum())
            steps += int(decoded.steps.sum())
            keys.update(key for _, _, columns in decoded.groups for key in columns)
    return {"file": name, "episodes": episodes, "steps": steps, "keys": sorted(keys)}
