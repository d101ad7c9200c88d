"""Reading buckets of source files into shards of scenes."""

from collections.abc import Iterator
from dataclasses import asdict, fields, replace
from functools import partial
from itertools import tee
from pathlib import Path
from typing import NamedTuple

import msgspec

from milemark.base.progress import Progress, require_space
from milemark.base.shards import Place, ShardWriter
from milemark.execution.executor import Executor
from milemark.ledger.reasons import Outcome, Reason
from milemark.pipeline.cache.facts import SceneFacts, facts_of
from milemark.pipeline.cache.plan import Bucket, Places, find_log
from milemark.pipeline.cache.work import Result, WorkStore
from milemark.pipeline.fingerprint import fingerprint
from milemark.readers.config import ReadConfig
from milemark.readers.formats import Formats
from milemark.readers.listing import Listing, LogFile, Span
from milemark.readers.problems import BadInput
from milemark.scene.resample import resample
from milemark.store.codec import encode_scene

PART_BYTES = 16 * 2**20  # of source in one task


class ReadFailure(msgspec.Struct, tag=True, frozen=True):
    reason: Reason
    detail: str


class CachedScene(msgspec.Struct, tag=True):
    facts: SceneFacts
    place: Place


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


class BucketResult(Result):
    files: list[FileResult]  # in the bucket's order


class _Part(NamedTuple):
    """Some successive scenes of one file."""

    log: LogFile
    listing: Listing
    source_bytes: int


def list_scenes(log: LogFile, config: ReadConfig) -> Listing | ReadFailure:
    try:
        return Formats(config).list_scenes(log)
    except BadInput as bad:
        return ReadFailure(bad.reason, bad.detail)


def _parts(log: LogFile, listing: Listing, size: int) -> list[_Part]:
    if not listing.divisible:
        return [_Part(log, listing, size)]
    runs: dict[int, list[Span]] = {}
    for span in listing.spans:
        runs.setdefault(span.offset // PART_BYTES, []).append(span)
    return [
        _Part(log, replace(listing, spans=run), sum(s.size for s in run)) for run in runs.values()
    ]


def _read(part: _Part, config: ReadConfig) -> list[tuple[SceneFacts, bytes] | ReadFailure]:
    results: list[tuple[SceneFacts, bytes] | ReadFailure] = []
    with Formats(config).open_scenes(part.log, part.listing) as attempt:
        for item in map(attempt, part.listing.spans):
            if isinstance(item, BadInput):
                results.append(ReadFailure(item.reason, item.detail))
            else:
                scene = resample(item)
                results.append((facts_of(scene), encode_scene(scene)))
    return results


class SceneWork:
    def __init__(self, folder: Path, places: Places, settings: ReadConfig) -> None:
        self._places = places
        self._config = ReadConfig(**{f.name: getattr(settings, f.name) for f in fields(ReadConfig)})
        code = fingerprint(Path(__file__), Path.cwd(), self._config.readers)
        self._store = WorkStore(folder, BucketResult, [code, asdict(self._config)])

    def result(self, bucket: Bucket) -> BucketResult:
        return self._store.get([log.key for log in bucket])

    def missing(self, buckets: list[Bucket]) -> list[Bucket]:
        """Those that were never finished, or whose shard is damaged."""
        return [bucket for bucket in buckets if not self._store.has([log.key for log in bucket])]

    def complete(self, missing: list[Bucket], executor: Executor) -> None:
        sizes = [sum(log.file.size for log in bucket) for bucket in missing]
        progress = Progress("cache", sum(sizes) / 1e6, "MB")
        for bucket in missing:
            result = self._read(bucket, executor, progress)
            self._store.put([log.key for log in bucket], result)
            if bucket is missing[0]:
                written = (self._store.folder / result.shard).stat().st_size
                require_space("cache", self._store.folder, written, sizes[0] / max(sum(sizes), 1))

    def _read(self, bucket: Bucket, executor: Executor, progress: Progress) -> BucketResult:
        found = [find_log(log, self._places) for log in bucket]
        files = [FileResult() for _ in bucket]

        def parts() -> Iterator[tuple[FileResult, _Part]]:
            listings = executor.map(partial(list_scenes, config=self._config), found)
            for log, file, result, listing in zip(bucket, found, files, listings, strict=True):
                if isinstance(listing, ReadFailure):
                    result.refusal = listing
                    progress.advance(log.file.size / 1e6)
                    continue
                result.format = listing.format
                result.listed = len(listing.spans)
                offered = enumerate(file.companions[: len(log.companions)])
                result.companions = [i for i, path in offered if path in listing.companions]
                taken = replace(listing, spans=listing.spans[: log.take])
                yield from ((result, part) for part in _parts(file, taken, log.file.size))

        planned, submitted = tee(parts())
        done = executor.map(partial(_read, config=self._config), (part for _, part in submitted))
        with ShardWriter(self._store.folder) as shard:
            for records, (result, part) in zip(done, planned, strict=True):
                result.records += [
                    item
                    if isinstance(item, ReadFailure)
                    else CachedScene(item[0], shard.add(item[1]))
                    for item in records
                ]
                progress.advance(part.source_bytes / 1e6)
            for log in bucket:  # what changed meanwhile must not be kept under its old hash
                find_log(log, self._places)
            return BucketResult(shard.finish().name, files)
