"""Cached features as a PyTorch data set."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch.utils.data import Dataset

from milemark.base.errors import MilemarkError
from milemark.base.shards import BlobPlace, read_blob, read_blobs
from milemark.features.batches import BatchedSample
from milemark.filters.splits import Split
from milemark.scene import track_id
from milemark.store.features import (
    FEATURES_FOLDER,
    decode_batch,
    decode_sample,
    read_feature_index,
    sample_id,
)
from milemark.store.outputs import checked_outputs
from milemark.store.selection import SELECTION_FILE, read_selection, scenes_of

SPLITS = ("train", "validation", "all")


def _demonstrated(index: pa.Table, selection: Path) -> pa.Table:
    """Return the rows of a feature index whose tracks are demonstrations."""
    rows = read_selection(selection)
    kept = [track_id(row.scene, agent) for row in rows for agent in row.demonstrations]
    tracks = pc.binary_join_element_wise(index["scene"], index["agent"], track_id("", ""))
    return index.filter(pc.is_in(tracks, pa.array(kept, pa.string())))


def _with_logs(index: pa.Table, selection: Path) -> pa.Table:
    """Leave out found failures and authored scenarios, whose egos have no future to imitate."""
    rows = read_selection(selection)
    left_out = [row.scene for row in rows if row.named and not row.demonstrations]
    return index.filter(pc.invert(pc.is_in(index["scene"], pa.array(left_out, pa.string()))))


class FeatureDataset(Dataset[dict[str, Any]]):
    """A PyTorch dataset of the features that a workspace has cached.

    There is one sample for each agent and anchor step. It is a dict of `scene_id`, `step` and the
    builders' tensors. The agents are the egos, or with `cache.samples: demonstrations` the tracks
    that the filter kept. No file stays open, so any number of DataLoader workers can share it.

    Args:
        workspace: The workspace's folder.
        split: "train" or "validation", as the filter split the scenes, or "all" that the cache
            holds.

    Example::

        samples = milemark.FeatureDataset("workspaces/demo", "train")
        for batch in DataLoader(samples, batch_size=64, shuffle=True):
            print(batch["ego_future"].shape)
    """

    def __init__(self, workspace: str | os.PathLike[str] = ".", split: str = "train") -> None:
        if split not in SPLITS:
            raise MilemarkError(f"The split is {split!r}, but must be one of {', '.join(SPLITS)}.")
        (self._folder,) = checked_outputs(workspace, f"cache/{FEATURES_FOLDER}")
        index = read_feature_index(self._folder).drop_columns("builders")
        if split != "all":
            (selection,) = checked_outputs(workspace, f"filter/{SELECTION_FILE}")
            index = index.filter(pc.is_in(index["scene"], scenes_of(selection, Split(split))))
            has_egos = index["agent"].null_count
            index = _with_logs(index, selection) if has_egos else _demonstrated(index, selection)
        if not len(index):
            raise MilemarkError(
                f"The split {split!r} of {Path(workspace).absolute()} has no features. See "
                "`milemark ledger`, and the settings cache.features and cache.anchor_step."
            )
        self._scenes = index["scene"].combine_chunks()
        self._agents = index["agent"].combine_chunks()
        self._steps = index["step"].to_numpy()
        shards = index["shard"].combine_chunks().dictionary_encode()
        self._shards = [self._folder / name for name in shards.dictionary.to_pylist()]
        self._shard_of = shards.indices.to_numpy()
        self._places = np.column_stack([index[name].to_numpy() for name in BlobPlace._fields])

    @property
    def scene_ids(self) -> list[str]:
        """The ids of the scenes that have a sample."""
        return self._scenes.unique().to_pylist()

    @property
    def ids(self) -> list[str]:
        """Each sample's id, as the ledger has it: SCENE@STEP, or SCENE/AGENT@STEP."""
        columns = (self._scenes.to_pylist(), self._agents.to_pylist(), self._steps.tolist())
        return list(map(sample_id, *columns))

    def __len__(self) -> int:
        return len(self._steps)

    def __getitem__(self, index: int) -> dict[str, Any]:
        row = int(index)
        blob = read_blob(self._shards[self._shard_of[row]], BlobPlace(*self._places[row].tolist()))
        labels = {"scene_id": self._scenes[row].as_py(), "step": int(self._steps[row])}
        return labels | {name: torch.tensor(array) for name, array in decode_sample(blob).items()}

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        """Return the samples of a DataLoader's batch, which are read and stacked together."""
        if type(self).__getitem__ is not FeatureDataset.__getitem__:  # a subclass changes them
            return [self[index] for index in indices]
        rows = np.array([range(len(self))[index] for index in indices])
        blobs = [b""] * len(rows)
        for shard in np.unique(self._shard_of[rows]).tolist():
            slots = np.flatnonzero(self._shard_of[rows] == shard)
            found = read_blobs(self._shards[shard], self._places[rows[slots]].tolist())
            for slot, blob in zip(slots.tolist(), found, strict=True):
                blobs[slot] = blob
        arrays = decode_batch(blobs)
        if arrays is None:
            return [self[index] for index in indices]
        batch = {"scene_id": self._scenes.take(rows).to_pylist()}
        batch |= {k: torch.from_numpy(v) for k, v in ({"step": self._steps[rows]} | arrays).items()}
        return [BatchedSample(batch, row) for row in range(len(rows))]
