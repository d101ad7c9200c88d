"""`milemark evaluate`: choosing the driver and the settings, and showing the result."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from milemark.errors import MilemarkError, SettingError
from milemark.readers.sources import check_exists
from milemark.workspace.funnel import failure_lines, funnel, score_lines, total_failed
from milemark.workspace.settings import current_settings


def score_logs(
    sources: Sequence[Path], policy: str, overrides: list[str], rows: Path | None
) -> dict[str, Any]:
    settings = current_settings(overrides)
    for source in sources:
        check_exists(source)
    if rows and (rows.exists() or not rows.parent.is_dir()):
        raise MilemarkError(f"--rows needs a new file in a folder that exists, not {rows}.")

    from milemark.pipeline.evaluation import Subject  # PyTorch, once the arguments are known good
    from milemark.pipeline.standalone import evaluate_logs
    from milemark.sim.drivers import BUILT_IN

    if policy in BUILT_IN:
        subject = Subject(policy, settings.sim)
    elif not Path(policy).is_file():
        raise MilemarkError(
            f"The policy {policy} is neither a file nor one of {', '.join(BUILT_IN)}."
        )
    elif any(override.strip().startswith("sim.") for override in overrides):
        raise SettingError(
            "A policy file carries its own sim settings, and --set cannot change them."
        )
    else:
        subject = Subject.trained(Path(policy))
    return evaluate_logs(sources, subject, settings.cache, settings.evaluate, rows)


def describe(scores: dict[str, Any]) -> list[str]:
    stages = scores["ledger"]
    return [
        *funnel(stages, {}),
        *failure_lines(scores["failures"], total_failed(stages)),
        "",
        *score_lines(scores),
    ]
