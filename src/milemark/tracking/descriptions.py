"""How a run presents itself in MLflow and on its report: name, origin, headlines, description."""

import getpass
import shutil
import subprocess
import textwrap
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from html import escape
from pathlib import Path
from typing import Any

from milemark import __version__
from milemark.settings.params import leaves
from milemark.settings.saved import shown
from milemark.tracking.records import RunRecord, StageRecord, Status
from milemark.tracking.rounds import Round
from milemark.viz.labels import STAMP_PLACE

SYNTHETIC = "synthetic demo logs"
TRAINED_ON = "Trained on"  # begins the first paragraph of a version's description
MAX_LISTED = 10  # sources, where a shell's pattern may give thousands
MAX_CHANGES = 3  # of settings, in a run's name
MAX_NAME = 200  # characters of a path's end, since MLflow refuses long names
# The metrics of an evaluation that stand for it, each with its label and format.
HEADLINES = {
    "self_play.success": ("Success in self-play", ".1%"),
    "log_replay.success": ("Success in log replay", ".1%"),
    "log_replay.at_fault_collision": ("At fault in log replay", ".1%"),
    "log_replay.score": ("Closed-loop score in log replay", ".3f"),
    "braking.hits": ("Failures in the braking test", ".0f"),
    "endurance.km_per_incident": ("Km per incident", ".1f"),
    "endurance.km_per_incident_lower_bound": ("Km per incident, at least", ".2f"),
    "shield.logs.share": ("Decisions that the shield overruled on logs", ".2%"),
    "shield.endurance.share": ("Decisions that the shield overruled in endurance", ".2%"),
    "accuracy": ("Accuracy", ".1%"),
    "error": ("Error", ".4g"),
}


def headlines(metrics: Mapping[str, float]) -> dict[str, float]:
    return {name: metrics[name] for name in HEADLINES if name in metrics}


def short_data(sources: Sequence[object]) -> str:
    """Name some sources by the ends of their paths."""
    if not sources:
        return "demo"
    more = f" and {len(sources) - 1} more" if len(sources) > 1 else ""
    return "/".join(Path(str(sources[0])).parts[-2:]).lstrip("/")[-MAX_NAME:] + more


def listed(sources: Sequence[object]) -> str:
    """Name the first few sources in full, and count the others."""
    more = f" and {len(sources) - MAX_LISTED:,} more" if len(sources) > MAX_LISTED else ""
    return ", ".join(map(str, sources[:MAX_LISTED])) + more


def short_id(run_id: str) -> str:
    """Return the end of an id, which `milemark runs` and `milemark compare` take."""
    return run_id.rpartition("-")[2]


def changed_settings(run: RunRecord, earlier: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """Return the settings that differ from an `earlier` run's, each with its old and new value."""
    old = dict(leaves(earlier))
    return {k: (old[k], new) for k, new in leaves(run.params) if k in old and old[k] != new}


def _value(name: str, value: Any) -> str:
    if name in ("sources", "validation", "failures"):
        return short_data(value) if value or name == "sources" else "none"
    return shown(value)[:MAX_NAME]


def run_name(run: RunRecord, earlier: Mapping[str, Any] | None) -> str:
    """Name a run by what sets it apart from an `earlier` one. MLflow's lists show 16 characters."""
    data = short_data(run.params.get("sources") or ())
    if earlier is None:
        kind = run.params.get("sim", {}).get("task", "goal") if "sim" in run.params else "traces"
        return f"{short_id(run.id)} {kind} on {data}"
    changes = changed_settings(run, earlier)
    words = [f"{k.rpartition('.')[2]}={_value(k, new)}" for k, (_, new) in changes.items()]
    more = f" and {len(words) - MAX_CHANGES} more" if len(words) > MAX_CHANGES else ""
    what = ", ".join(words[:MAX_CHANGES]) + more or "same settings"
    return f"{short_id(run.id)} {what}{f' on {data}' * ('sources' not in changes)}"[:MAX_NAME]


def report_facts(
    run_id: str, started: datetime, sources: Mapping[str, Sequence[object]]
) -> dict[str, str]:
    """Return what a report's stamp says. `sources` are by their role."""
    named = {role: listed(paths) for role, paths in sources.items() if paths}
    return {"Run": f"{run_id}, on {started:%d %B %Y at %H:%M} UTC"} | named


def run_facts(run: RunRecord) -> dict[str, str]:
    sources = {
        "Data": run.params.get("sources") or [SYNTHETIC],
        "Validation data": run.params.get("validation") or (),
    }
    return report_facts(run.id, run.started, sources)


def stamped(page: str, facts: Mapping[str, str]) -> str:
    """Return a report with some facts at its top. An output holds no run id, date or path."""
    rows = (
        f"<tr><th>{escape(name)}</th><td>{escape(text)}</td></tr>" for name, text in facts.items()
    )
    return page.replace(STAMP_PLACE, "".join(rows), 1)


def origin_tags(workspace: Path, command: str) -> dict[str, str]:
    """Return MLflow's own tags for who started a run, from where, and at which git commit."""
    tags = {
        "mlflow.source.name": f"{command} in {workspace.name}",
        "mlflow.source.type": "LOCAL",
        "milemark.version": __version__,
    }
    with suppress(KeyError, OSError):  # a container's user may have no name
        tags["mlflow.user"] = getpass.getuser()
    if shutil.which("git"):
        head = ["git", "rev-parse", "--verify", "-q", "HEAD"]
        if commit := subprocess.run(head, cwd=workspace, capture_output=True, text=True).stdout:
            tags["mlflow.source.git.commit"] = commit.strip()
    return tags


def _table(rows: list[list[str]]) -> list[str]:
    """Return Markdown. MLflow leaves no room between cells, and trims all spaces but entities."""
    head, *body = ("| " + "".join(f"{cell}&emsp; | " for cell in row).rstrip() for row in rows)
    return [head, "|:--" * len(rows[0]) + "|", *body]


def _code(text: str) -> str:
    """Return a user's text as inline Markdown in which nothing is markup."""
    return "`" + " ".join(text.replace("`", "'").split()) + "`"


def error_text(record: StageRecord) -> list[str]:
    """Say how a stage ended without an output. Its error is wrapped into a block of code."""
    if record.status is not Status.FAILED:
        return [f"**The stage {record.stage} was interrupted.**", ""]
    lines = (textwrap.wrap(line, 100) for line in record.error.splitlines())
    block = [f"    {line}" for wrapped in lines for line in wrapped]
    return [f"**The stage {record.stage} failed:**", "", *block, ""]


def changes_text(run: RunRecord, earlier: Mapping[str, Any] | None) -> list[str]:
    if earlier is None:
        return []
    changes = [
        _code(f"{name}: {_value(name, old)} -> {_value(name, new)}")
        for name, (old, new) in changed_settings(run, earlier).items()
    ]
    more = f" and {len(changes) - MAX_LISTED} more" if len(changes) > MAX_LISTED else ""
    what = ", ".join(changes[:MAX_LISTED]) + more or "no setting"
    return [f"Changed since the last finished run: {what}.", ""]


def trained_on(run: RunRecord, stages: Mapping[str, StageRecord]) -> tuple[str, dict[str, str]]:
    """Return a sentence on what a run's policy learned from, and the same as tags."""
    counts = stages["train"].summary.counts
    sizes = {f"{unit}s": own["kept"] for unit, own in counts.items() if unit != "step"}
    if "filter" in stages and (scenes := stages["filter"].summary.metrics.get("training_scenes")):
        sizes = {"scenes": int(scenes)} | sizes
    sources = [*(run.params.get("sources") or [SYNTHETIC]), *run.params.get("failures", ())]
    amount = " and ".join(f"{number:,} {unit}" for unit, number in sizes.items())
    start = run.params.get("train", {}).get("start_from")
    sentence = (
        f"{TRAINED_ON} {f'{amount} of ' * bool(amount)}{_code(listed(sources))}"
        f"{f', starting from {_code(start)}' if start else ''}, by the run {short_id(run.id)}."
    )
    tags = {f"train.{unit}": str(number) for unit, number in sizes.items()}
    return sentence, tags | {"train.data": short_data(run.params.get("sources") or ())}


def scores_text(metrics: Mapping[str, float]) -> list[str]:
    """Return the headlines as a Markdown table, beside the baselines'."""
    names = headlines(metrics)
    if not names:
        return []
    prefixes = (
        key.removesuffix(name) for key in metrics for name in names if key.endswith(f".{name}")
    )
    drivers = ["", *dict.fromkeys(prefixes)]
    rows = [["Score", *(driver.rstrip(".") or "this driver" for driver in drivers)]]
    for name in names:
        label, form = HEADLINES[name]
        values = (metrics.get(driver + name) for driver in drivers)
        own, *others = ("" if value is None else format(value, form) for value in values)
        rows.append([label, f"**{own}**", *others])
    held_out = {True: "Held out.", False: "**Not held out.**", None: "Not known to be held out."}
    size = ""
    if "agents" in metrics:
        size = f" Scored on {metrics['agents']:,.0f} agents in {metrics['scenes']:,.0f} scenes."
    is_held_out = None if "held_out" not in metrics else bool(metrics["held_out"])
    if share := metrics.get("endurance_roads.share_left_out"):
        size += f" Endurance leaves out {share:.0%} of the maps, for roads seen in training."
    return [held_out[is_held_out] + size, "", *_table(rows), ""]


def funnel_text(counts: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """Return the counts of each stage and unit as a Markdown table."""
    rows = [["stage", "unit", "in", "kept", "lost"]]
    for stage, units in counts.items():
        for unit, count in units.items():
            losses = (count["dropped"] | count["failed"]).items()
            lost = ", ".join(f"{n:,} `{reason}`" for reason, n in losses)
            rows.append([stage, unit, f"{count['in']:,}", f"{count['kept']:,}", lost])
    return _table(rows)


def round_text(own: Round) -> list[str]:
    """Return a round of `improve` in Markdown."""
    lines = [own.headline(), ""]
    if rows := own.table():
        lines += [*_table(rows), "", f"The run {own.run} trained and scored the candidate.", ""]
    lines += [own.decision, ""]
    lines.append("Under Artifacts, `report.html` plays the failures, found without the shield.")
    return lines + ["`changes.json` names what is mended and added."] * bool(rows)
