"""Stored episodes as a `tf.data.Dataset` of masked windows."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from milemark.base.arrays import Array, owners, starts
from milemark.base.errors import check_range
from milemark.store.episodes import Episodes
from milemark.tf.stored import stored_episodes, tensorflow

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
