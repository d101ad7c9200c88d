"""Split groups: scenes that share a recording or a stretch of a moving track, wherever it lies.

Bare maps are joined by their lanes, and a derived scene to the one that it names. An id alone joins
nothing. Each scene gets a few keys, and scenes with a key in common are joined.
No pair is ever compared.
"""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from milemark.base.arrays import Array
from milemark.base.hashing import seed_of
from milemark.jit.compiler import compiled
from milemark.pipeline.cache.identity import (
    MIN_MOVE,
    SPAN,
    lane_shapes,
    track_shapes,
    without_suffix,
)
from milemark.scene import Scene

WINDOW = 15  # of so many successive keys the least is kept, so 2 s in common always share one
SHAPE_KEYS = 64  # the least so many of a scene's track shapes are kept
PARTS = 16  # keys are sorted a part at a time
_NO_KEY = 2**63 - 1
_ENTRY = np.dtype([("key", "<i8"), ("scene", "<i4")])


@compiled
def _stretch_keys(position: Array, valid: Array, origin: Array) -> Array:
    agents, steps = valid.shape
    found = np.empty(agents * steps, np.int64)
    count = 0
    keys = np.empty(steps, np.int64)
    for agent in range(agents):
        keys[:] = _NO_KEY
        for step in range(steps - SPAN):
            here = position[agent, step]
            there = position[agent, step + SPAN]
            moved = (there[0] - here[0]) ** 2 + (there[1] - here[1]) ** 2
            if valid[agent, step] and valid[agent, step + SPAN] and moved > MIN_MOVE**2:
                key = 0
                for metres in (
                    here[0] + origin[0],
                    here[1] + origin[1],
                    there[0] + origin[0],
                    there[1] + origin[1],
                ):
                    key = (key ^ key >> 29 ^ round(metres * 100)) * 0x2545F4914F6CDD1D
                keys[step] = key
        if keys.min() != _NO_KEY:
            for first in range(max(steps - SPAN - WINDOW, 0) + 1):
                least = keys[first : first + WINDOW].min()
                if least != _NO_KEY and (count == 0 or least != found[count - 1]):
                    found[count] = least
                    count += 1
    return found[:count]


def stretch_keys(scene: Scene, steps: slice = slice(None)) -> Array:
    """Return int64 [n]: keys of the moving tracks in the source's own coordinates.

    Unlike shapes, they need no neighbours, so they hold in a format that leaves agents out.
    """
    position, valid = (
        np.ascontiguousarray(array[:, steps])
        for array in (scene.agents.position, scene.agents.valid)
    )
    return _stretch_keys(position, valid, scene.origin)


def name_keys(**names: str) -> Array:
    """Return int64 [n]: a key for each kind of name that is not empty."""
    return np.array([seed_of(kind, name) >> 1 for kind, name in names.items() if name], np.int64)


def group_keys(scene: Scene) -> Array:
    """Return int64 [n]: the keys by which a scene is joined to others."""
    if len(scene.agents):
        shapes = np.unique(track_shapes(scene).keys)[:SHAPE_KEYS]
    else:
        shapes = lane_shapes(scene).keys
    names = name_keys(recording=scene.recording, parent=scene.derived_from)
    return np.concatenate([names, stretch_keys(scene), shapes])


class Grouper:
    """Collects keys on disk, so that memory does not grow with them."""

    def __init__(self, scratch: Path) -> None:
        self._files = [tempfile.TemporaryFile(dir=scratch) for _ in range(PARTS)]  # noqa: SIM115
        self._ids: list[str] = []
        self._parents: list[str] = []

    def add(self, ids: list[str], parents: list[str], keys: Sequence[bytes]) -> None:
        """Take the next scenes: their ids, the ids that they are derived from, and their keys."""
        self._write(np.arange(len(ids)) + len(self._ids), keys)
        self._ids += ids
        self._parents += parents

    def _join_parents(self) -> None:
        """Give each scene that others are derived from their key. A shared id may mean any."""
        parents = set(self._parents) - {""}
        named = [
            (scene, name)
            for scene, own in enumerate(self._ids if parents else ())
            for name in {own, without_suffix(own)} & parents
        ]
        keys = [name_keys(parent=name).tobytes() for _, name in named]
        self._write(np.array([scene for scene, _ in named], np.int64), keys)

    def _write(self, scenes: Array, keys: Sequence[bytes]) -> None:
        entries = np.empty(sum(map(len, keys)) // 8, _ENTRY)
        entries["key"] = np.frombuffer(b"".join(keys), "<i8")
        entries["scene"] = np.repeat(scenes, [len(k) // 8 for k in keys] or 0)
        part = (entries["key"] >> 20) % PARTS
        for number, file in enumerate(self._files):
            file.write(entries[part == number].tobytes())

    def groups(self) -> list[str]:
        """Return the name of each scene's group, in the order added.

        That is the lowest id of an original scene, even an absent one. The name decides the side of
        the split, so derived scenes never move it.
        """
        self._join_parents()
        derived = {own for own, parent in zip(self._ids, self._parents, strict=True) if parent}
        names = [
            (bool(parent), parent in derived, parent or own)
            for own, parent in zip(self._ids, self._parents, strict=True)
        ]
        leader = list(range(len(names)))

        def find(scene: int) -> int:
            while leader[scene] != scene:
                leader[scene] = leader[leader[scene]]
                scene = leader[scene]
            return scene

        for file in self._files:
            with file:
                file.seek(0)
                entries = np.frombuffer(file.read(), _ENTRY)
            _, first, same = np.unique(entries["key"], return_index=True, return_inverse=True)
            pairs = np.unique(
                entries["scene"][first][same].astype(np.int64) << 32 | entries["scene"]
            )
            for pair in pairs[pairs >> 32 != pairs & 0xFFFFFFFF].tolist():
                low, high = sorted(
                    (find(pair >> 32), find(pair & 0xFFFFFFFF)), key=names.__getitem__
                )
                leader[high] = low
        return [names[find(scene)][-1] for scene in range(len(names))]
