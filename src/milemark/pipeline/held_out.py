"""Recognising the scenes that a policy was trained on, wherever they turn up again.

A scene counts as trained on by the rule that forms split groups: it shares an id, a recording or a
stretch of a moving track with a training scene. To stay small, a policy keeps only a few of the
stretches in each piece of 2 s. So another cut of a recording that has no name is recognised if it
holds a training scene's first or last 2 s, or any 4 s of it.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from milemark.base.arrays import Array
from milemark.execution.executor import Executor
from milemark.filters.splits import Split
from milemark.learn.training_groups import TrainingGroups
from milemark.pipeline.cache.groups import SPAN, WINDOW, group_keys
from milemark.pipeline.output import batched
from milemark.scene import Scene
from milemark.store.scenes import SceneRef, SceneStore
from milemark.store.selection import read_selection

PIECE_STEPS = SPAN + WINDOW  # a track's key in so many steps is a key of any scene that holds them
MAX_KEYS_PER_PIECE = 8  # more than one, since another format may leave some agents out
SCENES_AT_ONE_KEY = 50_000  # from this many on, a scene of 9 s takes 48 bytes
SCENES_PER_TASK = 64
SCENES_PER_WORKER = 4096


def _piece_keys(scene: Scene, first: int, stop: int) -> Array:
    position = np.ascontiguousarray(scene.agents.position[:, first:stop])
    valid = np.ascontiguousarray(scene.agents.valid[:, first:stop])
    return group_keys(replace(scene, agents=replace(scene.agents, position=position, valid=valid)))


def remembered_keys(scene: Scene, keys_per_piece: int) -> Array:
    """Return the group keys of a scene that a policy keeps, int64 [n]."""
    names = _piece_keys(scene, 0, 1)  # a single step has no stretch
    last = max(scene.steps - PIECE_STEPS, 0)
    keys = [names]
    for first in [*range(0, last, PIECE_STEPS), last]:
        stretches = np.setdiff1d(_piece_keys(scene, first, first + PIECE_STEPS), names)
        keys.append(stretches[:keys_per_piece])
    return np.concatenate(keys)


def _keys_of(refs: list[SceneRef], keys_per_piece: int) -> Array:
    return np.concatenate([remembered_keys(ref.load(), keys_per_piece) for ref in refs])


def training_groups(scenes_folder: Path, selection: Path) -> TrainingGroups:
    """Return the keys of every scene in a group that has a demonstration on the training side."""
    store = SceneStore(scenes_folder)
    taught = [
        row.scene
        for row in read_selection(selection)
        if row.split is not Split.VALIDATION and (row.demonstrations or row.is_map)
    ]
    index = store.index
    groups = index["group"].filter(pc.is_in(index["id"], pa.array(taught, pa.string())))
    rows = index.filter(pc.is_in(index["group"], groups))
    keys_per_piece = int(np.clip(SCENES_AT_ONE_KEY // max(len(rows), 1), 1, MAX_KEYS_PER_PIECE))
    tasks = batched(store.refs(rows), SCENES_PER_TASK)
    with Executor(len(rows) // SCENES_PER_WORKER) as executor:
        return TrainingGroups.of(
            executor.map(partial(_keys_of, keys_per_piece=keys_per_piece), tasks)
        )


def was_trained_on(scene: Scene, groups: TrainingGroups) -> bool:
    return bool(groups.contains(group_keys(scene)).any())
