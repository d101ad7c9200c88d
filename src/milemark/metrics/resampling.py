"""Means over agents, with 95% intervals from resampling their scenes."""

from functools import lru_cache

import numpy as np

from milemark.base.arrays import Array

RESAMPLES = 500
_CACHED_UP_TO = 500  # items
DRAWS = 2000
TAIL = 0.025
_BLOCK = 256


def _draw(count: int) -> Array:
    picks = np.random.default_rng(0).integers(count, size=(RESAMPLES, count))
    picks += np.arange(RESAMPLES)[:, None] * count
    draws = np.bincount(picks.ravel(), minlength=picks.size).reshape(picks.shape)
    return np.vstack([np.ones(count), draws])


_cached_draw = lru_cache(maxsize=32)(_draw)


def resampling_weights(count: int) -> Array:
    """Return how often each of `count` items is in a sample, [1 + RESAMPLES, count].

    The first sample is all of them, and the rest are draws with replacement.
    """
    return _cached_draw(count) if count <= _CACHED_UP_TO else _draw(count)


def scene_sums(values: Array, scenes: Array) -> Array:
    """Return the sum and the number of the known `values` [agents, F] by scene, [S, 2, F].

    `scenes` [agents] is sorted.
    """
    known = ~np.isnan(values)
    parts = np.stack([np.where(known, values, 0), known], axis=1)
    return np.add.reduceat(parts, np.flatnonzero(np.diff(scenes, prepend=-1)), axis=0)


def resampled_means(sums: Array) -> Array:
    """Return the means [1 + RESAMPLES, F] of `scene_sums`. One over no agent is NaN."""
    total, count = np.tensordot(resampling_weights(len(sums)), sums, 1).transpose(1, 0, 2)
    return total / np.where(count, count, np.nan)


def intervals_of(samples: Array) -> list[list[float] | None]:
    """Return the 95% interval of each column of samples [1 + RESAMPLES, F], or None."""
    ordered = np.sort(samples[1:], axis=0)  # NaN comes last
    known = (~np.isnan(ordered)).sum(axis=0)
    places = np.rint(np.outer([0.025, 0.975], np.maximum(known - 1, 0))).astype(int)
    ends = np.take_along_axis(ordered, places, axis=0).T.tolist()
    return [pair if count else None for pair, count in zip(ends, known, strict=True)]


def estimates(sums: Array) -> tuple[list[float | None], list[list[float] | None]]:
    """Return each figure's mean and interval from `scene_sums`, or None where there is none.

    A figure whose agents are all in one scene has no interval.
    """
    samples = resampled_means(sums)
    scenes = np.count_nonzero(sums[:, 1], axis=0)
    means = [float(mean) if count else None for mean, count in zip(samples[0], scenes, strict=True)]
    pairs = zip(intervals_of(samples), scenes, strict=True)
    return means, [interval if count > 1 else None for interval, count in pairs]


@lru_cache(maxsize=16)
def _weights(block: int) -> Array:
    return np.random.default_rng(block).standard_exponential((_BLOCK, DRAWS), np.float32).T


def resampled_sums(values: Array, resamples: int = DRAWS) -> Array:
    """Return sums [resamples, ...] of `values` [scenes, ...], with random weights of mean 1."""
    sums = np.zeros((resamples, *values.shape[1:]))
    for block, first in enumerate(range(0, len(values), _BLOCK), 1):
        own = values[first : first + _BLOCK].astype(np.float64)
        sums += np.tensordot(_weights(block)[:resamples, : len(own)], own, 1)
    return sums


def _ratio_intervals(
    totals: Array, sizes: Array, lowest: Array, highest: Array, extra_size: Array | float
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


def event_rate_interval(events: Array, exposure: Array, clump: int) -> tuple[float, float]:
    """Return the 95% interval of events per exposure, from those [units] of independent units.

    Events come `clump` at a time, or as many as any unit had above its due.
    """
    if exposure.sum() <= 0:
        return 0.0, np.inf
    rate = events.sum() / exposure.sum()
    unseen = np.array([max(clump, (events - rate * exposure).max())])
    ends = _ratio_intervals(events[:, None], exposure[:, None], 0 * unseen, unseen, 0.0)[0]
    # Few units may agree by chance, so it is never narrower than for as many independent clumps.
    clumps = np.random.default_rng(0).standard_gamma(events.sum() / clump + [[0], [1]], (2, 20_000))
    least, most = np.quantile(clumps, [TAIL, 1 - TAIL], axis=1).diagonal() * clump / exposure.sum()
    return float(min(ends[0], least)), float(max(ends[1], most))
