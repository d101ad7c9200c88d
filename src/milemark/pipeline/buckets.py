"""Buckets: the files that share a shard. Finished ones are kept, so that no file is read twice."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial
from itertools import tee
from pathlib import Path

import msgspec

from milemark.errors import MilemarkError
from milemark.executor import Executor
from milemark.files import write_whole
from milemark.hashing import file_hash, value_hash
from milemark.pipeline.reading import (
    CachedScene,
    FileResult,
    Part,
    Refusal,
    list_file,
    parts_of,
    read_part,
)
from milemark.pipeline.surveyed import Location
from milemark.progress import Progress, require_space
from milemark.readers.config import ReadConfig
from milemark.store.shards import ShardWriter, shard_name

BUCKET_BYTES = 512 * 2**20  # of source, unless one file is larger
BYTES_PER_WORKER = 8 * 2**20  # less than this is read before a worker has started

Bucket = list[Location]


class BucketResult(msgspec.Struct):
    shard: str
    files: list[FileResult]  # in the bucket's order


def divide(files: Sequence[Location], bit: int = 255) -> list[Bucket]:
    """Halve by successive bits of the content hash. A new file so disturbs only its own bucket."""
    if len(files) <= 1 or bit < 0 or sum(file.size for file in files) <= BUCKET_BYTES:
        return [sorted(files, key=lambda file: (file.hash, file.hint))] if files else []
    halves = ([file for file in files if int(file.hash, 16) >> bit & 1 == side] for side in (0, 1))
    return [bucket for half in halves for bucket in divide(half, bit - 1)]


def _check_unchanged(file: Location) -> None:
    path = Path(file.path)
    if not path.exists() or not (file.matches(path.stat()) or file_hash(path) == file.hash):
        raise MilemarkError(f"{path} changed or went away after the survey. Run again.")


class WorkStore:
    """Results of buckets, keyed by their files' content, the readers' code and their settings."""

    def __init__(self, folder: Path, code: str, config: ReadConfig) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self._code, self._config = folder, code, config

    def result(self, bucket: Bucket) -> BucketResult:
        return msgspec.msgpack.decode(self._result_file(bucket).read_bytes(), type=BucketResult)

    def complete(self, buckets: list[Bucket]) -> None:
        """Read the buckets that are not here yet, or whose shard is damaged."""
        missing = [bucket for bucket in buckets if not self._has(bucket)]
        total = sum(file.size for bucket in missing for file in bucket)
        progress = Progress("cache", total / 1e6, "MB")
        with Executor(useful=total // BYTES_PER_WORKER) as executor:
            for bucket in missing:
                result = self._read(bucket, executor, progress)
                write_whole(self._result_file(bucket), msgspec.msgpack.encode(result))
                if bucket is missing[0] and total:
                    share = sum(file.size for file in bucket) / total
                    require_space(
                        "cache", self.folder, (self.folder / result.shard).stat().st_size, share
                    )

    def keep_only(self, buckets: list[Bucket]) -> None:
        wanted = {self._result_file(bucket).name for bucket in buckets}
        wanted |= {self.result(bucket).shard for bucket in buckets}
        for path in self.folder.iterdir():
            if path.name not in wanted:
                path.unlink()

    def _result_file(self, bucket: Bucket) -> Path:
        key = value_hash([self._code, asdict(self._config), [(f.hash, f.hint) for f in bucket]])
        return self.folder / f"{key[:32]}.result"

    def _has(self, bucket: Bucket) -> bool:
        try:
            shard = self.folder / self.result(bucket).shard
            return shard_name(file_hash(shard)) == shard.name
        except (FileNotFoundError, msgspec.DecodeError):
            return False

    def _read(self, bucket: Bucket, executor: Executor, progress: Progress) -> BucketResult:
        files = [FileResult() for _ in bucket]

        def parts() -> Iterator[tuple[FileResult, Part]]:
            paths = [Path(file.path) for file in bucket]
            for file, result, listing in zip(
                bucket, files, executor.map(list_file, paths), strict=True
            ):
                if isinstance(listing, Refusal):
                    result.refusal = listing
                    progress.advance(file.size / 1e6)
                else:
                    result.format, result.listed = listing.format, len(listing.spans)
                    yield from ((result, part) for part in parts_of(Path(file.path), listing))

        for file in bucket:
            _check_unchanged(file)
        shard = ShardWriter(self.folder)
        planned, submitted = tee(parts())
        done = executor.map(
            partial(read_part, config=self._config), (part for _, part in submitted)
        )
        for records, (result, part) in zip(done, planned, strict=True):
            for record, blob in records:
                if isinstance(record, CachedScene):
                    record.place = shard.add(blob)
                result.records.append(record)
            progress.advance(sum(span.size for span in part.spans) / 1e6)
        for file in bucket:
            _check_unchanged(file)
        return BucketResult(shard.finish().name, files)
