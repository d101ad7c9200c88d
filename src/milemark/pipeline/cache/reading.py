"""Reading buckets of source files into shards of scenes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, fields, replace
from functools import lru_cache, partial
from itertools import tee
from pathlib import Path
from typing import NamedTuple

import msgspec

from milemark.base.errors import MilemarkError
from milemark.base.progress import Progress, require_space
from milemark.base.shards import BlobPlace, ShardWriter, read_blobs
from milemark.execution.executor import Executor
from milemark.ledger.reasons import Outcome, Reason
from milemark.pipeline.cache.facts import SceneFacts, facts_of
from milemark.pipeline.cache.plan import Bucket, Log, Places, find_log
from milemark.pipeline.cache.work import Result, WorkStore
from milemark.pipeline.fingerprint import fingerprint
from milemark.readers.config import ReadConfig
from milemark.readers.formats import Formats
from milemark.readers.listing import Listing, LogFile, Span
from milemark.readers.problems import BadInput
from milemark.readers.storage.copies import Copies, File, on_disk
from milemark.scene.resample import resample
from milemark.store.codec import encode_scene

PART_BYTES = 16 * 2**20  # of source in one task


class ReadFailure(msgspec.Struct, tag=True, frozen=True):
    reason: Reason
    detail: str


class CachedScene(msgspec.Struct, tag=True):
    facts: SceneFacts
    place: BlobPlace


class FileResult(msgspec.Struct):
    refusal: ReadFailure | None = None
    format: str = ""
    companions: list[int] = []  # which of its log's it used
    listed: int = 0  # scenes by the file's framing, counted before any was decoded
    records: list[CachedScene | ReadFailure] = []

    def is_ruined(self) -> bool:
        """Tell whether it gave only failures, or is cut off, which hides how much it held."""
        reasons = [item.reason for item in self.records if isinstance(item, ReadFailure)]
        failures = sum(reason.outcome is Outcome.FAILED for reason in reasons)
        return Reason.TRUNCATED in reasons or 0 < failures == len(self.records)


class BucketKeys(Result):
    keys: list[str]  # of its logs


class BucketResult(BucketKeys):
    files: list[FileResult]  # in the same order


Record = tuple[SceneFacts, bytes] | ReadFailure


class _Job(NamedTuple):
    """A log to read."""

    file: File
    companions: tuple[File, ...]
    surveyed_companions: int  # these come first
    take: int | None


class _Part(NamedTuple):
    """Some successive scenes of a file on disk."""

    log: LogFile
    listing: Listing | None  # None if the file is refused
    file: FileResult  # without its records


class _Piece(NamedTuple):
    """What a part of a file, or all of it, gave."""

    file: FileResult  # without its records
    records: list[Record]
    is_last: bool = True  # of its file


def _parts(job: _Job, log: LogFile, config: ReadConfig) -> list[_Part]:
    """List a file's scenes, and divide them into one task or more."""
    try:
        listing = Formats(config).list_scenes(log)
    except BadInput as bad:
        return [_Part(log, None, FileResult(refusal=ReadFailure(bad.reason, bad.detail)))]
    offered = enumerate(log.companions[: job.surveyed_companions])
    file = FileResult(
        format=listing.format,
        companions=[i for i, path in offered if path in listing.companions],
        listed=len(listing.spans),
    )
    runs: dict[int, list[Span]] = {}
    for span in listing.spans[: job.take]:
        runs.setdefault(span.offset // PART_BYTES if listing.divisible else 0, []).append(span)
    return [_Part(log, replace(listing, spans=run), file) for run in runs.values() or [[]]]


def _list(task: tuple[_Job, LogFile], config: ReadConfig) -> list[_Part]:
    return _parts(*task, config)


def _decode(part: _Part, config: ReadConfig) -> Iterator[Record]:
    if part.listing is None:
        return
    with Formats(config).open_scenes(part.log, part.listing) as attempt:
        for item in map(attempt, part.listing.spans):
            if isinstance(item, BadInput):
                yield ReadFailure(item.reason, item.detail)
            else:
                scene = resample(item)
                yield facts_of(scene), encode_scene(scene)


def _read(task: _Part | _Job, config: ReadConfig, copies: Copies) -> _Piece:
    """Read a part of a file on disk, or fetch an object and read all of it."""
    if isinstance(task, _Part):
        return _Piece(task.file, list(_decode(task, config)))
    with copies.log(task.file, task.companions) as log:
        parts = _parts(task, log, config)
        return _Piece(parts[0].file, [item for part in parts for item in _decode(part, config)])


def _keys(logs: Iterable[Log]) -> list[str]:
    return [log.key for log in logs]


class SceneWork:
    def __init__(self, folder: Path, places: Places, settings: ReadConfig) -> None:
        self._places = places
        self._config = ReadConfig(**{f.name: getattr(settings, f.name) for f in fields(ReadConfig)})
        code = fingerprint(Path(__file__), Path.cwd(), self._config.readers)
        self._store = WorkStore(folder, BucketResult, [code, asdict(self._config)])
        self._earlier: dict[str, tuple[tuple[str, ...], int]] = {}  # a log's bucket, and its place
        self._earlier_result = lru_cache(maxsize=8)(self._store.get)

    def result(self, bucket: Bucket) -> BucketResult:
        return self._store.get(_keys(bucket))

    def missing(self, buckets: list[Bucket]) -> list[Bucket]:
        """Those that were never finished, or whose shard is damaged."""
        return [bucket for bucket in buckets if not self._store.has(_keys(bucket))]

    def unread(self, missing: list[Bucket]) -> list[Log]:
        """Return the logs of these buckets whose scenes are in no earlier bucket's shard."""
        wanted = {log.key: log for bucket in missing for log in bucket}
        for earlier in self._store.skim(BucketKeys) if wanted else ():
            keys = tuple(earlier.keys)
            if any(key in wanted for key in keys) and self._store.has(keys):
                for place, key in enumerate(keys):
                    if wanted.pop(key, None):
                        self._earlier[key] = keys, place
        return list(wanted.values())

    def complete(self, missing: list[Bucket], unread: list[Log], executor: Executor) -> None:
        sizes = [sum(log.file.size for log in bucket) for bucket in missing]
        pieces = self._read_all(unread, executor)
        for bucket in missing:
            shard = self._write(bucket, pieces)
            if bucket is missing[0]:
                written = shard.stat().st_size
                share, freed = sizes[0] / max(sum(sizes), 1), self._places.copies.held_bytes()
                require_space("cache", self._store.folder, written, share, freed)

    def _tasks(
        self, logs: list[Log], executor: Executor
    ) -> Iterator[tuple[_Part | _Job, float, bool]]:
        """Yield each task, with its bytes of source and whether it is its file's last."""
        found = (_Job(*find_log(log, self._places), len(log.companions), log.take) for log in logs)
        jobs, ahead = tee((job, on_disk(job.file, job.companions)) for job in found)
        to_list = ((job, file) for job, file in ahead if file)
        listed = executor.map(partial(_list, config=self._config), to_list)
        for log, (job, file) in zip(logs, jobs, strict=True):
            tasks: Sequence[_Part | _Job] = next(listed) if file else [job]
            for task in tasks:
                yield task, log.file.size / len(tasks), task is tasks[-1]

    def _read_all(self, logs: list[Log], executor: Executor) -> Iterator[_Piece]:
        """Yield the logs' pieces in order. Workers read ahead, across the ends of buckets."""
        progress = Progress("cache", sum(log.file.size for log in logs) / 1e6, "MB")
        planned, submitted = tee(self._tasks(logs, executor))
        read = partial(_read, config=self._config, copies=self._places.copies)
        done = executor.map(read, (task for task, _, _ in submitted))
        for piece, (_, size, is_last) in zip(done, planned, strict=True):
            progress.advance(size / 1e6)
            yield piece._replace(is_last=is_last)

    def _reused(self, log: Log) -> _Piece:
        keys, place = self._earlier[log.key]
        bucket = self._earlier_result(keys)
        file = bucket.files[place]
        places = [item.place for item in file.records if isinstance(item, CachedScene)]
        blobs = iter(read_blobs(self._store.folder / bucket.shard, places))
        records: list[Record] = [
            item if isinstance(item, ReadFailure) else (item.facts, next(blobs))
            for item in file.records
        ]
        return _Piece(file, records)

    def _write(self, bucket: Bucket, pieces: Iterator[_Piece]) -> Path:
        """Write a bucket's shard. If a store or a worker fails, keep the logs that are whole."""
        files: list[FileResult] = []
        with ShardWriter(self._store.folder) as shard:
            try:
                for log in bucket:
                    own = iter([self._reused(log)]) if log.key in self._earlier else pieces
                    files.append(_store_file(own, shard))
            except MilemarkError:
                if files:
                    self._finish(bucket[: len(files)], files, shard)
                raise
            return self._finish(bucket, files, shard)

    def _finish(self, logs: list[Log], files: list[FileResult], shard: ShardWriter) -> Path:
        for log in logs:  # what changed meanwhile must not be kept under its old hash
            find_log(log, self._places)
        path = shard.finish()
        self._store.put(_keys(logs), BucketResult(path.name, _keys(logs), files))
        return path


def _store_file(pieces: Iterator[_Piece], shard: ShardWriter) -> FileResult:
    """Take the pieces of one file, and add its scenes to the shard."""
    records: list[CachedScene | ReadFailure] = []
    while True:
        piece = next(pieces)
        records += [
            item if isinstance(item, ReadFailure) else CachedScene(item[0], shard.add(item[1]))
            for item in piece.records
        ]
        if piece.is_last:
            return msgspec.structs.replace(piece.file, records=records)
