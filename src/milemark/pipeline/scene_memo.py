"""Results for single scenes, kept between runs so that only new scenes are worked on."""

import sqlite3
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from milemark.base.hashing import value_hash
from milemark.base.progress import Progress
from milemark.execution.executor import Executor
from milemark.pipeline.output import batched
from milemark.store.scenes import SceneRef

VERSION = 1
SCENES_PER_TASK = 32
_TABLE = "create table if not exists results (scene text primary key, checksum int, result blob)"

Result = TypeVar("Result")


def _connect(file: Path | None) -> sqlite3.Connection:
    """Open a memo's database, or a temporary one. A damaged file is begun anew."""
    if file and file.exists():
        try:
            with closing(sqlite3.connect(file)) as old:
                is_sound = old.execute("pragma quick_check").fetchone() == ("ok",)
        except sqlite3.DatabaseError:
            is_sound = False
        if not is_sound:
            file.unlink()
    connection = sqlite3.connect(file or "")
    connection.execute("pragma synchronous = off")  # it is only a cache, and is checked when read
    connection.execute(_TABLE)
    return connection


class SceneMemo(Generic[Result]):
    """What a `recipe`, the code and the settings of some work, gave for each scene.

    It is kept in `folder`, where it replaces the memo of any other recipe. With None, nothing is.
    """

    def __init__(self, folder: Path | None, kind: type[Result], recipe: object) -> None:
        self._kind, self._file = kind, None
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
            self._file = folder / f"{value_hash([VERSION, recipe])[:16]}.db"
            for other in folder.iterdir():
                if not other.name.startswith(self._file.name):
                    other.unlink()

    def map(
        self,
        work: Callable[[list[SceneRef]], list[Result]],
        refs: Callable[[], Iterable[SceneRef]],
        label: str,
        scenes_per_worker: int,
    ) -> Iterator[list[Result]]:
        """Yield the results of the scenes that `refs` lists, in order and in batches.

        `work` is given batches of those that have no result yet.
        """
        with closing(_connect(self._file)) as database:

            def stored(ref: SceneRef) -> bytes | None:
                query = "select checksum, result from results where scene = ?"
                row = database.execute(query, [ref.content_key]).fetchone()
                return row[1] if row and row[0] == zlib.crc32(row[1]) else None

            new = [ref for ref in refs() if stored(ref) is None]
            tasks, progress = (
                list(batched(new, SCENES_PER_TASK)),
                Progress(label, len(new), "scenes"),
            )
            with Executor(len(new) // scenes_per_worker) as executor:
                for task, results in zip(tasks, executor.map(work, tasks), strict=True):
                    for ref, result in zip(task, map(msgspec.msgpack.encode, results), strict=True):
                        row = (ref.content_key, zlib.crc32(result), result)
                        database.execute("insert or replace into results values (?, ?, ?)", row)
                    database.commit()
                    progress.advance(len(task))
            decode = msgspec.msgpack.Decoder(self._kind).decode
            for batch in batched(refs(), SCENES_PER_TASK):
                yield [decode(stored(ref) or b"") for ref in batch]
