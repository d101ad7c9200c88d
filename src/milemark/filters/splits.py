"""Dividing groups of scenes between training and validation."""

from collections.abc import Collection
from enum import StrEnum

from milemark.base.hashing import rank_of


class Split(StrEnum):
    TRAIN = "train"
    VALIDATION = "validation"
    BOTH = "both"  # there is only one usable group, so scores are not held out


def assign_splits(
    groups: Collection[str], drivable: set[str], teachable: set[str], validation_share: float
) -> dict[str, Split]:
    """Split by the hash of each group's name, then see that neither side is useless.

    `drivable` groups have a controlled agent. `teachable` ones, a subset, have a demonstration.
    """
    rank = {group: rank_of("split", group) for group in groups}
    split = {
        group: Split.VALIDATION if rank[group] < validation_share else Split.TRAIN
        for group in groups
    }
    if len(drivable) == 1:
        return split | dict.fromkeys(drivable, Split.BOTH)

    def move_nearest(candidates: set[str], side: Split) -> None:
        if candidates and not any(split[group] is side for group in candidates):
            split[min(candidates, key=lambda g: (abs(rank[g] - validation_share), g))] = side

    move_nearest(teachable, Split.TRAIN)
    teaching = {group for group in teachable if split[group] is Split.TRAIN}
    move_nearest(drivable - teaching if len(teaching) == 1 else drivable, Split.VALIDATION)
    return split
