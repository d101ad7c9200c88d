"""What a rule returns, and how several rules combine."""

from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

import numpy as np

from milemark.base.arrays import Array
from milemark.ledger.reasons import Reason


class Verdict(NamedTuple):
    """One rule's decision on each of N items, such as agents, scenes or episodes."""

    keep: Array  # bool [N]
    reason: Reason
    detail: Callable[[int], str]  # for an item that is not kept: its value beside the threshold


class Loss(NamedTuple):
    reason: Reason
    detail: str


def first_losses(verdicts: Iterable[Verdict], among: Array) -> dict[int, Loss]:
    """Return the first refusal of each item in the mask `among` that some rule refuses."""
    losses: dict[int, Loss] = {}
    for verdict in verdicts:
        for item in np.flatnonzero(among & ~verdict.keep).tolist():
            if item not in losses:
                losses[item] = Loss(verdict.reason, verdict.detail(item))
    return losses


def survivors(losses: Collection[int], count: int) -> Array:
    """Return bool [count]: whether each item has no loss."""
    keep = np.ones(count, bool)
    keep[list(losses)] = False
    return keep
