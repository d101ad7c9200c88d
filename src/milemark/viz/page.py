"""The report: one HTML page that needs nothing else.

All text goes through the template's escaping.
"""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from milemark.filters.tags import TAGS
from milemark.viz import charts
from milemark.viz.figures import (
    FIGURES,
    MODES,
    TRIAL_COLUMNS,
    drivers_of,
    km_per_incident,
    seen_roads,
    shield_words,
    trial_cells,
)
from milemark.viz.reason_words import reason_in_words
from milemark.viz.stamp import STAMP_PLACE

PAGE_FILE = "report.html"
_FOLDER = Path(__file__).parent


def _fields(validity: Mapping[str, float]) -> dict[str, dict[str, float]]:
    fields: dict[str, dict[str, float]] = {}
    for key, value in validity.items():
        field, _, figure = key.rpartition(".")
        fields.setdefault(field, {})[figure] = value
    return fields


def _render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    script = "".join((_FOLDER / name).read_text("utf-8") for name in ("player.js", "report.js"))
    return environment.get_template(template).render(
        **values,
        reason_in_words=reason_in_words,
        style=Markup((_FOLDER / "style.css").read_text("utf-8")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def render_search(summary: Mapping[str, Any], found: Sequence[Mapping[str, Any]]) -> str:
    """Return the report of `milemark search`, with some of its clips."""
    return _render("search.html", search=summary, found=found)


def render_page(
    accounts: Mapping[str, Mapping[str, Any]],
    scores: Mapping[str, Any],
    told: Sequence[str] = (),
    failures: Sequence[Mapping[str, Any]] = (),
    failing: int = 0,
    search: Mapping[str, Any] | None = None,
    found: Sequence[Mapping[str, Any]] = (),
    trials: Sequence[Mapping[str, Any]] = (),
) -> str:
    """`accounts` holds each stage's counts, failures, notes, validity and curves.

    `told` is what the driver reads, in words. `failures` are the worst of `failing` agents.
    `found` are clips of what `search` sums up, and `trials` of the braking test and endurance.
    """
    curves = (curve for account in accounts.values() for curve in account["curves"].items())
    return _render(
        "page.html",
        search=search,
        found=found,
        trials=trials,
        accounts=accounts,
        scores=scores,
        told=told,
        failures=failures,
        failing=failing,
        drivers=drivers_of(scores) if "baselines" in scores else {},
        figures=FIGURES,
        tags=TAGS,
        modes={mode: title for mode, title in MODES.items() if scores.get(mode)},
        trial_columns=TRIAL_COLUMNS,
        trial_cells=trial_cells,
        km_per_incident=km_per_incident,
        seen_roads=seen_roads,
        shield_words=shield_words,
        validity={stage: _fields(account["validity"]) for stage, account in accounts.items()},
        charts={name: chart for name, points in curves if (chart := charts.chart_of(points))},
        plot=(charts.WIDTH, charts.HEIGHT),
        stamp=Markup(STAMP_PLACE),
    )
