"""Sweeps: ranking the trials, and putting the workspace back as it was before them."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from milemark.base.errors import MilemarkError
from milemark.base.files import remove_tree, write_whole
from milemark.metrics.comparison import UNCLEAR, Evaluation, compare
from milemark.metrics.rows import AGENTS_FILE
from milemark.runner.dvc_store import DvcStore, dvc, recover_dvc
from milemark.runner.graph import read_graph
from milemark.runner.launch import Tell, open_run
from milemark.runner.outputs import POLICY_STAGE, remove_output
from milemark.runner.request import Request
from milemark.settings.saved import settings_restored
from milemark.store.outputs import Lineage, read_lineage
from milemark.store.workspace import Workspace


def _lineages(workspace: Workspace) -> dict[str, Lineage | None]:
    """Return what each of Milemark's stages has in its folder, by the hashes in its summary."""
    stages = [stage for stage, spec in read_graph(workspace).items() if spec.is_milemarks]
    return {stage: read_lineage(workspace.outputs / stage) for stage in stages}


def _check_out(workspace: Workspace, lock: bytes | None, before: dict[str, Lineage | None]) -> None:
    """Put back an earlier dvc.lock, and from DVC's cache the outputs that have changed since."""
    recover_dvc(workspace)
    now = _lineages(workspace)
    same = [stage for stage, lineage in now.items() if lineage == before.get(stage)]
    for stage in now.keys() - same:
        remove_output(workspace.outputs / stage)
    if POLICY_STAGE not in same:
        remove_tree(workspace.last_policy)  # a trial's, which a failed run would bring back
    if lock is None:
        workspace.dvc_lock.unlink(missing_ok=True)
        return
    write_whole(workspace.dvc_lock, lock)
    wanted = read_graph(workspace).keys() - same
    if stages := [stage for stage in DvcStore(workspace).locked_stages() if stage in wanted]:
        dvc(workspace, "checkout", "--force", "--allow-missing", *stages)


@contextmanager
def put_back(workspace: Workspace, launcher: str, tell: Tell) -> Iterator[None]:
    """Undo what the block's runs do to params.yaml and the outputs. The caller has its turn.

    A run of the survey alone comes last, so that the last run on record is of these outputs.
    """
    recover_dvc(workspace)
    lock = workspace.dvc_lock.read_bytes() if workspace.dvc_lock.exists() else None
    before = _lineages(workspace)
    try:
        with settings_restored(workspace):
            yield
    finally:
        _check_out(workspace, lock, before)
        tell("The settings and the outputs are as they were before the sweep.")
        with open_run(workspace, Request(until="survey"), launcher, tell=tell) as run:
            run.repro(["survey"], tell)


@dataclass
class Trial:
    overrides: list[str]
    run: str | None = None
    value: float | None = None  # of the metric
    error: str | None = None
    evaluation: Evaluation | None = None

    def keep_evaluation(self, workspace: Workspace) -> None:
        """Read the rows that the trial's run has just left, if it scored a driver."""
        with suppress(MilemarkError):
            self.evaluation = Evaluation.read(workspace.outputs / "evaluate" / AGENTS_FILE)


def _against(best: Trial, trial: Trial, metric: str) -> dict[str, Any] | None:
    """Return the paired difference in a metric such as self_play.success, if it has one."""
    mode, _, name = metric.partition(".")
    if best.evaluation and trial.evaluation:
        with suppress(MilemarkError, KeyError):
            return compare(best.evaluation, trial.evaluation)["modes"][mode][name]
    return None


def ranking(trials: list[Trial], metric: str, lowest_first: bool) -> list[dict[str, Any]]:
    """Return a row for each trial, in order of the metric.

    Those that do not differ clearly from the first, on the scenes that both have, share its rank.
    """
    sign = 1 if lowest_first else -1
    ordered = sorted(trials, key=lambda trial: (trial.value is None, sign * (trial.value or 0)))
    rows = []
    for place, trial in enumerate(ordered, 1):
        paired = _against(ordered[0], trial, metric) if place > 1 else None
        is_tied = paired is not None and paired["verdict"] == UNCLEAR
        remark = "" if place == 1 or trial.value is None else "not compared"
        if paired and paired["agents"]:
            ends = " to ".join(f"{end:+.3g}" for end in paired["interval"] or ()) or "no interval"
            verdict = "no clear difference" if is_tied else paired["verdict"]
            remark = (
                f"{paired['difference']:+.3g} ({ends}) on {paired['agents']:,} agents: {verdict}"
            )
        row = {
            "rank": None if trial.value is None else 1 if is_tied else place,
            "overrides": " ".join(trial.overrides),
            metric: trial.value,
            "against the first": remark,
            "run": trial.run,
            "error": trial.error,
        }
        rows.append(row)
    return rows
