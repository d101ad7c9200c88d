"""What a run prints last: where its outputs are, and where to look next."""

import json
from pathlib import Path

from milemark.runner.runs import RunView
from milemark.runner.services import served_mlflow
from milemark.settings.templates import DRIVING, template_of
from milemark.tracking.addresses import mlflow_command
from milemark.tracking.publish import mlflow_link
from milemark.tracking.records import Journal
from milemark.viz.labels import SEARCH_FILE, SEARCH_FOLDER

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
