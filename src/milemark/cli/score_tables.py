"""An evaluation's scores as text."""

from collections.abc import Mapping, Sequence
from typing import Any

from milemark.cli.tables import table
from milemark.viz.labels import (
    FIGURES,
    MODES,
    TRIAL_COLUMNS,
    drivers_of,
    key_figures,
    seen_roads,
    shield_words,
    trial_cells,
)


def trace_score_lines(scores: Mapping[str, Any], caveats: Sequence[str]) -> list[str]:
    title = f"Scores of {scores['steps']:,} steps in {scores['episodes']:,} episodes"
    rows = [[name.replace("_", " "), f"{value:.4g}"] for name, value in scores["figures"].items()]
    return [title + (f" ({', '.join(caveats)})" if caveats else ""), *table(rows, left=1)]


def _success_interval(figures: Mapping[str, Any]) -> str:
    return " to ".join(f"{end:.1%}" for end in figures["intervals"]["success"] or [])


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
            interval = _success_interval(modes[mode])
            label = "" if number else mode.replace("_", " ")
            rows.append([label, driver, figures[0], interval, *figures[1:]])
    return table(rows, left=2) if len(rows) > 1 else []


def _tag_lines(scores: Mapping[str, Any]) -> list[str]:
    tags = {tag: own for tag, own in scores.get("tags", {}).items() if own["agents"]}
    drivers = drivers_of(scores)
    rivals = list(drivers)[1:]
    rows = [["tag", "agents", "success", "95% interval", "at fault", *rivals]]
    for tag, own in tags.items():
        interval = _success_interval(own)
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
