"""Scores: means over agents, and distances between distributions, with intervals from
resampling scenes.
"""

from collections import defaultdict
from typing import Any

import numpy as np

from milemark.base.arrays import Array
from milemark.metrics.rows import AgentRow
from milemark.metrics.terms import TERMS
from milemark.sim.config import Task

_SHARED = ("collision", "at_fault_collision", "offroad", "red_light", "ade", "ade_successful")
_LAST = ("acceleration", "score", *TERMS)
MEANS = {
    "goal": ("success", "goal", *_SHARED, "arrival", *_LAST),
    "route": ("success", "success_turning", "success_hard", *_SHARED, *_LAST),
}
# Histograms: m/s and m/s2. Values beyond the ends count in the outer bins.
BINS = {"speed": np.linspace(-5, 45, 101), "acceleration": np.linspace(-10, 10, 101)}
RESAMPLES = 500

Histograms = dict[str, Array]  # by quantity, [2, bins]: simulated and logged


def histograms(simulated: dict[str, Array], logged: dict[str, Array]) -> Histograms:
    return {
        name: np.array(
            [
                np.histogram(side[name].clip(edges[0], edges[-1]), edges)[0]
                for side in (simulated, logged)
            ],
            np.int32,
        )
        for name, edges in BINS.items()
    }


def wasserstein(counts: Array, edges: Array) -> Array:
    """Between the two histograms of `counts` [..., 2, bins]; NaN if either is empty."""
    below = (
        counts.cumsum(axis=-1)
        / np.where(counts.any(axis=-1), counts.sum(axis=-1), np.nan)[..., None]
    )
    return np.abs(below[..., 0, :] - below[..., 1, :]).sum(axis=-1) * (edges[1] - edges[0])


def resampling_weights(count: int) -> Array:
    """How often each of `count` items is in a sample: the first is all of them, and the rest are
    RESAMPLES draws with replacement.
    """
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES)
    return np.vstack([np.ones(count), draws])


def _values(row: AgentRow, names: tuple[str, ...]) -> Array:
    known = row.columns() | {
        "success": row.success,
        "success_turning": row.success if row.turns else None,
        "success_hard": row.success if row.hard else None,
        "ade_successful": row.ending.ade if row.success else None,
    }
    return np.array([known[name] for name in names], np.float64)  # None becomes NaN


class Scoreboard:
    """Takes one scene's agents at a time, for each driver and mode."""

    def __init__(self, task: Task = "goal") -> None:
        self._names = MEANS[task]
        self._sums: dict[tuple[str, str], list[Array]] = defaultdict(list)
        self._histograms: dict[tuple[str, str], list[Histograms]] = defaultdict(list)

    def add(self, rows: list[AgentRow], motion: Histograms) -> None:
        values = np.array([_values(row, self._names) for row in rows])
        key = rows[0].driver, rows[0].mode
        self._sums[key].append(
            np.array([np.nansum(values, axis=0), (~np.isnan(values)).sum(axis=0)])
        )
        self._histograms[key].append(motion)

    def scores(self) -> dict[str, dict[str, dict[str, Any]]]:
        """By driver and mode. A mean over no agent is None, never 0; so is one scene's interval."""
        table: dict[str, dict[str, dict[str, Any]]] = {}
        for (driver, mode), sums in self._sums.items():
            scenes = len(sums)
            weights = resampling_weights(scenes)
            total, count = np.tensordot(weights, sums, 1).transpose(1, 2, 0)
            figures = dict(zip(self._names, total / np.where(count, count, np.nan), strict=True))
            for name, edges in BINS.items():
                counts = np.tensordot(
                    weights, [motion[name] for motion in self._histograms[driver, mode]], 1
                )
                figures[f"{name}_distance"] = wasserstein(counts, edges)
            known = {name: values[~np.isnan(values)] for name, values in figures.items()}
            table.setdefault(driver, {})[mode] = {
                **{
                    name: float(values[0]) if len(values) else None
                    for name, values in known.items()
                },
                "intervals": {
                    name: np.percentile(values[1:], [2.5, 97.5]).tolist()
                    if len(values) and scenes > 1
                    else None
                    for name, values in known.items()
                },
                "agents": dict(zip(self._names, count[:, 0].astype(int).tolist(), strict=True)),
            }
        return table
