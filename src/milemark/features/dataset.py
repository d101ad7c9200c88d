"""Cached features as a PyTorch data set."""

import os
from pathlib import Path
from typing import Any

import pyarrow.compute as pc
import torch
from torch.utils.data import Dataset

from milemark.base.errors import MilemarkError
from milemark.base.shards import Place, read_blob
from milemark.filters.splits import Split
from milemark.store.features import FEATURES_FOLDER, decode_sample, read_feature_index
from milemark.store.outputs import checked_outputs
from milemark.store.selection import SELECTION_FILE, scenes_of

SPLITS = ("train", "validation", "all")


class FeatureDataset(Dataset[dict[str, Any]]):
    """One sample for each scene and anchor: `scene_id`, `step` and the builders' tensors.

    `split` is the filter's "train" or "validation", or "all" that the cache holds. No file stays
    open, so any number of DataLoader workers can share it.
    """

    def __init__(self, workspace: str | os.PathLike[str] = ".", split: str = "train") -> None:
        if split not in SPLITS:
            raise MilemarkError(f"The split is {split!r}, but must be one of {', '.join(SPLITS)}.")
        (self._folder,) = checked_outputs(workspace, f"cache/{FEATURES_FOLDER}")
        index = read_feature_index(self._folder).drop_columns("builders")
        if split != "all":
            (selection,) = checked_outputs(workspace, f"filter/{SELECTION_FILE}")
            index = index.filter(pc.is_in(index["scene"], scenes_of(selection, Split(split))))
        if not len(index):
            raise MilemarkError(
                f"The split {split!r} of {Path(workspace).absolute()} has no features. See "
                "`milemark ledger`, and the settings cache.features and cache.anchor_step."
            )
        self._index = index.combine_chunks()

    def __len__(self) -> int:
        return len(self._index)

    def __getitem__(self, index: int) -> dict[str, Any]:
        scene, step, shard, *place = (column[int(index)].as_py() for column in self._index.columns)
        arrays = decode_sample(read_blob(self._folder / shard, Place(*place)))
        return {"scene_id": scene, "step": step} | {k: torch.tensor(v) for k, v in arrays.items()}
