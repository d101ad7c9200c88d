"""A policy's memory of its training data, by which scores are known to be held out or not."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from milemark.base.arrays import Array


@dataclass(frozen=True, eq=False)
class TrainingGroups:
    """Hashes of content. Data with a key among them belongs to a group that was trained on."""

    keys: Array  # int64 [K], sorted

    @classmethod
    def of(cls, parts: Iterable[Array]) -> "TrainingGroups":
        return cls(np.unique(np.concatenate([np.zeros(0, np.int64), *parts])))

    def contains(self, keys: Array) -> Array:
        """Return bool [N]: whether each of the keys [N] is a training key."""
        return np.searchsorted(self.keys, keys, "right") > np.searchsorted(self.keys, keys, "left")
