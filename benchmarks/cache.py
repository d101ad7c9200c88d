"""Reading and caching Waymo Scenario records, beside the protobuf runtime with a Python loop."""

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from tests.support.protos import Scenario, payloads

import milemark
from benchmarks import commands
from benchmarks.corpus import real_payloads, write_corpus


def baseline(path: Path) -> None:
    """Into arrays, as converters do it. It checks no checksum and cleans nothing."""
    for payload in payloads(path.read_bytes()):
        scenario = Scenario.FromString(payload)
        np.array(
            [
                [
                    (s.x, s.y, s.z, s.length, s.width, s.height, s.heading, s.vx, s.vy, s.valid)
                    for s in track.states
                ]
                for track in scenario.tracks
            ]
        )
        for feature in scenario.features:
            kind = feature.WhichOneof("which")
            body = getattr(feature, kind)
            np.array(
                [(p.x, p.y, p.z) for p in ([body.position] if kind == "stop_sign" else body.points)]
            )
        lights = (light for frame in scenario.frames for light in frame.lights)
        np.array(
            [(s.lane, s.state, s.stop_point.x, s.stop_point.y, s.stop_point.z) for s in lights]
        )


def ours(path: Path) -> None:
    for _ in milemark.read(path):
        pass


def seconds(function: Callable[[Path], None], path: Path) -> float:
    started = time.perf_counter()
    function(path)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("records", type=Path, help="a folder of real Scenario TFRecords")
    parser.add_argument("--scenes", type=int, default=2000, help="for the stage; 0 skips it")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        originals = real_payloads(arguments.records)
        (sample,) = write_corpus(root / "sample", originals, 20).iterdir()
        ours(sample)
        pairs = [(seconds(baseline, sample) / 20, seconds(ours, sample) / 20) for _ in range(9)]
        slow, fast = map(statistics.median, zip(*pairs, strict=True))
        ratio = statistics.median(a / b for a, b in pairs)
        print(
            f"reading: baseline {slow * 1e3:.1f} ms a scene, ours {fast * 1e3:.2f} ms: {ratio:.1f}x"
        )
        if not arguments.scenes:
            return
        corpus = write_corpus(root / "corpus", originals, arguments.scenes)
        costs = {}
        for name, source, workers in (
            ("compile", sample, 1),
            ("one", corpus, 1),
            ("two", corpus, 2),
        ):
            commands.milemark("init", name, cwd=root)
            costs[name] = commands.milemark(
                "run", source, "--until", "cache", cwd=root / name, workers=workers
            )
        kept = json.loads((root / "two/outputs/cache/metrics.json").read_text())["scenes"]
        one = costs["one"].seconds
        two = costs["two"].seconds
        print(
            f"`milemark run --until cache` in a new workspace, {kept:,} of {arguments.scenes:,} "
            "scenes kept:"
        )
        print(f"  one core {one:.1f} s: {slow * kept / one:.2f}x the baseline's bare reading")
        print(f"  two cores {two:.1f} s: {one / two:.2f}x one")
        for part in ("scenes", "features"):
            size = sum(
                path.stat().st_size for path in (root / "two/outputs/cache" / part).iterdir()
            )
            print(f"  {part}: {size / kept / 1e3:.1f} kB a scene")


if __name__ == "__main__":
    main()
