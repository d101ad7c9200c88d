"""Shards: files of checksummed blobs, end to end. An index says where each one lies."""

import hashlib
import os
import struct
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from milemark.base.errors import MilemarkError, check_version
from milemark.base.files import move_into_place
from milemark.base.hashing import file_hash

VERSION = 1
SUFFIX = ".shard"
_MAGIC = b"MILEMARK"
_HEADER = struct.Struct("<8sI")


class BlobPlace(NamedTuple):
    """Where a blob lies within its shard."""

    offset: int
    size: int
    checksum: int  # CRC-32


class DamagedShard(MilemarkError):
    """A shard fails its checksum. Raising this moves its time, so that it is hashed again."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.path = path
        with suppress(OSError):
            os.utime(path)

    def __str__(self) -> str:
        return f"The shard {self.path} is missing or damaged. The next run will rebuild it."


class ShardWriter:
    """Writes aside, and gives the finished shard the name of its content."""

    def __init__(self, folder: Path) -> None:
        self._aside = folder / "unfinished.part"
        self._aside.unlink(missing_ok=True)
        self._file = self._aside.open("wb")
        self._hash = hashlib.sha256()
        self.add(_HEADER.pack(_MAGIC, VERSION))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._aside.unlink(missing_ok=True)
        self._file.close()

    def add(self, blob: bytes) -> BlobPlace:
        place = BlobPlace(self._file.tell(), len(blob), zlib.crc32(blob))
        self._file.write(blob)
        self._hash.update(blob)
        return place

    def finish(self) -> Path:
        self._file.close()
        return move_into_place(self._aside, self._aside.with_name(_name(self._hash.hexdigest())))


def _name(content_hash: str) -> str:
    return content_hash[:16] + SUFFIX


def is_sound(path: Path, name: str = "") -> bool:
    """Tell whether a file is there and holds the shard called `name`, by default its own name."""
    return path.is_file() and _name(file_hash(path)) == (name or path.name)


def read_blobs(path: Path, places: Iterable[BlobPlace]) -> list[bytes]:
    blobs = []
    try:
        with path.open("rb", buffering=0) as file:
            header = file.read(_HEADER.size)
            for offset, size, checksum in places:
                blobs.append(os.pread(file.fileno(), size, offset))
                if zlib.crc32(blobs[-1]) != checksum:
                    raise DamagedShard(path)
    except FileNotFoundError as error:
        raise DamagedShard(path) from error
    if header != _HEADER.pack(_MAGIC, VERSION) and not is_sound(path):
        raise DamagedShard(path)
    check_version(path, _HEADER.unpack(header)[1], VERSION)
    return blobs


def read_blob(path: Path, place: BlobPlace) -> bytes:
    return read_blobs(path, [place])[0]
