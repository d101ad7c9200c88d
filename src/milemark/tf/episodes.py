"""Episodes as SequenceExample TFRecords. It needs neither TensorFlow nor PyTorch."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from milemark.base.arrays import starts
from milemark.readers.encoding import sequence_example
from milemark.readers.tfrecord import frame
from milemark.store.episodes import Episodes
from milemark.tf.stored import stored_episodes


def _records(shard: Episodes) -> Iterator[bytes]:
    for episode, (first, stop) in zip(shard.ids, pairwise(starts(shard.steps)), strict=True):
        columns = {key: column[first:stop] for key, column in shard.columns.items()}
        yield frame(sequence_example(columns, episode))


def export_episodes(workspace: Path, split: str, folder: Path) -> int:
    """Write a TFRecord file for each shard, without TensorFlow. Return the number of episodes."""
    store = stored_episodes(workspace, split)
    folder.mkdir()
    count = 0
    for number, shard in enumerate(store.shards()):
        with (folder / f"{split}.tfrecord-{number:05d}-of-{len(store):05d}").open("wb") as file:
            file.writelines(_records(shard))
        count += len(shard.ids)
    return count
