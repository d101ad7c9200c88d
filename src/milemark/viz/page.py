"""The report: one HTML page that needs nothing else.

All text goes through the template's escaping.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from markupsafe import Markup

from milemark.viz.figures import FIGURES, MODES, TRIAL_COLUMNS, km_per_incident, trial_cells

PAGE_FILE = "report.html"
CHART_WIDTH, CHART_HEIGHT = 200, 80


class Picture(NamedTuple):
    scene: str
    caption: str
    svg: str


def _chart(points: Sequence[Sequence[float]]) -> dict[str, Any]:
    xs, ys = zip(*points, strict=True)
    wide, high = (max(values) - min(values) or 1 for values in (xs, ys))
    line = " ".join(
        f"{(x - min(xs)) / wide * CHART_WIDTH:.1f},{(max(ys) - y) / high * CHART_HEIGHT:.1f}"
        for x, y in points
    )
    return {"line": line, "low": min(ys), "high": max(ys), "last": ys[-1], "steps": max(xs)}


def _fields(validity: Mapping[str, float]) -> dict[str, dict[str, float]]:
    fields: dict[str, dict[str, float]] = {}
    for key, value in validity.items():
        field, _, figure = key.rpartition(".")
        fields.setdefault(field, {})[figure] = value
    return fields


def render_page(
    accounts: Mapping[str, Mapping[str, Any]],
    scores: Mapping[str, Any],
    pictures: Mapping[str, list[Picture]],
) -> str:
    """`accounts` holds each stage's counts, failures, notes, validity and curves."""
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    return environment.get_template("page.html").render(
        accounts=accounts,
        scores=scores,
        drivers={scores["driver"]: scores} | scores["baselines"] if "baselines" in scores else {},
        figures=FIGURES,
        modes={mode: title for mode, title in MODES.items() if scores.get(mode)},
        trial_columns=TRIAL_COLUMNS,
        trial_cells=trial_cells,
        km_per_incident=km_per_incident,
        validity={stage: _fields(account["validity"]) for stage, account in accounts.items()},
        charts={
            name: _chart(points)
            for account in accounts.values()
            for name, points in account["curves"].items()
        },
        pictures={
            title: [p._replace(svg=Markup(p.svg)) for p in group]
            for title, group in pictures.items()
        },
    )
