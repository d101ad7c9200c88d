"""Running from a cache whose logs are not on this machine, as after `dvc pull`."""

import shutil
from collections.abc import Collection
from itertools import filterfalse
from pathlib import Path
from typing import Any

from milemark.base.errors import MilemarkError
from milemark.base.files import remove_tree
from milemark.pipeline.survey import is_as_surveyed
from milemark.readers.sources import check_exists, is_absent
from milemark.readers.storage.urls import Source
from milemark.runner.dvc_store import DvcStore, dvc
from milemark.runner.graph import read_graph
from milemark.runner.stage_code import stage_code, surveyed_hashes
from milemark.settings.schema import is_sampled, source_paths
from milemark.store.outputs import SUMMARY_FILE, has_output, is_intact
from milemark.store.workspace import Workspace
from milemark.tracking.records import Summary, load


def _obstacle(workspace: Workspace, params: dict[str, Any], forced: Collection[str]) -> str | None:
    """Say why the cache is not what these settings and the sources that are here would make."""
    survey = workspace.outputs / "survey"
    cache = workspace.outputs / "cache"
    if {"survey", "cache"} & set(forced):
        return "--force asks for the logs to be read again"
    if not (is_intact(survey) and is_intact(cache)):
        return "a file of it is damaged, which `dvc pull` may bring back"
    cached = load(cache / SUMMARY_FILE, Summary)
    if cached.settings != read_graph(workspace)["cache"].settings(params):
        return "the settings under `cache` have changed"
    if not cached.inputs.items() <= load(survey / SUMMARY_FILE, Summary).outputs.items():
        return "it was made from other files"
    users_code = stage_code(workspace, ["cache"], params)["cache"].users_hash()
    if (surveyed := surveyed_hashes(survey, "cache")) and surveyed[1] != users_code:
        return "a plug-in that made it has changed"
    skip = workspace.own_paths()
    for key in ("sources", "validation", "failures"):
        for source in filterfalse(is_absent, source_paths(params.get(key, []), workspace.root)):
            if not is_as_surveyed(
                source, key == "validation", survey, workspace.locations, skip, is_sampled(params)
            ):
                return f"the source {source} has changed, and can be read only with the others"
    return None


def keep_survey(
    workspace: Workspace, missing: Source, params: dict[str, Any], forced: Collection[str]
) -> Path:
    """Put the survey that the cache was made from where the next one can repeat it, or refuse.

    Whatever would make DVC run the cache again is refused, for DVC would first delete it.
    """
    survey = workspace.outputs / "survey"
    if not has_output(workspace.outputs / "cache"):
        check_exists(missing)
    if not has_output(survey):  # a bare `dvc repro` has failed for want of the logs
        dvc(workspace, "checkout", "--force", "survey")
    if obstacle := _obstacle(workspace, params, forced):
        raise MilemarkError(
            f"The source {missing} does not exist, and the cache cannot stand in for "
            f"it: {obstacle}."
        )
    if DvcStore(workspace).locked_outs("cache").keys() != set(read_graph(workspace)["cache"].outs):
        dvc(workspace, "commit", "--force", "cache")  # an earlier release named them otherwise
    kept = workspace.state / "last_survey"
    remove_tree(kept)
    return shutil.copytree(survey, kept, copy_function=shutil.copyfile)
