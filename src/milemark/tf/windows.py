"""Stored episodes as a `tf.data.Dataset` of masked windows."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from milemark.base.arrays import Array, owners, starts
from milemark.base.errors import check_range
from milemark.store.episodes import Episodes
from milemark.tf.stored import common_columns, stored_episodes, tensorflow

WINDOWS_AT_ONCE = 4096


def _filled(values: Array, mask: Array) -> Array:
    table = np.zeros(
        (*mask.shape, *values.shape[1:]), np.float32 if values.dtype.kind == "f" else values.dtype
    )
    table[mask] = values
    return table


def windows(episodes: Episodes, length: int) -> Iterator[dict[str, Any]]:
    """Each episode from its start, in windows of `length` steps; its last is filled up with
    zeros.
    """
    first_step, first_window = starts(episodes.steps), starts(-(-episodes.steps // length))
    episode_of = owners(first_window)
    for first in range(0, len(episode_of), max(WINDOWS_AT_ONCE // length, 1)):
        episode = episode_of[first : first + max(WINDOWS_AT_ONCE // length, 1)]
        step = (first + np.arange(len(episode)) - first_window[episode])[
            :, None
        ] * length + np.arange(length)
        mask = step < episodes.steps[episode, None]
        rows = (first_step[episode, None] + step)[mask]
        ids = np.array([episodes.ids[e].encode() for e in episode], object)
        yield {
            "episode": ids,
            "mask": mask,
            "steps": {key: _filled(column[rows], mask) for key, column in episodes.columns.items()},
        }


def dataset(workspace: str | os.PathLike[str] = ".", split: str = "train", window: int = 16) -> Any:
    """One pass, in order, of `{"episode": id, "mask": [window], "steps": {key: [window, ...]}}`.

    An empty selection raises here and now, so `.repeat()` can never spin on nothing.
    """
    check_range("window", window, 1, 10**6)
    store, tf = stored_episodes(Path(workspace), split), tensorflow()
    keys = common_columns(store)

    def batches() -> Iterator[dict[str, Any]]:
        for shard in store.shards(keys):
            yield from windows(shard, window)

    spec = tf.nest.map_structure(
        lambda a: tf.TensorSpec((None, *a.shape[1:]), tf.as_dtype(a.dtype)), next(batches())
    )
    return tf.data.Dataset.from_generator(batches, output_signature=spec).unbatch()
