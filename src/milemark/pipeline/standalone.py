"""Scoring a driver on any logs, by the pipeline's own stages in a folder of their own."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from milemark.base.files import remove_tree
from milemark.falsification.config import SearchConfig
from milemark.filters.config import FilterConfig, SceneChoice
from milemark.ledger.reasons import Unit
from milemark.metrics.rows import AGENTS_FILE
from milemark.pipeline import evaluation, filtering, survey
from milemark.pipeline.assignments import Filtered, stored_assignments
from milemark.pipeline.cache import stage as cache
from milemark.pipeline.cache.config import CacheConfig
from milemark.pipeline.config import EvaluateConfig
from milemark.pipeline.driver_spec import DriverSpec
from milemark.pipeline.output import Output
from milemark.pipeline.surveyed import FILES_FILE
from milemark.readers.storage.urls import Source
from milemark.store.scenes import SCENES_FOLDER
from milemark.store.workspace import Workspace, objects_folder


class Evaluated(NamedTuple):
    scores: dict[str, Any]  # with each stage's counts under "ledger", and a sample of "failures"
    stages: dict[str, Output]


def read_logs(
    root: Path,
    sources: Sequence[Source],
    cache_config: CacheConfig,
    choice: SceneChoice,
    config: EvaluateConfig,
    output: Path | None = None,
) -> dict[str, Output]:
    """Survey, cache and filter some logs in `root`, with every scene on the validation side.

    Nothing is read from `root`, nor from a folder `output` that holds it.
    """
    names = ("survey", "cache", "filter")
    stages = {name: Output.create(name, root / name) for name in names}
    surveyed, cached, filtered = stages.values()
    locations, scenes = root / "locations.json", cached.folder / SCENES_FOLDER
    with surveyed.audited(survey.reopen):
        survey.survey(
            [], sources, locations, surveyed, {(output or root).resolve()}, bool(cache_config.limit)
        )
    with cached.audited(cache.reopen):
        files, bare = surveyed.folder / FILES_FILE, replace(cache_config, features=())
        cache.cache(files, surveyed.ledger.path, locations, root / "work", bare, cached)
    remove_tree(root / "work")
    remove_tree(objects_folder(locations))
    with filtered.audited(filtering.reopen):
        settings = FilterConfig(scenes=choice, also_learn_from=("maps",))
        chosen = filtering.select(scenes, cached.ledger.path, settings, filtered)
        if not chosen.evaluated and config.agents != "ego":
            advice = filtering.no_agent_advice(chosen.validation, choice)
            raise filtered.nothing_left(Unit.TRACK, f"There is nothing to score.\n{advice}")
    return stages


def accounts_of(stages: dict[str, Output]) -> dict[str, Any]:
    """Return the stages' counts, their notes, and a sample of the faults in their input."""
    return {
        "ledger": {name: out.ledger.as_json() for name, out in stages.items()},
        "notes": [note for out in stages.values() for note in out.notes],
        "failures": [row._asdict() for out in stages.values() for row in out.ledger.failures],
    }


def evaluate_logs(
    root: Path,
    sources: Sequence[Source],
    subject: DriverSpec,
    cache_config: CacheConfig,
    choice: SceneChoice,
    config: EvaluateConfig,
    *,
    baselines_folder: Path | None = None,
    with_report: bool = False,
) -> Evaluated:
    """Leave each stage's output in `root`, as a workspace has them in `outputs`."""
    stages = read_logs(root, sources, cache_config, choice, config)
    inputs = Filtered.at(root.joinpath)
    scored = stages["evaluate"] = Output.create("evaluate", root / "evaluate")
    with scored.audited(evaluation.reopen):
        scores = evaluation.evaluate(inputs, subject, config, scored, baselines_folder)
    if with_report:
        from milemark.pipeline.driving_report import write_driving_report

        accounts = {name: out.account() for name, out in stages.items()}
        write_driving_report(accounts, scores, inputs.scenes, subject, config, scored)
    scores |= accounts_of(stages)
    return Evaluated(scores, stages)


def search_sources(
    work: Path,
    sources: Sequence[Source],
    subject: DriverSpec,
    cache_config: CacheConfig,
    choice: SceneChoice,
    config: EvaluateConfig,
    budget: SearchConfig,
) -> tuple[Path, dict[str, Any]]:
    """Search some logs in the folder `work`, which may hold the finished tasks of an earlier try.

    Returns the folder of the results, and their summary with each stage's counts.
    """
    from milemark.pipeline import search

    root = work / "stages"
    remove_tree(root)
    stages = read_logs(root, sources, cache_config, choice, config, output=work.parent)
    out = stages["search"] = Output.create("search", root / "search")
    with out.audited(search.reopen):
        jobs = stored_assignments(Filtered.at(root.joinpath), config, out.ledger)
        summary = search.search_stored(jobs, subject, budget, config.slice, work / "tasks", out)
    return out.folder, summary | accounts_of(stages)


def evaluate_in_workspace(
    workspace: Workspace, subject: DriverSpec, config: EvaluateConfig, folder: Path
) -> Path:
    """Score a driver on a workspace's validation scenes, in a new folder. Return its rows' file."""
    inputs = Filtered.at(workspace.outputs.joinpath)
    with Output.create("evaluate", folder).audited(evaluation.reopen) as out:
        evaluation.evaluate(inputs, subject, config, out, workspace.baselines)
    return folder / AGENTS_FILE
