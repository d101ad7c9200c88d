"""A policy's memory of its training data, by which scores are known to be held out or not."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from milemark.base.arrays import Array


def _union(parts: Iterable[Array]) -> Array:
    return np.unique(np.concatenate([np.zeros(0, np.int64), *parts]))


def _among(keys: Array, known: Array) -> Array:
    return np.searchsorted(known, keys, "right") > np.searchsorted(known, keys, "left")


@dataclass(frozen=True, eq=False)
class TrainingGroups:
    """Hashes of content. Data with a key among them belongs to a group that was trained on."""

    keys: Array  # int64 [K], sorted
    # int64 [R], sorted: hashes of the training scenes' lanes. None for a policy for traces, and for
    # a file before version 3, whose `keys` also miss a scene that was moved.
    roads: Array | None = None

    @classmethod
    def of(cls, parts: Iterable[Array], roads: Iterable[Array] | None = None) -> "TrainingGroups":
        return cls(_union(parts), None if roads is None else _union(roads))

    def joined(self, other: "TrainingGroups | None") -> "TrainingGroups | None":
        """Return what is in either. Whatever is unknown of one is unknown of the two together."""
        if other is None:
            return None
        roads = None if self.roads is None or other.roads is None else [self.roads, other.roads]
        return TrainingGroups.of([self.keys, other.keys], roads)

    def contains(self, keys: Array) -> Array:
        """Return bool [N]: whether each of the keys [N] is a training key."""
        return _among(keys, self.keys)

    def has_road(self, keys: Array) -> bool:
        """Tell whether any of these keys is known to be that of a training scene's lane."""
        return self.roads is not None and bool(_among(keys, self.roads).any())
