"""A run as text: the funnel of its counts, and its scores."""

import json

import msgspec

from milemark.base.errors import MilemarkError
from milemark.cli.score_tables import score_lines, trace_score_lines
from milemark.cli.tables import failure_lines, funnel, total_failed
from milemark.runner.outputs import older_note
from milemark.runner.runs import RunView
from milemark.settings.templates import template_of
from milemark.tracking.descriptions import listed
from milemark.tracking.records import Status
from milemark.viz.labels import SCORES_FILE

_SCORE_LINES = {"driving": score_lines, "traces": trace_score_lines}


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
