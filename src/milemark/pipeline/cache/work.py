"""The work store: finished shards and what they hold, kept outside the outputs for later runs."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from milemark.base.files import write_whole
from milemark.base.hashing import value_hash
from milemark.base.shards import is_sound

_SUFFIX = ".result"


class Result(msgspec.Struct):
    shard: str


Kind = TypeVar("Kind", bound=Result)
Part = TypeVar("Part", bound=Result)


class WorkStore(Generic[Kind]):
    """Results by their inputs and a `recipe`: the code and settings that made them."""

    def __init__(self, folder: Path, kind: type[Kind], recipe: object) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self._kind = kind
        self._recipe = value_hash(recipe)[:16]

    def get(self, inputs: object) -> Kind:
        return self.read(self._path(inputs))

    def read(self, file: Path) -> Kind:
        return msgspec.msgpack.decode(file.read_bytes(), type=self._kind)

    def put(self, inputs: object, result: Kind) -> None:
        """After its shard is in place: this is what marks the work as done."""
        write_whole(self._path(inputs), msgspec.msgpack.encode(result))

    def has(self, inputs: object) -> bool:
        try:
            return is_sound(self.folder / self.get(inputs).shard)
        except (FileNotFoundError, msgspec.DecodeError):
            return False

    def skim(self, part: type[Part]) -> Iterator[Part]:
        """Yield those fields of each result that `part` has. Its shard may be damaged."""
        return (result for _, result in self.skim_files(part))

    def skim_files(self, part: type[Part]) -> Iterator[tuple[Path, Part]]:
        """As `skim`, with the file from which `read` gives the whole result."""
        for path in sorted(self.folder.glob(f"{self._recipe}-*{_SUFFIX}")):
            with suppress(msgspec.DecodeError):
                yield path, msgspec.msgpack.decode(path.read_bytes(), type=part)

    def _path(self, inputs: object) -> Path:
        return self.folder / f"{self._recipe}-{value_hash(inputs)[:32]}{_SUFFIX}"


def prune(folder: Path, shards: Collection[str]) -> None:
    """Remove everything but these shards and their results."""
    for path in folder.glob("*"):
        shard = path.name
        if path.suffix == _SUFFIX:
            with suppress(msgspec.DecodeError):
                shard = msgspec.msgpack.decode(path.read_bytes(), type=Result).shard
        if shard not in shards:
            path.unlink()
