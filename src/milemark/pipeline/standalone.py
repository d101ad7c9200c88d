"""Scoring a driver on any logs, by the pipeline's own stages in a folder of their own."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from milemark.base.files import remove_tree
from milemark.filters.config import FilterConfig, SceneChoice
from milemark.ledger.accounting import LEDGER_FILE
from milemark.ledger.reasons import Unit
from milemark.metrics.rows import AGENTS_FILE
from milemark.pipeline import evaluation, filtering, survey
from milemark.pipeline.cache import stage as cache
from milemark.pipeline.cache.config import CacheConfig
from milemark.pipeline.config import EvaluateConfig
from milemark.pipeline.driver_spec import DriverSpec
from milemark.pipeline.output import Output
from milemark.pipeline.surveyed import FILES_FILE
from milemark.readers.storage.urls import Source
from milemark.store.scenes import SCENES_FOLDER
from milemark.store.selection import SELECTION_FILE
from milemark.store.tags import TAGS_FILE
from milemark.store.workspace import Workspace, objects_folder


class Evaluated(NamedTuple):
    scores: dict[str, Any]  # with each stage's counts under "ledger", and a sample of "failures"
    stages: dict[str, Output]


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
    names = ("survey", "cache", "filter", "evaluate")
    stages = {name: Output.create(name, root / name) for name in names}
    surveyed, cached, filtered, scored = stages.values()
    locations, scenes = root / "locations.json", cached.folder / SCENES_FOLDER
    with surveyed.audited(survey.reopen):
        survey.survey([], sources, locations, surveyed, {root.resolve()}, bool(cache_config.limit))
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
    with scored.audited(evaluation.reopen):
        scores = evaluation.evaluate(
            scenes_folder=scenes,
            selection=filtered.folder / SELECTION_FILE,
            tags_file=filtered.folder / TAGS_FILE,
            filter_ledger=filtered.ledger.path,
            subject=subject,
            config=config,
            out=scored,
            baselines_folder=baselines_folder,
        )
    if with_report:
        from milemark.pipeline.driving_report import write_driving_report

        accounts = {name: out.account() for name, out in stages.items()}
        write_driving_report(accounts, scores, scenes, subject, config, scored)
    scores |= {
        "ledger": {name: out.ledger.as_json() for name, out in stages.items()},
        "notes": [note for out in stages.values() for note in out.notes],
        "failures": [row._asdict() for out in stages.values() for row in out.ledger.failures],
    }
    return Evaluated(scores, stages)


def evaluate_in_workspace(
    workspace: Workspace, subject: DriverSpec, config: EvaluateConfig, folder: Path
) -> Path:
    """Score a driver on a workspace's validation scenes, in a new folder. Return its rows' file."""
    filtered = workspace.outputs / "filter"
    with Output.create("evaluate", folder).audited(evaluation.reopen) as out:
        evaluation.evaluate(
            scenes_folder=workspace.outputs / "cache" / SCENES_FOLDER,
            selection=filtered / SELECTION_FILE,
            tags_file=filtered / TAGS_FILE,
            filter_ledger=filtered / LEDGER_FILE,
            subject=subject,
            config=config,
            out=out,
            baselines_folder=workspace.baselines,
        )
    return folder / AGENTS_FILE
