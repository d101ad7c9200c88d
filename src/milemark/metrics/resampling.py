"""Means and rates with 95% intervals, from a Bayesian bootstrap over scenes.

A plain bootstrap knows only the values that it has seen, so its intervals are far too narrow with
few scenes or few events, and have no width at a rate of 0. Here each end of an interval is taken
with one more, imagined scene that pulls that way (Gaffke's bound). With one agent in each scene, a
rate's interval is then exactly Clopper and Pearson's.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

import numpy as np

from milemark.base.arrays import Array

RESAMPLES = 2000
TAIL = 0.025  # the chance that is left beyond each end
MIN_SCENES = 5  # for an interval of a figure that has no upper limit, such as a distance
# With fewer scenes that differ, even a sweep of them all comes by chance over 5% of the time.
MIN_CHANGED_SCENES = 6
_BLOCK = 256  # scenes whose weights are drawn at once

# What is known of a figure's values: they lie from 0 to 1, they are differences of two such, they
# are not negative, or nothing is known.
Range = Literal["share", "change", "amount", "any"]


@lru_cache(maxsize=16)
def _weights(block: int) -> Array:
    return np.random.default_rng(block).standard_exponential((_BLOCK, RESAMPLES), np.float32).T


def resampled_sums(values: Array, resamples: int = RESAMPLES) -> Array:
    """Return sums [resamples, ...] of `values` [scenes, ...], with random weights of mean 1."""
    sums = np.zeros((resamples, *values.shape[1:]))
    for block, first in enumerate(range(0, len(values), _BLOCK), 1):
        own = values[first : first + _BLOCK].astype(np.float64)
        sums += np.tensordot(_weights(block)[:resamples, : len(own)], own, 1)
    return sums


def _ratio_intervals(
    totals: Array,
    sizes: Array,
    lowest: Array | float,
    highest: Array | float,
    extra_size: Array | float,
) -> Array:
    """Return the intervals [F, 2] of sum(totals) / sum(sizes), both [scenes, F].

    The imagined scene has `extra_size`, and the total `lowest` or `highest`, each [F].
    """
    weight = _weights(0)[:, :1]
    total = resampled_sums(totals)
    size = (resampled_sums(sizes) + weight * extra_size).clip(1e-12)
    low = np.quantile((total + weight * lowest) / size, TAIL, axis=0)
    high = np.quantile((total + weight * highest) / size, 1 - TAIL, axis=0)
    return np.column_stack([low, high])


def scene_sums(values: Array, scenes: Array) -> Array:
    """Return the sum and the number of the known `values` [agents, F] by scene, [S, 2, F].

    `scenes` [agents] is sorted.
    """
    known = ~np.isnan(values)
    parts = np.stack([np.where(known, values, 0), known], axis=1)
    return np.add.reduceat(parts, np.flatnonzero(np.diff(scenes, prepend=-1)), axis=0)


def means_of(sums: Array) -> list[float | None]:
    """Return each figure's mean over agents from `scene_sums`, or None if no agent has it."""
    return [total / count if count else None for total, count in sums.sum(axis=0).T.tolist()]


def mean_intervals(sums: Array, ranges: Sequence[Range]) -> list[list[float] | None]:
    """Return the 95% interval of each mean of `scene_sums`, or None if too few scenes have it."""
    totals, counts = sums[:, 0], sums[:, 1]
    scenes, agents = np.count_nonzero(counts, axis=0), counts.sum(axis=0).clip(1)
    size = np.square(counts).sum(axis=0) / agents  # of the scene that a random agent is in
    is_share, is_change, is_amount = np.equal.outer(["share", "change", "amount"], ranges)
    # Without limits, the imagined scene lies beyond the furthest real one: far, if there are few.
    mean = totals.sum(axis=0) / agents
    reach = (1 + 3 * MIN_SCENES / scenes.clip(1)) * np.abs(totals - mean * counts).max(axis=0)
    lowest, highest = mean * size - reach, mean * size + reach
    # In a difference, all of its agents change, or as many as in any real one. But once enough
    # scenes differ, it goes against their trend only as far as a typical one changed, or twice as
    # far as any went that way. Otherwise one crowded scene would hide a gain in every scene.
    changed, largest = np.count_nonzero(totals, axis=0), np.abs(totals).max(axis=0)
    whole = np.maximum(size, largest)
    typical = np.sqrt(np.square(totals).sum(axis=0) / changed.clip(1))
    against = (2 * (-np.sign(mean) * totals).max(axis=0)).clip(typical, largest)
    against = np.where(changed >= MIN_CHANGED_SCENES, against, whole)
    lowest = np.select(
        [is_share, is_change], [0 * size, -np.where(mean > 0, against, whole)], lowest
    )
    highest = np.select([is_share, is_change], [size, np.where(mean < 0, against, whole)], highest)
    ends = _ratio_intervals(totals, counts, lowest, highest, size)
    ends[is_share | is_change] = ends[is_share | is_change].clip(-1, 1).round(12)
    ends[is_amount] = ends[is_amount].clip(0)
    has_one = scenes >= np.where(is_share | is_change, 2, MIN_SCENES)
    return [pair if has else None for pair, has in zip(ends.tolist(), has_one, strict=True)]


def event_rate_interval(events: Array, exposure: Array, clump: int) -> tuple[float, float]:
    """Return the 95% interval of events per exposure, from those [units] of independent units.

    Events come `clump` at a time. The imagined unit has none, or as many as the worst real one.
    """
    if exposure.sum() <= 0:
        return 0.0, np.inf
    units, worst = (events[:, None], exposure[:, None]), max(clump, events.max())
    low = _ratio_intervals(*units, 0.0, 0.0, exposure.mean())[0, 0]
    high = _ratio_intervals(*units, worst, worst, 0.0)[0, 1]
    # Few units may agree by chance, so it is never narrower than for as many independent clumps.
    clumps = np.random.default_rng(0).standard_gamma(events.sum() / clump + [[0], [1]], (2, 20_000))
    least, most = np.quantile(clumps, [TAIL, 1 - TAIL], axis=1).diagonal() * clump / exposure.sum()
    return float(min(low, least)), float(max(high, most))
