"""`milemark exam`: sitting the exam, and its table."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from milemark.base.errors import SettingError
from milemark.base.files import written_aside
from milemark.cli.evaluating import Wanted
from milemark.cli.scoring import opened_subject
from milemark.cli.tables import table
from milemark.settings.schema import current_settings
from milemark.viz.labels import OUTCOME_WORDS, drivers_of


def run_exam(
    policy: str,
    shield: bool | None,
    overrides: list[str],
    families: Sequence[str],
    output: Path | None,
) -> dict[str, Any]:
    settings = current_settings(overrides)
    settings = replace(settings, sim=replace(settings.sim, task="route"))
    Wanted(output=output).check()

    from milemark.pipeline.exam import CONDITIONS, sit_exam

    fixed = ("evaluate", "filter", *(f"sim.{name}" for name in CONDITIONS))
    for override in overrides:
        name = override.strip()
        if name.startswith(fixed) and not name.startswith("evaluate.lattice."):
            raise SettingError(f"The exam is the same for everyone: it does not take {override}.")
    with (
        opened_subject(policy, settings, overrides, shield) as subject,
        written_aside(output) if output else nullcontext() as folder,
    ):
        return sit_exam(subject, families, folder)


def _failures(counts: Mapping[str, Any]) -> str:
    return ", ".join(f"{count} {OUTCOME_WORDS[name]}" for name, count in counts["failures"].items())


def _failed_case(row: Mapping[str, Any]) -> str:
    hit = f" with {row['hit']}" if row["hit"] else ""
    return f"  {row['id']}: {OUTCOME_WORDS[row['outcome']]}{hit} at {row['seconds']:g} s"


def describe(report: Mapping[str, Any], output: Path | None, *, each_case: bool) -> list[str]:
    drivers = drivers_of(report)
    rows, why = [["family", "cases", "passable", *drivers]], [f"how {report['driver']} fails"]
    for family in (*report["families"], "all"):
        own, *_ = counts = [d["families"].get(family, d) for d in drivers.values()]
        passed = (str(count["passed"]) for count in counts)
        rows.append([family, str(own["cases"]), str(own["passable"]), *passed])
        why.append(_failures(own))
    lines = [
        f"{line}  {text}".rstrip() for line, text in zip(table(rows, left=1), why, strict=True)
    ]
    failed = [row for row in report["results"] if row["passable"] and row["outcome"] != "success"]
    if each_case and failed:
        lines += ["", "Failed:", *map(_failed_case, failed)]
    share = report["passed"] / max(report["passable"], 1)
    lines += [
        "",
        f"{report['driver']} passes {report['passed']} of the {report['passable']} cases that are "
        f"known to be passable ({share:.1%}).",
    ]
    if uncounted := report["cases"] - report["passable"]:
        lines.append(
            f"No reference manoeuvre passes the other {uncounted}, so they are not counted; "
            f"it passes {report['passed_uncounted']} of them."
        )
    if output:
        lines.append(f"See {output / 'pictures'}, and watch the drives: milemark view {output}")
    else:
        lines.append("--output DIR keeps a picture of each family, and the drives for the viewer.")
    return [*lines, report["note"]]
