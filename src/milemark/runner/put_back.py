"""Putting a workspace's settings and outputs back as they were, after a sweep's trials."""

from collections.abc import Iterator
from contextlib import contextmanager

from milemark.base.files import remove_tree, write_whole
from milemark.runner.dvc_repair import recover_dvc
from milemark.runner.dvc_store import DvcStore, dvc
from milemark.runner.graph import read_graph
from milemark.runner.launch import Tell, open_run
from milemark.runner.older_outputs import POLICY_STAGE, remove_output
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
