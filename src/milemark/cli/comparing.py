"""`milemark compare`: a comparison of two evaluations as text."""

from collections.abc import Mapping
from typing import Any

from milemark.cli.tables import table
from milemark.metrics.comparison import UNCLEAR
from milemark.viz.labels import FIGURES, OUTCOME_WORDS, TRIAL_FIGURES

SHOWN = ("success", "score", "at_fault_collision", "offroad", "progress", "ade")
_HEADINGS = ["agents", "A", "B", "B - A", "95% interval", "B is"]


def _cells(name: str, figures: Mapping[str, Any]) -> list[str]:
    figure = (FIGURES | TRIAL_FIGURES)[name]
    signed = figure._replace(form=f"+{figure.form.lstrip('+')}")
    return [
        f"{figures['agents']:,}",
        figure.show(figures["a"]),
        figure.show(figures["b"]),
        signed.show(figures["difference"]),
        " to ".join(signed.show(end) for end in figures["interval"] or ()),
        "" if figures["verdict"] == UNCLEAR else figures["verdict"],
    ]


def _ending(side: Mapping[str, Any]) -> str:
    when = "" if side["outcome"] == "success" else f" at step {side['step']}"
    return f"{OUTCOME_WORDS[side['outcome']]}{when}, score {side['score']:.2f}"


def summary_lines(comparison: Mapping[str, Any]) -> list[str]:
    """Say what was compared, and give the main figures of each mode."""
    lines = [
        f"{side.upper()}: {own['name']} ({own['driver']}), {own['agents']:,} agents in "
        f"{own['scenes']:,} scenes"
        for side, own in ((side, comparison[side]) for side in "ab")
    ]
    lines.append(
        f"Compared on the {comparison['agents']:,} agents in {comparison['scenes']:,} scenes that "
        f"both have, on the {comparison['task']} task."
    )
    rows = [["mode", "figure", *_HEADINGS]]
    for mode, figures in comparison["modes"].items():
        for number, name in enumerate(name for name in SHOWN if figures[name]["agents"]):
            label = FIGURES[name].label.removeprefix("+ ")
            rows.append(
                ["" if number else mode.replace("_", " "), label, *_cells(name, figures[name])]
            )
    lines += [*(f"Note: {note}" for note in comparison["notes"]), "", *table(rows, left=2)]
    trials = [
        [name.partition(".")[0], TRIAL_FIGURES[name].label, *_cells(name, own)]
        for name, own in comparison["trials"].items()
    ]
    if trials:
        lines += ["", *table([["trial", "figure", "pairs or worlds", *_HEADINGS[1:]], *trials], 2)]
    lines += [
        f"{side.upper()} {why} in endurance, so having few incidents earns it nothing."
        for own in comparison["trials"].values()
        for side, why in own.get("excluded", {}).items()
    ]
    return [*lines, "A blank verdict means no clear difference."]


def describe(comparison: Mapping[str, Any]) -> list[str]:
    lines = summary_lines(comparison)
    tags = [[tag, *_cells("success", own["success"])] for tag, own in comparison["tags"].items()]
    if tags:
        lines += ["", "Success in log replay, by tag", *table([["tag", *_HEADINGS], *tags], left=1)]
    changed = [
        [own["track"], _ending(own["a"]), _ending(own["b"])] for own in comparison["changed"]
    ]
    if changed:
        lines += ["", "The tracks that changed most, in log replay"]
        lines += table([["track", "A", "B"], *changed], left=3)
    return [line.rstrip() for line in lines]
