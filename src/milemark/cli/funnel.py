"""A run as text: the funnel of counts, the failures, the scores, and where to look next."""

import json
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from milemark.base.errors import MilemarkError
from milemark.runner.outputs import older_note
from milemark.runner.runs import RunView
from milemark.runner.services import served_mlflow
from milemark.settings.templates import DRIVING, template_of
from milemark.tracking.addresses import mlflow_command
from milemark.tracking.descriptions import listed
from milemark.tracking.publish import mlflow_link
from milemark.tracking.records import Journal, Status
from milemark.viz.labels import (
    FIGURES,
    MODES,
    SCORES_FILE,
    SEARCH_FILE,
    SEARCH_FOLDER,
    TRIAL_COLUMNS,
    drivers_of,
    key_figures,
    seen_roads,
    shield_words,
    trial_cells,
)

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


def _trace_score_lines(scores: Mapping[str, Any], caveats: Sequence[str]) -> list[str]:
    title = f"Scores of {scores['steps']:,} steps in {scores['episodes']:,} episodes"
    rows = [[name.replace("_", " "), f"{value:.4g}"] for name, value in scores["figures"].items()]
    return [title + (f" ({', '.join(caveats)})" if caveats else ""), *table(rows, left=1)]


def _mode_lines(scores: Mapping[str, Any], drivers: Mapping[str, Any]) -> list[str]:
    shown = key_figures(scores.get("task", "goal"))
    labels = [FIGURES[name].label.removeprefix("success of ").removeprefix("+ ") for name in shown]
    rows = [["mode", "driver", labels[0], "95% interval", *labels[1:]]]
    for mode in filter(scores.get, MODES):
        for number, (driver, modes) in enumerate(drivers.items()):
            values = [modes[mode][name] for name in shown]
            figures = [
                "-" if v is None else FIGURES[n].show(v) for n, v in zip(shown, values, strict=True)
            ]
            interval = " to ".join(
                f"{end:.1%}" for end in modes[mode]["intervals"]["success"] or []
            )
            label = "" if number else mode.replace("_", " ")
            rows.append([label, driver, figures[0], interval, *figures[1:]])
    return table(rows, left=2) if len(rows) > 1 else []


def _tag_lines(scores: Mapping[str, Any]) -> list[str]:
    tags = {tag: own for tag, own in scores.get("tags", {}).items() if own["agents"]}
    drivers = drivers_of(scores)
    rivals = list(drivers)[1:]
    rows = [["tag", "agents", "success", "95% interval", "at fault", *rivals]]
    for tag, own in tags.items():
        interval = " to ".join(f"{end:.1%}" for end in own["intervals"]["success"] or [])
        others = (f"{drivers[name]['tags'][tag]['success']:.1%}" for name in rivals)
        figures = [f"{own['success']:.1%}", interval, f"{own['at_fault_collision']:.1%}"]
        rows.append([tag, f"{own['agents']:,}", *figures, *others])
    title = "By tag, in log replay, beside the baselines' success"
    return ["", title, *table(rows, left=1)] if tags else []


def _route_lines(scores: Mapping[str, Any], drivers: Mapping[str, Any]) -> list[str]:
    lines = []
    if scores["agents"]:
        on, partly, off = scores["routes"].values()
        lines.append(f"Routes: {on:,} on lanes, {partly:,} partly, {off:,} not at all.")
    rows = [[driver, *trial_cells(own)] for driver, own in drivers.items()]
    lines += ["", "The braking test, and endurance in generated traffic"]
    lines += table([["driver", *TRIAL_COLUMNS], *rows], left=1)
    if roads := seen_roads(scores.get("endurance_roads")):
        lines.append(roads)
    if endurance := scores["endurance"]:
        lines.append(
            f"Endurance: {endurance['cars']:,} cars in {endurance['worlds']:,} worlds; "
            f"{endurance['lanes_left_out']:.0%} of the lane length is left out as not drivable."
        )
        if any(
            own["endurance"] and not own["endurance"]["km_per_incident"] for own in drivers.values()
        ):
            lines.append(
                '"over" is a lower bound: a figure takes 35 incidents or 5,000 km, on unseen roads.'
            )
    if shield := shield_words(scores):
        lines.append(shield)
    return lines


def score_lines(scores: Mapping[str, Any], caveats: Sequence[str] = ()) -> list[str]:
    task = scores.get("task", "goal")
    drivers = drivers_of(scores)
    if scores["assumed_sizes"]:
        caveats = [*caveats, f"box sizes are assumed in {scores['assumed_sizes']:,} of the scenes"]
    title = f"Scores of {scores['agents']:,} agents in {scores['scenes']:,} scenes"
    title += f" ({', '.join(caveats)})" if caveats else ""
    lines = [f"{title}, on the {task} task", *_mode_lines(scores, drivers), *_tag_lines(scores)]
    return lines + _route_lines(scores, drivers) if task == "route" else lines


_SCORE_LINES = {"driving": score_lines, "traces": _trace_score_lines}


def run_funnel(view: RunView) -> list[str]:
    stages = {name: record.summary.counts if record else {} for name, record in view.stages.items()}
    notes = {
        name: view.absence(name) if record is None else record.status.replace("_", " ")
        for name, record in view.stages.items()
        if record is None or record.status is not Status.FINISHED
    }
    data = "synthetic demo logs" if view.run.is_synthetic else listed(view.run.params["sources"])
    failures = (
        msgspec.structs.asdict(f) for record in view.records for f in record.summary.failures
    )
    title = f"Run {view.run.id} on {data}: {view.run.status}"
    remarks = [f"Note: {note}" for record in view.records for note in record.summary.notes]
    if older := view.older_stages():
        remarks.append(older_note(older))
    return [title, *funnel(stages, notes), *remarks, *failure_lines(failures, total_failed(stages))]


def run_scores(view: RunView) -> list[str]:
    """Return the table of scores, or nothing if this run did not get that far."""
    record = view.stages.get("evaluate")
    if not (
        record and record.has_output and f"outputs/evaluate/{SCORES_FILE}" in record.summary.outputs
    ):
        return []
    try:
        scores = json.loads(view.output("evaluate", SCORES_FILE).read_bytes())
    except MilemarkError as error:
        return ["", str(error)]
    caveats = ["synthetic"] if view.run.is_synthetic else []
    if not scores["held_out"]:
        caveats.append("not held out")
    return ["", *_SCORE_LINES[template_of(view.run.params).name](scores, caveats)]


LOCAL_UI = "http://127.0.0.1:5000"  # where `mlflow ui` listens


def _found(folder: Path) -> list[str]:
    if not (folder / SEARCH_FILE).exists():
        return []
    found = json.loads((folder / SEARCH_FILE).read_bytes())
    whose = " without the shield, and none with it" * found["none_behind_shield"]
    return [
        f"A short search found an avoidable crash for {found['failed']} of {found['passed']} "
        f"agents{whose}.",
        *(
            f"  Most often {group['words']}. The report plays them."
            for group in found["groups"][:1]
        ),
    ]


def next_steps(view: RunView, journal: Journal) -> list[str]:
    workspace, lines = view.workspace, []
    done = {name for name, record in view.stages.items() if record and record.has_output}
    if "train" in done:
        lines.append(f"Policy: {workspace.outputs / 'train' / 'policy.safetensors'}")
    lines += filter(None, [journal.promotion()])
    if "evaluate" in done and (page := workspace.outputs / "evaluate" / "report.html").exists():
        lines += _found(page.parent / SEARCH_FOLDER)
        lines.append(f"Report: {workspace.report}")
    if "filter" in done and template_of(view.run.params) is DRIVING:
        lines.append("Browse the scenes and the drives: milemark view")
    served = served_mlflow(workspace)
    command = served or mlflow_command(workspace.state)
    link = mlflow_link(journal, served or LOCAL_UI)
    if command.startswith("http"):
        return [*lines, f"Open MLflow: {link or command}"]
    return [*lines, f"Open MLflow: {command}", *([f"  and then this run: {link}"] if link else [])]
