"""Each stage's time and peak memory at two corpus sizes, and `explain` on a very large ledger."""

import argparse
import os
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks import commands
from benchmarks.corpus import real_payloads, write_corpus
from milemark.base.files import remove_tree
from milemark.ledger.accounting import ROW_GROUP, SCHEMA


def evict(corpus: Path) -> None:
    """From the page cache, so that a small corpus comes from the disk as a large one must."""
    for path in corpus.iterdir():
        with path.open("rb") as file:
            os.fsync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def run(root: Path, originals: list[bytes], scenes: int) -> dict[str, tuple[float, float]]:
    """Seconds and megabytes by stage."""
    corpus, workspace = write_corpus(root / "corpus", originals, scenes), root / str(scenes)
    evict(corpus)
    commands.milemark("init", workspace, cwd=root)
    memory = commands.milemark("run", corpus, cwd=workspace).stage_megabytes
    remove_tree(corpus)
    with closing(sqlite3.connect(workspace / ".milemark/milemark.db")) as database:
        seconds = database.execute("select stage, seconds from stage_runs order by started")
        return {stage: (time, memory.get(stage, float("nan"))) for stage, time in seconds}


def enlarge_ledger(path: Path, rows: int) -> str:
    """Replace a filter ledger by one of made-up scenes of 64 tracks. Returns one track's id."""
    path.unlink()
    with pq.ParquetWriter(path, SCHEMA, compression="zstd") as writer:
        for first in range(0, rows, ROW_GROUP):
            number = np.arange(first, first + ROW_GROUP)
            scene = pc.utf8_lpad(pa.array(number // 64 * 7919).cast(pa.string()), 16, "0")
            track = pc.binary_join_element_wise(scene, pa.array(number % 64).cast(pa.string()), "/")
            fate = (
                pa.repeat(text, ROW_GROUP) for text in ("dropped", "goal_too_near", "it stands")
            )
            writer.write_table(
                pa.table(
                    [pa.repeat("track", ROW_GROUP), track, scene, *fate, 0 * number], schema=SCHEMA
                )
            )
    return track[0].as_py()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("records", type=Path, help="a folder of real Scenario TFRecords")
    parser.add_argument("--scenes", type=int, default=2000, help="and ten times as many: 1 MB each")
    parser.add_argument("--ledger-rows", type=int, default=30_000_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        root, originals, scenes = (
            Path(temporary),
            real_payloads(arguments.records),
            arguments.scenes,
        )
        run(root, originals, 20)  # compiles the kernels
        small, large = run(root, originals, scenes), run(root, originals, 10 * scenes)
        for stage, (seconds, memory) in small.items():
            more_seconds, more_memory = large[stage]
            print(
                f"{stage:9} {seconds:6.1f} s -> {more_seconds:6.1f} s "
                f"({more_seconds / seconds:4.1f}x)"
                f"  {memory:5.0f} MB -> {more_memory:5.0f} MB ({more_memory / memory:.2f}x)"
            )
        workspace = root / str(10 * scenes)
        print(f"output files: {sum(path.is_file() for path in (workspace / 'outputs').rglob('*'))}")
        track = enlarge_ledger(workspace / "outputs/filter/ledger.parquet", arguments.ledger_rows)
        seconds = commands.milemark("explain", track, cwd=workspace).seconds
        print(f"explain on {arguments.ledger_rows:,} rows: {seconds:.2f} s")


if __name__ == "__main__":
    main()
