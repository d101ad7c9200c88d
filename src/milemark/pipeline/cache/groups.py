"""Split groups: scenes that share an id, a recording or a stretch of a moving track.

Each scene gets a few keys, and scenes with a key in common are joined. No pair is ever compared.
"""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from milemark.base.arrays import Array
from milemark.base.hashing import seed_of
from milemark.jit.compiler import compiled
from milemark.scene import Scene

SPAN = 5  # steps between the two positions that make a key
MIN_MOVE = 1.0  # metres over that span: parked cars are in many recordings
WINDOW = 15  # of so many successive keys the least is kept, so 2 s in common always share one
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


def group_keys(scene: Scene) -> Array:
    """int64 [n]."""
    names = [("id", scene.id)] + [("recording", scene.recording)] * bool(scene.recording)
    stretches = _stretch_keys(scene.agents.position, scene.agents.valid, scene.origin)
    return np.concatenate([np.array([seed_of(*name) >> 1 for name in names], np.int64), stretches])


class Grouper:
    """Collects keys on disk, so that memory does not grow with them."""

    def __init__(self, scratch: Path) -> None:
        self._files = [tempfile.TemporaryFile(dir=scratch) for _ in range(PARTS)]  # noqa: SIM115
        self._scenes = 0

    def add(self, keys: Sequence[bytes]) -> None:
        """The keys of the next scenes."""
        entries = np.empty(sum(map(len, keys)) // 8, _ENTRY)
        entries["key"] = np.frombuffer(b"".join(keys), "<i8")
        entries["scene"] = self._scenes + np.repeat(
            np.arange(len(keys)), [len(k) // 8 for k in keys] or 0
        )
        self._scenes += len(keys)
        part = (entries["key"] >> 20) % PARTS
        for number, file in enumerate(self._files):
            file.write(entries[part == number].tobytes())

    def groups(self, ids: list[str]) -> list[str]:
        """For each scene in the order added, the lowest id in its group."""
        leader = list(range(len(ids)))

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
                low, high = sorted((find(pair >> 32), find(pair & 0xFFFFFFFF)), key=ids.__getitem__)
                leader[high] = low
        return [ids[find(scene)] for scene in range(len(ids))]
