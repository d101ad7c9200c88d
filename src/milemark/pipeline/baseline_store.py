"""The baselines' results on batches of scenes, kept so that later evaluations need not drive them.

An entry is named by all that it depends on. It is only a cache: a damaged one is driven again.
"""

import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa

from milemark.base.arrays import Array
from milemark.base.files import remove_tree, write_whole
from milemark.base.hashing import file_hash, value_hash
from milemark.metrics.judging import Judged
from milemark.metrics.scores import BINS, RANGES
from milemark.pipeline.assignments import Assignment
from milemark.pipeline.fingerprint import fingerprint
from milemark.sim.config import SimConfig
from milemark.store.scenes import SceneRef
from milemark.viz.clips import Clip

VERSION = 1


@dataclass
class DriverResult:
    """What one driver came to on one batch."""

    modes: dict[str, Judged] = field(default_factory=dict)
    rollouts: list[pa.Table] = field(default_factory=list)  # of ROLLOUTS, for each mode
    braking: dict[str, list[bool]] = field(default_factory=dict)  # as `braking_test` gives it
    endurance: Array = field(default_factory=lambda: np.zeros(0))  # as in `Endurance.sums`
    clips: list[Clip] = field(default_factory=list)


class _Stored(msgspec.Struct):
    modes: dict[str, tuple[bytes, bytes]]
    rollouts: list[bytes]
    braking: dict[str, list[bool]]
    endurance: list[list[float]]
    clips: list[Clip]


def _table_bytes(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def _table(content: bytes) -> pa.Table:
    return pa.ipc.open_stream(content).read_all()


def _stored(result: DriverResult) -> _Stored:
    modes = {
        mode: (_table_bytes(rows), motion.tobytes())
        for mode, (rows, motion) in result.modes.items()
    }
    rollouts = [_table_bytes(table) for table in result.rollouts]
    return _Stored(modes, rollouts, result.braking, result.endurance.tolist(), result.clips)


def _restored(stored: _Stored) -> DriverResult:
    modes = {
        mode: Judged(
            _table(rows), np.frombuffer(motion, np.int32).reshape(-1, 2, len(RANGES), BINS)
        )
        for mode, (rows, motion) in stored.modes.items()
    }
    rollouts = [_table(content) for content in stored.rollouts]
    return DriverResult(modes, rollouts, stored.braking, np.array(stored.endurance), stored.clips)


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4)


def scoring_code() -> str:
    """Return a hash of the code that drives and judges a batch."""
    return fingerprint(Path(__file__).with_name("evaluation_batch.py"), Path.cwd())


def stored_content(batch: Sequence[Assignment]) -> list[object]:
    """Return all that stored scenes' assignments depend on, wherever in the cache they lie."""
    jobs: list[object] = []
    for ref, *job in batch:
        assert isinstance(ref, SceneRef)
        jobs.append([ref.id, ref.place.size, ref.place.checksum, *job])
    return jobs


class BaselineStore:
    """The entries that this code has made in `root`. Those of other code are removed."""

    def __init__(self, root: Path) -> None:
        self._folder = root / f"{VERSION}-{scoring_code()[:16]}"
        for other in root.glob("*-*"):
            if other != self._folder:
                remove_tree(other)

    def key(
        self, batch: Sequence[Assignment], config: SimConfig, traffic: Path | None, *rest: object
    ) -> str:
        """Return an entry's name."""
        jobs = stored_content(batch)
        return value_hash([jobs, asdict(config), traffic and file_hash(traffic), rest])[:32]

    def get(self, key: str) -> dict[str, DriverResult] | None:
        try:
            content = (self._folder / key).read_bytes()
        except FileNotFoundError:
            return None
        if not content[4:] or content[:4] != _checksum(content[4:]):
            return None
        stored = msgspec.msgpack.decode(content[4:], type=dict[str, _Stored])
        return {name: _restored(own) for name, own in stored.items()}

    def put(self, key: str, results: dict[str, DriverResult]) -> None:
        content = msgspec.msgpack.encode({name: _stored(own) for name, own in results.items()})
        write_whole(self._folder / key, _checksum(content) + content)
