"""A workspace's stored episodes, and TensorFlow itself, which is an extra."""

import os
from pathlib import Path
from typing import Any

from milemark.base.errors import MilemarkError
from milemark.base.tables import require_file
from milemark.filters.splits import Split
from milemark.store.episodes import EPISODES_FOLDER, EpisodeStore
from milemark.store.selection import SELECTION_FILE
from milemark.traces.store import SelectedEpisodes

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
    outputs = workspace.absolute() / "outputs"
    store: EpisodeStore
    if (outputs / "cache" / EPISODES_FOLDER).exists():
        selection = require_file(outputs / "filter" / SELECTION_FILE, "filter")
        store = SelectedEpisodes(outputs / "cache" / EPISODES_FOLDER, selection, SPLITS[split])
    else:
        store = EpisodeStore(require_file(outputs / "rollout" / EPISODES_FOLDER, "train"))
    if not len(store) or (split == "validation" and not isinstance(store, SelectedEpisodes)):
        raise MilemarkError(f"{workspace} has no stored episode in the split {split!r}.")
    return store
