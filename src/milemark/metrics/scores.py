"""Scores: means over agents, and distances between distributions, for all agents and by tag."""

from collections import defaultdict
from typing import Any

import numpy as np
import pyarrow as pa

from milemark.base.arrays import Array
from milemark.filters.tags import TAGS
from milemark.metrics.outcomes import VIOLATIONS
from milemark.metrics.resampling import (
    MIN_SCENES,
    Range,
    mean_intervals,
    means_of,
    resampled_sums,
    scene_sums,
)
from milemark.metrics.rows import LOG_REPLAY, TERMS, figures_of, scene_numbers, tag_flags

_SHARED = ("collision", "at_fault_collision", "offroad", "red_light", "ade", "ade_successful")
_LAST = ("log_artefact", "acceleration", "score", *TERMS)
MEANS = {
    "goal": ("success", "goal", *_SHARED, "arrival", *_LAST),
    "route": ("success", "success_turning", "success_hard", *_SHARED, *VIOLATIONS, *_LAST),
}
# The means that are not shares from 0 to 1.
UNBOUNDED: dict[str, Range] = {
    **dict.fromkeys(("ade", "ade_successful", "acceleration"), "amount"),
    "arrival": "any",
}
BINS = 100
# The ends of the histograms, in m/s and m/s2. Values beyond them count in the outer bins.
RANGES = {"speed": (-5.0, 45.0), "acceleration": (-10.0, 10.0)}


def histograms(quantities: dict[str, Array], scenes: Array) -> Array:
    """Count values [agents, ticks] by their agents' scenes: [S, RANGES, BINS]. NaN is no value."""
    count = int(scenes.max()) + 1
    tables = []
    for name, (low, high) in RANGES.items():
        agent, tick = np.nonzero(~np.isnan(quantities[name]))
        bins = ((quantities[name][agent, tick] - low) * (BINS / (high - low))).clip(0, BINS - 1)
        tables.append(np.bincount(scenes[agent] * BINS + bins.astype(int), minlength=count * BINS))
    return np.stack([table.reshape(count, BINS) for table in tables], axis=1, dtype=np.int32)


def _area(gaps: Array) -> Array:
    widths = np.array([high - low for low, high in RANGES.values()]) / BINS
    return np.abs(gaps).sum(axis=-1) * widths


def _gaps(counts: Array) -> Array:
    """Return the differences [..., RANGES, BINS] between two sets' cumulative distributions."""
    below = counts.cumsum(axis=-1, dtype=np.float64)
    below /= np.where(below[..., -1:], below[..., -1:], np.nan)
    return below[..., 0, :, :] - below[..., 1, :, :]


def wasserstein(counts: Array) -> Array:
    """Return the distances [..., RANGES] between two sets of histograms [..., 2, RANGES, BINS].

    It is NaN where either is empty.
    """
    return _area(_gaps(counts))


def wasserstein_intervals(counts: Array) -> Array:
    """Return 95% intervals [RANGES, 2] of the distances of scenes' histograms [S, 2, RANGES, BINS].

    Noise only ever adds to a small distance, so resampling the distance itself would never reach 0.
    By the triangle inequality, its error is at most the area of the error in the gaps.
    """
    scenes, whole = len(counts), counts.sum(axis=0)
    if scenes < MIN_SCENES:
        return np.full((len(RANGES), 2), np.nan)
    errors = _area(_gaps(resampled_sums(counts, 500)) - _gaps(whole))
    margin = np.quantile(errors, 0.95, axis=0) * (1 + MIN_SCENES / scenes)  # few understate it
    return (wasserstein(whole)[:, None] + np.outer(margin, [-1, 1])).clip(0)


class Scoreboard:
    """One driver's scores. It takes the agents of some whole scenes at a time, mode by mode."""

    def __init__(self, task: str) -> None:
        self._names = MEANS[task]
        self._sums: dict[str, list[Array]] = defaultdict(list)  # by mode
        self._tag_sums: dict[str, list[Array]] = defaultdict(list)
        self._histograms: dict[str, list[Array]] = defaultdict(list)

    def add(self, mode: str, rows: pa.Table, motion: Array) -> None:
        """`motion` holds the scenes' simulated and logged histograms, [S, 2, RANGES, BINS]."""
        values, scenes = figures_of(rows, self._names), scene_numbers(rows)
        self._sums[mode].append(scene_sums(values, scenes))
        self._histograms[mode].append(motion)
        if mode == LOG_REPLAY:
            for tag, has_it in zip(TAGS, tag_flags(rows["tags"]).T, strict=True):
                if has_it.any():
                    self._tag_sums[tag].append(scene_sums(values[has_it], scenes[has_it]))

    def _means(self, parts: list[Array]) -> tuple[dict[str, Any], list[int]]:
        """Return the means with their "intervals", and the number of agents behind each."""
        sums = np.concatenate(parts or [np.zeros((1, 2, len(self._names)))])
        ranges = [UNBOUNDED.get(name, "share") for name in self._names]
        means: dict[str, Any] = dict(zip(self._names, means_of(sums), strict=True))
        intervals = dict(zip(self._names, mean_intervals(sums, ranges), strict=True))
        return means | {"intervals": intervals}, sums[:, 1].sum(axis=0).astype(int).tolist()

    def by_mode(self) -> dict[str, dict[str, Any]]:
        """A mean over no agent is None, never 0; so is the interval of too few scenes."""
        table = {}
        for mode, parts in self._sums.items():
            scores, agents = self._means(parts)
            intervals = scores.pop("intervals")
            counts = np.concatenate(self._histograms[mode])
            distances = wasserstein(counts.sum(axis=0))
            for name, value, ends in zip(
                RANGES, distances, wasserstein_intervals(counts), strict=True
            ):
                scores[f"{name}_distance"] = None if np.isnan(value) else float(value)
                intervals[f"{name}_distance"] = None if np.isnan(ends).any() else ends.tolist()
            by_name = dict(zip(self._names, agents, strict=True))
            table[mode] = scores | {"intervals": intervals, "agents": by_name}
        return table

    def by_tag(self) -> dict[str, dict[str, Any]]:
        """Return the means in log replay over the agents that have each tag."""
        table = {}
        for tag in TAGS:
            scores, agents = self._means(self._tag_sums[tag])
            table[tag] = {"agents": agents[0]} | scores
        return table
