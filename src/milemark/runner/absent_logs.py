"""Running from a cache whose logs are not on this machine, as after `dvc pull`."""

import shutil
from pathlib import Path
from typing import Any

from milemark.base.errors import MilemarkError
from milemark.base.files import remove_tree
from milemark.base.shards import SUFFIX, is_sound
from milemark.readers.sources import check_exists
from milemark.runner.dvc_repair import dvc
from milemark.runner.graph import read_graph
from milemark.store.workspace import Workspace
from milemark.tracking.records import SUMMARY_FILE, Summary, load

REUSE_VARIABLE = "MILEMARK_REUSE_SURVEY"  # from a launcher to the survey: the folder to repeat


def keep_survey(workspace: Workspace, missing: Path, params: dict[str, Any]) -> Path:
    """Put the survey that the cache was made from where DVC will not delete it, or refuse.

    Whatever would make DVC run the cache again is refused, for DVC would first delete it.
    """
    survey, summary = workspace.outputs / "survey", workspace.outputs / "cache" / SUMMARY_FILE
    if not summary.exists():
        check_exists(missing)
    if not survey.exists():  # a bare `dvc repro` has failed for want of the logs
        dvc(workspace, "checkout", "--force", "survey")
    cached, surveyed = load(summary, Summary), load(survey / SUMMARY_FILE, Summary)
    obstacle = ""
    if cached.settings != read_graph(workspace)["cache"].settings(params):
        obstacle = "the settings under `cache` have changed"
    elif not cached.inputs.items() <= surveyed.outputs.items():
        obstacle = "it was made from other files"
    elif not all(map(is_sound, summary.parent.glob(f"*/*{SUFFIX}"))):
        obstacle = "a shard of it is damaged"
    if obstacle:
        raise MilemarkError(
            f"The source {missing} does not exist, and the cache cannot stand in for "
            f"it: {obstacle}."
        )
    kept = workspace.state / "last_survey"
    remove_tree(kept)
    return shutil.copytree(survey, kept, copy_function=shutil.copyfile)
