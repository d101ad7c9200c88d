"""The viewer's times on many scenes: copies, under new ids, of those of `evaluate --output DIR`.

All the copies are in the table, and the first 2,000 are evaluated, as by default.
"""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from milemark.cli.viewing import open_viewer
from milemark.pipeline.config import EvaluateConfig

_ID_COLUMNS = {
    "cache/scenes/index.parquet": ["id"],
    "cache/ledger.parquet": ["id"],
    "filter/ledger.parquet": ["id", "parent"],
    "filter/tags.parquet": ["scene"],
    "evaluate/agents.parquet": ["scene", "track"],
    "evaluate/rollouts.parquet": ["scene"],
}


def multiply(path: Path, columns: list[str], copies: int) -> None:
    with pq.ParquetFile(path) as file:
        groups = [file.read_row_group(number) for number in range(file.num_row_groups)]
    with pq.ParquetWriter(path, groups[0].schema) as writer:
        for copy in range(copies):
            for table in groups:
                for name in columns:
                    renamed = pc.binary_join_element_wise(
                        pa.scalar(f"{copy:04d}"), table[name], "-"
                    )
                    table = table.set_column(table.schema.get_field_index(name), name, renamed)
                writer.write_table(table)


def timed(name: str, work):
    started = time.process_time()
    result = work()
    print(f"{name}: {time.process_time() - started:.2f} s")
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("evaluation", type=Path, metavar="DIR")
    parser.add_argument("--scenes", type=int, default=20_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(shutil.copytree(options.evaluation, Path(temporary, "copy")))
        given = pq.read_metadata(folder / "cache/scenes/index.parquet").num_rows
        for name, columns in _ID_COLUMNS.items():
            wanted = EvaluateConfig().max_scenes if name.startswith("evaluate") else options.scenes
            multiply(folder / name, columns, -(-wanted // given))
        viewer = timed("start", lambda: open_viewer(folder))
        query = {"driver": timed("summary", lambda: viewer.summary({}))["drivers"][0]}
        query["mode"] = "log_replay"
        page = timed("first page", lambda: viewer.tracks(query))
        for more in (
            {"tag": "left"},
            {"reason": "filter.track.kept"},
            {"text": "ab"},
            {"unit": "scene"},
        ):
            for name in ("first", "next"):
                timed(f"{name} page with {more}", lambda more=more: viewer.tracks(query | more))
        for name, row in zip(("first drive", "next drive"), page["rows"], strict=False):
            timed(name, lambda row=row: viewer.scene(query | row))
        print(f"{page['total']:,} tracks; {psutil.Process().memory_info().rss / 1e6:,.0f} MB")


if __name__ == "__main__":
    main()
