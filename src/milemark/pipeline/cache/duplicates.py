"""Telling copies of a scene from different scenes that share an id."""

import hashlib
from typing import NamedTuple

import numpy as np

from milemark.base.shards import read_blob
from milemark.scene import Scene
from milemark.store.scenes import SceneRef

TOLERANCE = 0.01  # metres


class Copy(NamedTuple):
    """One occurrence of an id. Sorting puts the one to keep first."""

    for_training: bool
    file_hash: str
    file: str
    record: int
    ref: SceneRef


class DedupResult(NamedTuple):
    id: str  # with a suffix, if another scene has the plain one
    original: Copy | None  # the copy that stays, if this one does not


def same_tracks(a: Scene, b: Scene) -> bool:
    if a.missions or b.missions or a.scripts or b.scripts:
        return False  # their tracks do not say what happens, so only equal bytes are a copy
    if a.chosen != b.chosen or not np.array_equal(a.agents.valid, b.agents.valid):
        return False
    here, there = (s.agents.position[s.agents.valid][:, :2] + s.origin[:2] for s in (a, b))
    return bool(np.all(np.abs(here - there) <= TOLERANCE + 1e-4))


def rule_on(copies: list[Copy]) -> dict[tuple[str, int], DedupResult]:
    """By file and record: what becomes of each of the scenes that have one id."""
    rulings = {}
    kept: dict[str, tuple[str, Copy]] = {}  # by the hash of the encoded scene
    for copy in sorted(copies):
        content = hashlib.sha256(read_blob(copy.ref.shard, copy.ref.place)).hexdigest()
        match = kept.get(content)
        if match is None and kept:
            scene = copy.ref.load()
            match = next((k for k in kept.values() if same_tracks(scene, k[1].ref.load())), None)
        if match:
            rulings[copy.file, copy.record] = DedupResult(*match)
        else:
            name = f"{copy.ref.id}~{content[:8]}" if kept else copy.ref.id
            kept[content] = name, copy
            rulings[copy.file, copy.record] = DedupResult(name, None)
    return rulings
