"""Aligned text: any table, the counts of stages, and their failures."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

WIDTH = 100
SHOWN_FAILURES = 5


def table(rows: Sequence[Sequence[str]], left: int) -> list[str]:
    """Align rows as lines. The first `left` columns are text, and the rest are numbers."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.ljust(width) if i < left else cell.rjust(width)
            for i, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        for row in rows
    ]


def funnel(stages: Mapping[str, Mapping[str, Any]], notes: Mapping[str, str]) -> list[str]:
    """Return a line for each stage and unit. `notes` follow their stage's name."""
    rows = [["stage", "unit", "in", "kept", "dropped", "failed"]]
    reasons = ["why"]
    for stage, counts in stages.items():
        label = f"{stage} ({notes[stage]})" if notes.get(stage) else stage
        if not counts:
            rows.append([label, *[""] * 5])
            reasons.append("")
        for unit, count in counts.items():
            lost = (sum(count[outcome].values()) for outcome in ("dropped", "failed"))
            rows.append([label, unit, *(f"{n:,}" for n in (count["in"], count["kept"], *lost))])
            reasons.append(
                ", ".join(
                    f"{n:,}\0{why}" for why, n in (count["dropped"] | count["failed"]).items()
                )
            )
            label = ""
    lines = []
    for start, why in zip(table(rows, left=2), reasons, strict=True):
        parts = textwrap.wrap(why, max(WIDTH - len(start) - 2, 30)) or [""]
        for part in parts:
            lines.append(f"{start}  {part}".replace("\0", " ").rstrip())
            start = " " * len(start)
    return lines


def failure_lines(failures: Iterable[Mapping[str, Any]], total: int) -> list[str]:
    first = islice(failures, SHOWN_FAILURES)
    shown = [f"  {f['unit']} {f['id']}: {f['reason']}: {f['detail']}" for f in first]
    more = [f"  and {total - len(shown):,} more"] if total > len(shown) else []
    return ["", "Faults in the input:", *shown, *more] if shown else []


def total_failed(stages: Mapping[str, Any]) -> int:
    return sum(
        sum(count["failed"].values()) for counts in stages.values() for count in counts.values()
    )
