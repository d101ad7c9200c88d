"""A workspace's episodes for TensorFlow: as a `tf.data.Dataset`, and as TFRecords."""

import os
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from milemark.base.arrays import Array, owners, starts
from milemark.base.errors import MilemarkError, check_range
from milemark.filters.splits import Split
from milemark.readers.encoding import sequence_example
from milemark.readers.tfrecord import frame
from milemark.store.episodes import EPISODES_FOLDER, Episodes, EpisodeStore
from milemark.store.outputs import checked_outputs
from milemark.store.selection import SELECTION_FILE
from milemark.store.traces import SelectedEpisodes

SPLITS = {"train": Split.TRAIN, "validation": Split.VALIDATION, "all": None}


def tensorflow() -> Any:
    """Import TensorFlow, or say how to install it."""
    os.environ.setdefault("NO_GCE_CHECK", "true")  # or it asks a cloud's metadata server who it is
    try:
        import tensorflow
    except ModuleNotFoundError as error:
        raise MilemarkError(
            'This needs TensorFlow. In Milemark\'s checkout, run: pip install ".[tensorflow]"'
        ) from error
    return tensorflow


def stored_episodes(workspace: Path, split: str) -> EpisodeStore:
    """Return a split of the filtered traces, or of the rollout's episodes. It is never empty."""
    if split not in SPLITS:
        raise MilemarkError(f"The split is {split!r}, but must be one of {', '.join(SPLITS)}.")
    cached = f"cache/{EPISODES_FOLDER}"
    store: EpisodeStore
    if (workspace / "outputs" / cached).exists():
        episodes, selection = checked_outputs(workspace, cached, f"filter/{SELECTION_FILE}")
        store = SelectedEpisodes(episodes, selection, SPLITS[split])
    else:
        (episodes,) = checked_outputs(workspace, f"rollout/{EPISODES_FOLDER}")
        store = EpisodeStore(episodes)
    if not len(store) or (split == "validation" and not isinstance(store, SelectedEpisodes)):
        raise MilemarkError(f"{workspace} has no stored episode in the split {split!r}.")
    return store


STEPS_AT_ONCE = 4096


def _padded(values: Array, mask: Array) -> Array:
    """Return [windows, length, ...], with `values` where `mask` is True and zeros elsewhere."""
    dtype = np.float32 if values.dtype.kind == "f" else values.dtype
    table = np.zeros((*mask.shape, *values.shape[1:]), dtype)
    table[mask] = values
    return table


def windows(episodes: Episodes, length: int) -> Iterator[dict[str, Any]]:
    """Yield batches of windows of `length` steps. An episode's last window is padded with zeros."""
    first_step = starts(episodes.steps)
    first_window = starts(-(-episodes.steps // length))
    episode_of = owners(first_window)
    batch_size = max(STEPS_AT_ONCE // length, 1)
    for first in range(0, len(episode_of), batch_size):
        episode = episode_of[first : first + batch_size]
        window_in_episode = first + np.arange(len(episode)) - first_window[episode]
        step = window_in_episode[:, None] * length + np.arange(length)
        mask = step < episodes.steps[episode, None]
        rows = (first_step[episode, None] + step)[mask]
        ids = np.array([episodes.ids[number].encode() for number in episode], object)
        steps = {key: _padded(column[rows], mask) for key, column in episodes.columns.items()}
        yield {"episode": ids, "mask": mask, "steps": steps}


def dataset(workspace: str | os.PathLike[str] = ".", split: str = "train", window: int = 16) -> Any:
    """Return a `tf.data.Dataset` that makes one pass over the episodes, in windows of steps.

    An element is `{"episode": id, "mask": [window], "steps": {key: [window, ...]}}`. A window never
    spans two episodes. An empty selection raises at once, so `.repeat()` cannot hang.

    Args:
        workspace: The workspace's folder.
        split: The side of the split, such as "train".
        window: The number of steps in a window. An episode's last is padded with zeros and masked.

    Example::

        windows = milemark.tf.dataset(".", "train", window=16).shuffle(1000).batch(32).repeat()
    """
    check_range("window", window, 1, 10**6)
    store = stored_episodes(Path(workspace), split)
    keys = store.common_columns()
    tf = tensorflow()

    def batches() -> Iterator[dict[str, Any]]:
        for shard in store.shards(keys):
            yield from windows(shard, window)

    spec = tf.nest.map_structure(
        lambda a: tf.TensorSpec((None, *a.shape[1:]), tf.as_dtype(a.dtype)), next(batches())
    )
    return tf.data.Dataset.from_generator(batches, output_signature=spec).unbatch()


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
