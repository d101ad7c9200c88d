"""Two evaluations compared agent by agent, on the agents that both drove."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from milemark.base.arrays import Array
from milemark.base.errors import MilemarkError
from milemark.filters.tags import TAGS
from milemark.metrics.outcomes import VIOLATIONS
from milemark.metrics.resampling import estimates, scene_sums
from milemark.metrics.rows import (
    LOG_REPLAY,
    OUTCOMES,
    figures_of,
    read_rows,
    scene_numbers,
    tag_flags,
)
from milemark.metrics.scores import MEANS

VERSION = 1  # of a comparison as JSON
BETTER, WORSE, UNCLEAR = "better", "worse", "unclear"
# With fewer scenes that differ, even a sweep of them all comes by chance over 5% of the time.
MIN_CHANGED_SCENES = 6
LOWER_IS_BETTER = (
    "collision",
    "at_fault_collision",
    "offroad",
    "red_light",
    *VIOLATIONS,
    "log_artefact",
    "ade",
    "ade_successful",
    "arrival",
    "acceleration",
)
BASELINES = ("expert", "pursuit", "constant-velocity", "idm", "blind")


class Evaluation(NamedTuple):
    """One driver's rows."""

    label: str
    rows: pa.Table

    @classmethod
    def read(cls, path: Path, label: str = "", driver: str | None = None) -> "Evaluation":
        """Read the rows of `driver`, or by default of the one that was evaluated."""
        rows = read_rows(path)
        if not set(OUTCOMES.names) <= set(rows.column_names):
            raise MilemarkError(
                f"{path} holds no evaluation's rows. `evaluate --rows` writes them."
            )
        label, drivers = label or str(path), rows["driver"].unique().to_pylist()
        if not drivers:
            raise MilemarkError(f"{label} drove no logged agent, so there is nothing to compare.")
        # An evaluated baseline has the first rows.
        driver = driver or min(drivers, key=lambda name: name in BASELINES)
        if driver not in drivers:
            raise MilemarkError(f"{label} has the drivers {', '.join(drivers)}, and not {driver}.")
        return cls(label, rows.filter(pc.equal(rows["driver"], driver)))

    @property
    def task(self) -> str:
        return "route" if self.rows["goal"].null_count else "goal"

    def in_mode(self, mode: str) -> pa.Table:
        return self.rows.filter(pc.equal(self.rows["mode"], mode))


def differences(first: Array, second: Array, scenes: Array, names: tuple[str, ...]) -> Any:
    """Compare figures [agents, names], over the agents that have each on both sides.

    The interval comes from resampling scenes, which are sorted. The verdict is on the second.
    """
    change = second - first
    unknown = change * 0  # NaN where either is
    sums = scene_sums(np.hstack([change, first + unknown, second + unknown]), scenes)
    means, intervals = estimates(sums)
    count = len(names)
    changed = np.count_nonzero(sums[:, 0, :count], axis=0)
    table = {}
    for k, name in enumerate(names):
        low, high = intervals[k] or (0, 0)
        verdict = UNCLEAR
        if changed[k] >= MIN_CHANGED_SCENES and (low > 0 or high < 0):
            verdict = BETTER if (high < 0) == (name in LOWER_IS_BETTER) else WORSE
        table[name] = {
            "agents": int(sums[:, 1, k].sum()),
            "a": means[count + k],
            "b": means[2 * count + k],
            "difference": means[k],
            "interval": intervals[k],
            "verdict": verdict,
        }
    return table


def _paired(first: pa.Table, second: pa.Table) -> tuple[pa.Table, pa.Table]:
    """Return the rows of the tracks that both have, in the same order, scene by scene."""
    first = first.filter(pc.is_in(first["track"], second["track"]))
    first = first.sort_by([("scene", "ascending"), ("track", "ascending")])
    return first, second.take(pc.index_in(first["track"], second["track"]))


def _most_changed(first: pa.Table, second: pa.Table, most: int) -> list[dict[str, Any]]:
    """Return the tracks whose success changed, and then those whose score did, by how much."""
    names = ("success", "score")
    change = np.abs(figures_of(second, names) - figures_of(first, names)) @ (2, 1)
    order = np.argsort(-change, kind="stable")[: min(most, np.count_nonzero(change))]
    a, b = (rows.take(order).select(["outcome", "step", "score"]) for rows in (first, second))
    tracks = first["track"].take(order).to_pylist()
    return [
        {"track": track, "a": before, "b": after}
        for track, before, after in zip(tracks, a.to_pylist(), b.to_pylist(), strict=True)
    ]


def _size(rows: pa.Table) -> dict[str, int]:
    return {"scenes": len(rows["scene"].unique()), "agents": len(rows["track"].unique())}


def compare(a: Evaluation, b: Evaluation, most_changed: int = 10) -> dict[str, Any]:
    """Return B's figures less A's: in each mode, and in log replay by tag and by track."""
    if a.task != b.task:
        raise MilemarkError(
            f"{a.label} is of the {a.task} task and {b.label} of the {b.task} task, so their "
            "successes mean different things."
        )
    names = MEANS[a.task]
    first, second = _paired(a.in_mode(LOG_REPLAY), b.in_mode(LOG_REPLAY))
    if not len(first):
        raise MilemarkError(f"{a.label} and {b.label} have no agent of any scene in common.")

    def compared(first: pa.Table, second: pa.Table) -> Any:
        sides = (figures_of(first, names), figures_of(second, names))
        return differences(*sides, scene_numbers(first), names)

    modes = (mode for mode in a.rows["mode"].unique().to_pylist() if len(b.in_mode(mode)))
    has_tag = tag_flags(first["tags"]) | tag_flags(second["tags"])  # older rows have none
    return {
        "version": VERSION,
        "task": a.task,
        **_size(first),
        **{
            side: {"name": own.label, "driver": own.rows["driver"][0].as_py(), **_size(own.rows)}
            for side, own in (("a", a), ("b", b))
        },
        "modes": {mode: compared(*_paired(a.in_mode(mode), b.in_mode(mode))) for mode in modes},
        "tags": {
            tag: compared(first.filter(mask), second.filter(mask))
            for tag, mask in zip(TAGS, has_tag.T, strict=True)
            if mask.any()
        },
        "changed": _most_changed(first, second, most_changed),
    }
