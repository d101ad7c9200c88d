"""What every run does to the outputs before DVC may touch them."""

from milemark.base.files import remove_tree
from milemark.runner.dvc_repair import purge_damaged
from milemark.runner.dvc_store import DvcStore
from milemark.runner.foreign_files import refuse_files_in_folder_outs
from milemark.runner.older_outputs import keep_last_policy
from milemark.store.workspace import Workspace


def prepare_outputs(workspace: Workspace) -> None:
    refuse_files_in_folder_outs(workspace)
    purge_damaged(workspace)
    keep_last_policy(workspace)


def force_stage(workspace: Workspace, stage: str) -> None:
    """Forget all earlier work of a stage, so that it runs from nothing, now or after a kill."""
    kept = {
        "cache": workspace.work,
        "train": workspace.checkpoints,
        "evaluate": workspace.baselines,
    }
    if stage == "survey":
        workspace.locations.unlink(missing_ok=True)
        remove_tree(workspace.objects)
    elif stage in kept:
        remove_tree(kept[stage])
    remove_tree(workspace.memo(stage))
    DvcStore(workspace).forget(stage)
