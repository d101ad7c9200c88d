"""Records of the user's stages that are plain commands, and so keep none themselves."""

import math
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from milemark.base.errors import SettingError
from milemark.base.hashing import tree_hash, value_hash
from milemark.runner.graph import StageSpec, input_hashes
from milemark.settings.params import leaves, parse_yaml
from milemark.store.workspace import Workspace
from milemark.tracking import records
from milemark.tracking.records import Journal, StageRecord, Status, Summary

_NOT_IN_NAMES = re.compile(r"[^\w.-]")  # of MLflow's metrics


def _summary_file(workspace: Workspace, stage: str, inputs: object, settings: object) -> Path:
    return workspace.state / "commands" / f"{value_hash([stage, inputs, settings])[:32]}.json"


def past_summary(
    workspace: Workspace, spec: StageSpec, inputs: dict[str, str], settings: dict[str, Any]
) -> Summary | None:
    """Return what a command made of these inputs and settings, if its outs are still there."""
    if not all((workspace.root / out).exists() for out in spec.outs):
        return None
    return records.load_if_sound(_summary_file(workspace, spec.name, inputs, settings), Summary)


def _declared_metrics(workspace: Workspace, spec: StageSpec) -> dict[str, float | bool]:
    """Return the finite numbers in a stage's `metrics` files of JSON or YAML."""
    found: dict[str, float | bool] = {}
    for file in filter(Path.is_file, (workspace.root / path for path in spec.metrics)):
        with suppress(SettingError):  # DVC takes other formats too
            values = parse_yaml(file, file)
            for name, value in leaves(values) if isinstance(values, dict) else ():
                if isinstance(value, int | float) and math.isfinite(value):
                    found[_NOT_IN_NAMES.sub("_", name)] = value
    return found


@contextmanager
def recorded(workspace: Workspace, journal: Journal, spec: StageSpec) -> Iterator[None]:
    """Record the command that the block runs, unless it records itself by `run_as_stage`."""
    inputs, settings = input_hashes(workspace, spec), spec.settings(journal.run().params)
    summary, started = Summary(inputs=inputs, settings=settings), time.monotonic()
    record = StageRecord(spec.name, spec.position, Status.RUNNING, records.now(), summary=summary)
    journal.save_stage(record)
    record.status = Status.INTERRUPTED
    try:
        yield
        record.status = Status.FINISHED
    except Exception as error:
        record.status, record.error = Status.FAILED, f"{spec.name} {error}"
        raise
    finally:
        if journal.stages()[spec.name].started == record.started:
            record.seconds = time.monotonic() - started
            outs = [out for out in spec.outs if (workspace.root / out).exists()]
            if record.has_output and (missing := [out for out in spec.outs if out not in outs]):
                record.status, record.error = Status.FAILED, f"{spec.name} wrote no {missing[0]}."
            if record.has_output:
                summary.outputs = {out: tree_hash(workspace.root / out) for out in outs}
                summary.metrics = _declared_metrics(workspace, spec)
                records.save(_summary_file(workspace, spec.name, inputs, settings), summary)
            journal.save_stage(record)
