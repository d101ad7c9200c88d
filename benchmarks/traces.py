"""Reading and filtering inlining-shaped traces, beside a tf.data pipeline that parses and filters.

Ours is the whole command, with start-up, hashing and writing. tf.data's start-up is not counted,
and it keeps nothing. It is timed a record at a time, as MLGO reads, and in batches.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import tensorflow as tf

from benchmarks import commands
from milemark.traces.config import TraceDemoConfig
from milemark.traces.demo import FEATURES, write_traces

MIN_STEPS, BATCH = 3, 64
SPEC = {
    key: tf.io.FixedLenSequenceFeature([], tf.int64) for key in (*FEATURES, "inlining_decision")
}
SPEC["reward"] = tf.io.FixedLenSequenceFeature([], tf.float32)


def singly(records: tf.data.Dataset) -> int:
    parsed = records.map(
        lambda record: tf.io.parse_single_sequence_example(record, sequence_features=SPEC)[1],
        num_parallel_calls=tf.data.AUTOTUNE,
    )
    kept = parsed.filter(lambda steps: tf.size(steps["reward"]) >= MIN_STEPS)
    return int(kept.reduce(0, lambda count, _: count + 1))


def batched(records: tf.data.Dataset) -> int:
    def long_enough(batch: tf.Tensor) -> dict[str, tf.Tensor]:
        _, steps, lengths = tf.io.parse_sequence_example(batch, sequence_features=SPEC)
        keep = tf.where(lengths["reward"] >= MIN_STEPS)[:, 0]
        return {key: tf.gather(values, keep) for key, values in steps.items()}

    kept = records.batch(BATCH).map(long_enough, num_parallel_calls=tf.data.AUTOTUNE)
    return int(kept.reduce(0, lambda count, steps: count + tf.shape(steps["reward"])[0]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=100_000)
    episodes = parser.parse_args().episodes
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        write_traces(root / "all", TraceDemoConfig(episodes=episodes))
        (root / "all/awkward.tfrecord").unlink()  # tf.data would stop at it
        files = sorted((root / "all").iterdir())
        for name, sources in (("compile", files[:1]), ("tenth", files[::10]), ("whole", files)):
            commands.milemark("init", name, "--template", "traces", cwd=root)
            rule = f"--set=filter.min_steps={MIN_STEPS}"
            cost = commands.milemark("run", *sources, rule, "--until", "filter", cwd=root / name)
            summary = json.loads((root / name / "outputs/filter/summary.json").read_text())
            if name != "compile":
                kept = summary["counts"]["episode"]["kept"]
                print(f"ours: {kept:,} kept, {cost.seconds:.1f} s, {cost.peak_megabytes:,.0f} MB")
        for parse in (singly, batched):
            started = time.perf_counter()
            kept = parse(tf.data.TFRecordDataset(list(map(str, files))))
            seconds = time.perf_counter() - started
            print(
                f"tf.data, {parse.__name__}: {kept:,} kept, {seconds:.1f} s; "
                f"ours is {seconds / cost.seconds:.2f}x"
            )


if __name__ == "__main__":
    main()
