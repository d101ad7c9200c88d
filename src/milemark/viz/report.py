"""The report: one HTML page that needs nothing else.

All text goes through the template's escaping.
"""

import base64
import hashlib
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from markupsafe import Markup

from milemark.filters.tags import TAGS
from milemark.viz.labels import (
    FIGURES,
    MODES,
    STAMP_PLACE,
    TRIAL_COLUMNS,
    drivers_of,
    km_per_incident,
    reason_in_words,
    seen_roads,
    shield_words,
    trial_cells,
)

PAGE_FILE = "report.html"
_FOLDER = Path(__file__).parent
WIDTH, HEIGHT = 200, 100  # of a training curve, within its axes
TICKS = 4  # on an axis, at most


class Chart(NamedTuple):
    line: str  # the points of a polyline
    x_ticks: list[tuple[float, str]]  # place and label
    y_ticks: list[tuple[float, str]]
    last: float


def _short(value: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:.4g}{suffix}"
    return f"{value:.4g}"


def _axis(values: Sequence[float], length: float) -> tuple[list[float], list[tuple[float, str]]]:
    """Return the values' places on an axis that ends at round numbers, and its ticks."""
    low, high = min(values), max(values)
    span = high - low or abs(high) or 1.0
    power = 10.0 ** math.floor(math.log10(span / TICKS))
    step = next(power * factor for factor in (1, 2, 5, 10) if span / (power * factor) <= TICKS)
    first = math.floor(low / step)
    count = max(math.ceil(high / step) - first, 1)
    places = [round((value / step - first) / count * length, 1) for value in values]
    return places, [(k / count * length, _short((first + k) * step)) for k in range(count + 1)]


def chart_of(points: Sequence[Sequence[float | None]]) -> Chart | None:
    """Return None if no point has a finite value."""
    known = [(x, y) for x, y in points if x is not None and y is not None and math.isfinite(y)]
    if not known:
        return None
    steps, values = zip(*known, strict=True)
    (_, *xs), x_ticks = _axis([0, *steps], WIDTH)
    ys, y_ticks = _axis(values, HEIGHT)
    line = " ".join(f"{x},{HEIGHT - y:.1f}" for x, y in zip(xs, ys, strict=True))
    return Chart(line, x_ticks, [(HEIGHT - y, label) for y, label in y_ticks], values[-1])


def _fields(validity: Mapping[str, float]) -> dict[str, dict[str, float]]:
    fields: dict[str, dict[str, float]] = {}
    for key, value in validity.items():
        field, _, figure = key.rpartition(".")
        fields.setdefault(field, {})[figure] = value
    return fields


def _weakest(tags: Mapping[str, Mapping[str, Any]]) -> str | None:
    """Return the tag with the lowest success, and of those the most agents, if any agent fails."""
    failing = [tag for tag, own in tags.items() if own["agents"] and own["success"] < 1]
    return min(failing, key=lambda tag: (tags[tag]["success"], -tags[tag]["agents"]), default=None)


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
        "report.html",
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
        weakest=_weakest(scores.get("tags", {})),
        modes={mode: title for mode, title in MODES.items() if scores.get(mode)},
        trial_columns=TRIAL_COLUMNS,
        trial_cells=trial_cells,
        km_per_incident=km_per_incident,
        seen_roads=seen_roads,
        shield_words=shield_words,
        validity={stage: _fields(account["validity"]) for stage, account in accounts.items()},
        charts={name: chart for name, points in curves if (chart := chart_of(points))},
        plot=(WIDTH, HEIGHT),
        stamp=Markup(STAMP_PLACE),
    )
