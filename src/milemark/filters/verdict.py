"""What a rule returns, and how several rules combine."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from milemark.base.arrays import Array
from milemark.ledger.reasons import Reason


class Verdict(NamedTuple):
    keep: Array  # bool [A]
    reason: Reason
    detail: Callable[[int], str]  # for an agent that is not kept: its value beside the threshold


class Loss(NamedTuple):
    reason: Reason
    detail: str


def first_losses(verdicts: Iterable[Verdict], among: Array) -> dict[int, Loss]:
    """For each agent in the mask `among` that some rule refuses, the first such rule."""
    losses: dict[int, Loss] = {}
    for verdict in verdicts:
        for agent in np.flatnonzero(among & ~verdict.keep).tolist():
            if agent not in losses:
                losses[agent] = Loss(verdict.reason, verdict.detail(agent))
    return losses


def survivors(losses: dict[int, Loss], count: int) -> Array:
    """bool [count]: who has no loss."""
    keep = np.ones(count, bool)
    keep[list(losses)] = False
    return keep
