"""Ledger rows of the episodes of traces."""

from pathlib import Path

import pyarrow.compute as pc

from milemark.filters.splits import Split
from milemark.ledger.accounting import Row
from milemark.ledger.reasons import Reason, Unit
from milemark.pipeline.output import Output
from milemark.store.traces import read_selection


def episode_row(episode: str, steps: int, reason: Reason | None, detail: str) -> Row:
    """Return the row of an episode, whose id is `<file>#<record>`."""
    file = episode.rpartition("#")[0]
    return Row(Unit.EPISODE, episode, file, reason=reason, detail=detail, children=steps)


def leave_aside(selection: Path, side: Split, reason: Reason, out: Output) -> None:
    """Count the episodes that serve this side alone as dropped."""
    rows = read_selection(selection).filter(pc.field("split") == side.value)
    for episode, steps in zip(rows["id"].to_pylist(), rows["steps"].to_pylist(), strict=True):
        out.ledger.add(episode_row(episode, steps, reason, f"it is on the {side} side"))
