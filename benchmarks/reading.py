"""The time to read a scene of each format, beside the bare parsing of its file."""

import argparse
import json
import pickle
import sqlite3
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
from lxml import etree
from tests.support.protos import Example, payloads

import milemark
from benchmarks.cache import baseline as protobuf_into_arrays
from milemark.readers.sources import source_files

ROUNDS = 5


class _TrustingUnpickler(pickle.Unpickler):
    """Builds NumPy's arrays as `pickle.load` does. It gets only files that Milemark has read."""

    def find_class(self, module: str, name: str) -> Any:
        return dict if name == "ScenarioDescription" else super().find_class(module, name)


def _unpickle(path: Path) -> None:
    with path.open("rb") as file:
        _TrustingUnpickler(file).load()


def _select_boxes(path: Path) -> None:
    uri = f"{path.absolute().as_uri()}?mode=ro&immutable=1"
    with closing(sqlite3.connect(uri, uri=True)) as database:
        database.execute("select * from lidar_box").fetchall()


BARE: dict[str, tuple[str, Callable[[Path], object]]] = {
    "waymo-scenario": ("protobuf into arrays", protobuf_into_arrays),
    "waymo-example": ("protobuf", lambda p: [*map(Example.FromString, payloads(p.read_bytes()))]),
    "gpudrive-json": ("json.loads", lambda path: json.loads(path.read_bytes())),
    "scenarionet": ("unpickling", _unpickle),
    "nuplan": ("selecting the boxes", _select_boxes),
    "argoverse2": ("Parquet, without the map", pq.read_table),
    "commonroad": ("lxml", etree.parse),
    "opendrive": ("lxml", etree.parse),
}


def _read(path: Path) -> list[str]:
    """Read a file, and return the format of each of its scenes."""
    return [scene.format for scene in milemark.read(path, on_problem=lambda _: None)]


def _seconds(function: Callable[[Path], object], paths: list[Path]) -> float:
    started = time.process_time()
    for path in paths:
        function(path)
    return time.process_time() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", type=Path, nargs="+", help="folders of real logs")
    files = defaultdict(list)
    scenes: dict[str, int] = defaultdict(int)
    for source in parser.parse_args().sources:
        for file in source_files(source):
            try:
                formats = _read(file.path)
            except milemark.MilemarkError:  # a map, or no log
                continue
            files[formats[0]].append(file.path)
            scenes[formats[0]] += len(formats)
    for name, paths in files.items():
        what, bare = BARE[name]
        rounds = [(_seconds(_read, paths), _seconds(bare, paths)) for _ in range(ROUNDS)]
        ours, theirs = (
            statistics.median(s) * 1e3 / scenes[name] for s in zip(*rounds, strict=True)
        )
        print(
            f"{name}: {scenes[name]:,} scenes, {ours:.2f} ms each; "
            f"{ours / theirs:.2f} times {what} ({theirs:.2f} ms)"
        )


if __name__ == "__main__":
    main()
