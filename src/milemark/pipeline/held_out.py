"""Recognising the scenes and the roads that a policy was trained on, wherever they turn up again.

A scene counts as trained on by the rule that forms split groups. To stay small, a policy keeps only
a few keys of each training scene, and they are looked for among all the keys of a scored one.
Another cut of a recording that has no name is sure to be recognised if it lies in the same
coordinates, and holds a training scene's first or last 2 s, or any 4 s of it.
"""

from collections.abc import Collection
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from milemark.base.arrays import Array
from milemark.execution.executor import Executor
from milemark.filters.splits import Split
from milemark.learn.policy_file import TrainingGroups
from milemark.pipeline.cache.groups import WINDOW, name_keys, stretch_keys
from milemark.pipeline.cache.identity import SPAN, lane_shapes, track_shapes, without_suffix
from milemark.pipeline.output import batched
from milemark.scene import Scene
from milemark.store.scenes import SceneRef, SceneStore
from milemark.store.selection import read_selection

PIECE_STEPS = SPAN + WINDOW  # a track's key in so many steps is a key of any scene that holds them
MAX_KEYS_PER_PIECE = 8  # more than one, since another format may leave some agents out
SHAPES_PER_KEY = 3  # track shapes of a scene, for each key of a piece
SCENES_AT_ONE_KEY = 50_000  # from this many on, a scene of 9 s takes 72 bytes
LANE_KEYS = 2_000_000  # that the logs share out, which is all of them up to some 20,000 scenes
MIN_LANES_PER_SCENE = 8
SCENES_PER_TASK = 64
SCENES_PER_WORKER = 4096


def _own_ids(scene: Scene) -> list[str]:
    """Return the ids by which a derived scene may name this one."""
    return list(dict.fromkeys([scene.id, without_suffix(scene.id)]))


def remembered_keys(scene: Scene, keys_per_piece: int) -> Array:
    """Return the keys of a scene's names and tracks that a policy keeps, int64 [n]."""
    keys = [name_keys(id=name) for name in _own_ids(scene)]
    keys.append(name_keys(recording=scene.recording, parent=scene.derived_from))
    last = max(scene.steps - PIECE_STEPS, 0)
    for first in [*range(0, last, PIECE_STEPS), last]:
        piece = slice(first, first + PIECE_STEPS)
        keys.append(np.unique(stretch_keys(scene, piece))[:keys_per_piece])
    shapes = track_shapes(scene)
    sturdiest = shapes.keys[np.argsort(-shapes.margins, kind="stable")]
    return np.concatenate([*keys, sturdiest[: SHAPES_PER_KEY * keys_per_piece]])


def remembered_roads(scene: Scene, lanes: int) -> Array:
    """Return the keys of so many of a log's lanes, or of all of a bare map's.

    The least keys are taken, so that scenes on the same roads tend to keep the same ones.
    """
    return np.unique(lane_shapes(scene).keys)[: lanes if len(scene.agents) else None]


def _memory_of(refs: list[SceneRef], scenes: int) -> TrainingGroups:
    """Return what a policy keeps of these among so many training scenes."""
    keys_per_piece = int(np.clip(SCENES_AT_ONE_KEY // scenes, 1, MAX_KEYS_PER_PIECE))
    lanes = max(LANE_KEYS // scenes, MIN_LANES_PER_SCENE)
    keys, roads = [], []
    for scene in map(SceneRef.load, refs):
        keys.append(remembered_keys(scene, keys_per_piece))
        roads.append(remembered_roads(scene, lanes))
    return TrainingGroups.of(keys, roads)


def training_groups(
    scenes_folder: Path, selection: Path, maps: Collection[str] = ()
) -> TrainingGroups:
    """Return the keys of every scene in a group that has a demonstration on the training side.

    The scenes in `maps`, on whose roads training generates traffic, count too.
    """
    store = SceneStore(scenes_folder)
    taught = [
        row.scene
        for row in read_selection(selection)
        if row.split is not Split.VALIDATION and (row.practised or row.is_map or row.scene in maps)
    ]
    index = store.index
    groups = index["group"].filter(pc.is_in(index["id"], pa.array(taught, pa.string())))
    rows = index.filter(pc.is_in(index["group"], groups))
    tasks = batched(store.refs(rows), SCENES_PER_TASK)
    with Executor(len(rows) // SCENES_PER_WORKER) as executor:
        parts = list(executor.map(partial(_memory_of, scenes=len(rows)), tasks))
    roads = [part.roads for part in parts if part.roads is not None]
    return TrainingGroups.of([part.keys for part in parts], roads)


def _is_in_a_training_group(scene: Scene, groups: TrainingGroups) -> bool:
    keys = [name_keys(parent=name) for name in _own_ids(scene)]
    parent = scene.derived_from
    keys.append(name_keys(recording=scene.recording, id=parent, parent=parent))
    keys += [stretch_keys(scene), track_shapes(scene).keys]
    return bool(groups.contains(np.concatenate(keys)).any())


def has_seen_roads(scene: Scene, groups: TrainingGroups) -> bool:
    """Tell whether a scene's map is known to share a road with a training scene."""
    if groups.roads is None and not len(scene.agents):  # such a file knows a map by its name alone
        return bool(groups.contains(name_keys(id=scene.id)).any())
    return groups.has_road(lane_shapes(scene).keys) or _is_in_a_training_group(scene, groups)


def was_trained_on(scene: Scene, groups: TrainingGroups) -> bool:
    """Tell whether a log is known to be in a training group, or a bare map to be on seen roads."""
    return (_is_in_a_training_group if len(scene.agents) else has_seen_roads)(scene, groups)
