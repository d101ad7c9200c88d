"""`milemark runs`: the list of runs, one run with its lineage, and what moved between two."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from milemark.base.errors import MilemarkError
from milemark.cli.tables import funnel, table
from milemark.runner.runs import catch_up
from milemark.settings.params import leaves
from milemark.settings.templates import template_of
from milemark.store.workspace import Workspace
from milemark.tracking import sql
from milemark.tracking.addresses import database_url
from milemark.tracking.descriptions import listed
from milemark.tracking.sql import PastRun, past_run, recent_runs
from milemark.viz.labels import MODES

LISTED = 20


def _data(past: PastRun) -> str:
    return listed(past.run["settings"].get("sources") or ["synthetic"])


def _headline(past: PastRun) -> str:
    metrics = past.stages.get("evaluate", {}).get("metrics", {})
    headlines = template_of(past.run["settings"]).headlines
    figure = next((f"{name} {metrics[name]:.3f}" for name in headlines if name in metrics), "")
    return figure + " (not held out)" * (metrics.get("held_out") is False)


def _listing(runs: list[PastRun]) -> list[str]:
    rows = [["run", "status", "by", "worked", "score", "data"]]
    for past in runs:
        worked = [
            name
            for name, stage in past.stages.items()
            if stage["status"] != "up_to_date" and name != "survey"
        ]
        rows.append(
            [
                past.run["id"],
                past.run["status"],
                past.run["launcher"],
                " ".join(worked) or "-",
                _headline(past),
                _data(past),
            ]
        )
    return table(rows, left=6)


def _code_hashes(past: PastRun) -> dict[str, str]:
    """Return a hash of each stage's code. In runs of 0.1.0 the `.code` files held nothing else."""
    hashes = {}
    for suffix in (".code", ".source"):
        for path, digest in past.hashes.items():
            if path.endswith(suffix):
                hashes[Path(path).stem] = digest[:12]
    return hashes


def _lineage(past: PastRun) -> list[str]:
    rows = [["lineage", "hash", "code", "made by"]]
    for label, path in template_of(past.run["settings"]).lineage.items():
        if digest := past.hashes.get(f"outputs/{path}"):
            stage = past.stages[path.partition("/")[0]]
            code = _code_hashes(past).get(stage["stage"], "")
            maker = (
                past.run["id"]
                if stage["status"] == "finished"
                else stage["made_by"] or "a run elsewhere"
            )
            rows.append([label, digest[:12], code[:12], maker])
    return table(rows, left=4)


def _one(past: PastRun) -> list[str]:
    run = past.run
    notes = {
        name: stage["status"].replace("_", " ")
        for name, stage in past.stages.items()
        if stage["status"] != "finished"
    }
    return [
        f"Run {run['id']} on {_data(past)}: {run['status']}. {_headline(past)}",
        f"In {run['workspace']}, by {run['launcher']}. MLflow run: "
        f"{run['mlflow_run_id'] or 'none, as it did no work'}",
        *funnel(past.counts, notes),
        *(stage["error"] for stage in past.stages.values() if stage["error"]),
        "",
        *_lineage(past),
        "",
        *table(
            [
                ["setting", "value"],
                *([name, str(value)] for name, value in leaves(run["settings"])),
            ],
            left=2,
        ),
    ]


def _figures(past: PastRun) -> dict[str, dict[str, Any]]:
    def by_stage(column: str) -> dict[str, Any]:
        return dict(leaves({name: stage[column] for name, stage in past.stages.items()}))

    return {
        "settings": dict(leaves(past.run["settings"])),
        "code": _code_hashes(past),
        "counts": dict(leaves(past.counts)),
        "statistics": by_stage("validity"),
        "metrics": by_stage("metrics"),
    }


def _is_mean_score(metric: str) -> bool:
    stage, *parts = metric.split(".")
    return stage == "evaluate" and not {*MODES, "tags"}.isdisjoint(parts)


def _paired_scores(workspace: Workspace, first: PastRun, second: PastRun) -> list[str]:
    """Compare two runs' drivers agent by agent, or say why they cannot be."""
    from milemark.cli.comparing import summary_lines
    from milemark.metrics.comparison import compare
    from milemark.runner.evaluations import open_evaluations

    if not all("outputs/evaluate/agents.parquet" in past.hashes for past in (first, second)):
        return []
    try:
        comparison = compare(*open_evaluations(workspace, first.run["id"], second.run["id"]))
    except MilemarkError as error:
        return ["", f"The scores cannot be paired, so any difference may be noise. {error}"]
    return ["", *summary_lines(comparison), "`milemark compare` adds the tags and the tracks."]


def _moved(workspace: Workspace, first: PastRun, second: PastRun) -> list[str]:
    def show(value: object) -> str:
        return "-" if value is None else f"{value:.5g}" if isinstance(value, float) else str(value)

    rows = [["", first.run["id"], second.run["id"]]]
    before = _figures(first)
    after = _figures(second)
    paired = _paired_scores(workspace, first, second)
    if len(paired) > 2:  # bare means would show one agent's luck as a change
        for figures in (before, after):
            metrics = figures["metrics"].items()
            figures["metrics"] = {name: v for name, v in metrics if not _is_mean_score(name)}
    for kind in before:
        pairs = {
            name: (before[kind].get(name), after[kind].get(name))
            for name in before[kind] | after[kind]
        }
        moved = [
            [f"  {name}", *map(show, pair)] for name, pair in pairs.items() if pair[0] != pair[1]
        ]
        rows += [[kind if moved else f"{kind}: the same", "", ""], *moved]
    return table(rows, left=1) + paired


def describe_runs(workspace: Workspace, names: Sequence[str], everyones: bool) -> list[str]:
    if len(names) > 2:
        raise MilemarkError("Name one run to see it, or two to compare them.")
    catch_up(workspace)
    with sql.transaction(database_url(workspace.state)) as connection:
        ids = names or recent_runs(connection, None if everyones else workspace.state, LISTED)
        runs = [past_run(connection, name) for name in ids]
    if not runs:
        return ["No run is recorded. `milemark run` starts one."]
    if len(names) == 2:
        lines = _moved(workspace, *runs)
    else:
        lines = _one(*runs) if names else _listing(runs)
    return [line.rstrip() for line in lines]
