"""Telling copies of a scene from different scenes that share an id."""

import hashlib
import re
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from milemark.base.arrays import Array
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


def without_suffix(name: str) -> str:
    """Return a cached scene's id as its source has it."""
    return re.sub(r"~[0-9a-f]{8}$", "", name)


def _same_places(a: Scene, here: Array, b: Scene, there: Array) -> bool:
    """Tell whether points [n, 2 or 3] of two scenes lie together."""
    return here.shape == there.shape and bool(
        np.all(np.abs(here[:, :2] + a.origin[:2] - there[:, :2] - b.origin[:2]) <= TOLERANCE + 1e-4)
    )


def _same_tracks(a: Scene, b: Scene) -> bool:
    if a.chosen != b.chosen or not np.array_equal(a.agents.valid, b.agents.valid):
        return False
    return _same_places(a, a.agents.position[a.agents.valid], b, b.agents.position[b.agents.valid])


def _same_surroundings(a: Scene, b: Scene) -> bool:
    exact = attrgetter(
        *("agents.kind", "map.kind", "map.start", "map.links", "map.speed_limit", "map.sign_lanes"),
        *("signals.lane_id", "signals.state"),
    )
    return (
        all(map(np.array_equal, exact(a), exact(b)))
        and np.allclose(a.agents.size, b.agents.size, rtol=0, atol=TOLERANCE)
        and _same_places(a, a.map.points, b, b.map.points)
    )


def is_copy(a: Scene, b: Scene) -> bool:
    """Tell whether two scenes whose stored bytes differ are the same.

    Each format keeps other parts of a map, so between formats the tracks alone decide, if there are
    any. Missions and scripts come from one writer, whose copies have the same bytes.
    """
    if any(scene.missions or scene.scripts for scene in (a, b)) or not _same_tracks(a, b):
        return False
    return (a.format != b.format and bool(a.agents.valid.any())) or _same_surroundings(a, b)


def rule_on(copies: list[Copy]) -> dict[tuple[str, int], DedupResult]:
    """By file and record: what becomes of each of the scenes that have one id."""
    rulings = {}
    kept: dict[str, tuple[str, Copy]] = {}  # by the hash of the encoded scene
    for copy in sorted(copies):
        content = hashlib.sha256(read_blob(copy.ref.shard, copy.ref.place)).hexdigest()
        match = kept.get(content)
        if match is None and kept:
            scene = copy.ref.load()
            match = next((k for k in kept.values() if is_copy(scene, k[1].ref.load())), None)
        if match:
            rulings[copy.file, copy.record] = DedupResult(*match)
        else:
            name = f"{copy.ref.id}~{content[:8]}" if kept else copy.ref.id
            kept[content] = name, copy
            rulings[copy.file, copy.record] = DedupResult(name, None)
    return rulings
