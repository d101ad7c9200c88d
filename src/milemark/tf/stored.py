"""A workspace's stored episodes, and TensorFlow itself, which is an extra."""

import os
from pathlib import Path
from typing import Any

from milemark.base.errors import MilemarkError
from milemark.filters.splits import Split
from milemark.store.episodes import EPISODES_FOLDER, EpisodeStore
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
