"""Scoring a driver on any logs, by the pipeline's own stages in a temporary folder."""

import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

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
from milemark.store.scenes import SCENES_FOLDER
from milemark.store.selection import SELECTION_FILE
from milemark.store.tags import TAGS_FILE


def evaluate_logs(
    sources: Sequence[Path],
    subject: DriverSpec,
    cache_config: CacheConfig,
    choice: SceneChoice,
    config: EvaluateConfig,
    rows_file: Path | None = None,
) -> dict[str, Any]:
    """The scores, with the counts of each stage under "ledger" and a sample of the "failures"."""
    with tempfile.TemporaryDirectory(prefix="milemark-") as temporary:
        root = Path(temporary)
        stages = [
            Output.create(name, root / name) for name in ("survey", "cache", "filter", "evaluate")
        ]
        surveyed, cached, filtered, scored = stages
        locations, scenes = root / "locations.json", cached.folder / SCENES_FOLDER
        with surveyed.audited(survey.reopen):
            survey.survey([], sources, locations, surveyed, skip={root.resolve()})
        with cached.audited(cache.reopen):
            files, ledger = surveyed.folder / FILES_FILE, surveyed.folder / LEDGER_FILE
            cache.cache(
                files, ledger, locations, root / "work", replace(cache_config, features=()), cached
            )
        with filtered.audited(filtering.reopen):
            settings = FilterConfig(scenes=choice, also_learn_from=("maps",))
            chosen = filtering.select(scenes, cached.ledger.path, settings, filtered)
            if not chosen.evaluated and config.agents != "ego":
                advice = filtering.no_agent_advice(chosen.validation, choice)
                raise filtered.nothing_left(Unit.TRACK, f"There is nothing to score.\n{advice}")
        with scored.audited(evaluation.reopen):
            selection = filtered.folder / SELECTION_FILE
            scores = evaluation.evaluate(
                scenes,
                selection,
                filtered.folder / TAGS_FILE,
                filtered.ledger.path,
                subject,
                config,
                scored,
            )
        if rows_file:
            shutil.copyfile(scored.folder / AGENTS_FILE, rows_file)
    return scores | {
        "ledger": {out.stage: out.ledger.as_json() for out in stages},
        "notes": [note for out in stages for note in out.notes],
        "failures": [row._asdict() for out in stages for row in out.ledger.failures],
    }
