"""Ranking a sweep's trials, so that a difference within the noise is not taken for a win."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from milemark.base.errors import MilemarkError
from milemark.metrics.comparison import UNCLEAR, Evaluation, compare
from milemark.metrics.rows import AGENTS_FILE
from milemark.store.workspace import Workspace


@dataclass
class Trial:
    overrides: list[str]
    run: str | None = None
    value: float | None = None  # of the metric
    error: str | None = None
    evaluation: Evaluation | None = None

    def keep_evaluation(self, workspace: Workspace) -> None:
        """Read the rows that the trial's run has just left, if it scored a driver."""
        with suppress(MilemarkError):
            self.evaluation = Evaluation.read(workspace.outputs / "evaluate" / AGENTS_FILE)


def _against(best: Trial, trial: Trial, metric: str) -> dict[str, Any] | None:
    """Return the paired difference in a metric such as self_play.success, if it has one."""
    mode, _, name = metric.partition(".")
    if best.evaluation and trial.evaluation:
        with suppress(MilemarkError, KeyError):
            return compare(best.evaluation, trial.evaluation)["modes"][mode][name]
    return None


def ranking(trials: list[Trial], metric: str, lowest_first: bool) -> list[dict[str, Any]]:
    """Return a row for each trial, in order of the metric.

    Those that do not differ clearly from the first, on the scenes that both have, share its rank.
    """
    sign = 1 if lowest_first else -1
    ordered = sorted(trials, key=lambda trial: (trial.value is None, sign * (trial.value or 0)))
    rows = []
    for place, trial in enumerate(ordered, 1):
        paired = _against(ordered[0], trial, metric) if place > 1 else None
        is_tied = paired is not None and paired["verdict"] == UNCLEAR
        remark = "" if place == 1 or trial.value is None else "not compared"
        if paired and paired["agents"]:
            ends = " to ".join(f"{end:+.3g}" for end in paired["interval"] or ()) or "no interval"
            verdict = "no clear difference" if is_tied else paired["verdict"]
            remark = (
                f"{paired['difference']:+.3g} ({ends}) on {paired['agents']:,} agents: {verdict}"
            )
        row = {
            "rank": None if trial.value is None else 1 if is_tied else place,
            "overrides": " ".join(trial.overrides),
            metric: trial.value,
            "against the first": remark,
            "run": trial.run,
            "error": trial.error,
        }
        rows.append(row)
    return rows
