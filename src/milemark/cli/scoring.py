"""`milemark evaluate`: choosing the driver and the settings, and showing the result."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from milemark.base.errors import MilemarkError, SettingError
from milemark.readers.sources import check_exists
from milemark.runner.funnel import failure_lines, funnel, score_lines, total_failed
from milemark.settings.schema import Settings, current_settings

if TYPE_CHECKING:
    from milemark.pipeline.driver_spec import DriverSpec


def subject_named(policy: str, settings: Settings, overrides: list[str]) -> "DriverSpec":
    """A policy file brings its own sim settings. Only those of the task can be overridden."""
    from milemark.pipeline.driver_spec import (
        DriverSpec,  # PyTorch, once the arguments are known good
    )

    subject = DriverSpec.named(policy, settings.sim, settings.cache)
    names = (override.partition("=")[0].strip() for override in overrides)
    changed = {name.removeprefix("sim.") for name in names if name.startswith("sim.")}
    if subject.file and changed - {"start_step", "on_contact"}:
        raise SettingError(
            "A policy file carries its own observation and action settings, and --set cannot "
            "change them."
        )
    return subject._replace(
        sim=replace(subject.sim, **{name: getattr(settings.sim, name) for name in changed})
    )


def score_logs(
    sources: Sequence[Path], policy: str, overrides: list[str], rows: Path | None
) -> dict[str, Any]:
    settings = current_settings(overrides)
    for source in sources:
        check_exists(source)
    if rows and (rows.exists() or not rows.parent.is_dir()):
        raise MilemarkError(f"--rows needs a new file in a folder that exists, not {rows}.")
    subject = subject_named(policy, settings, overrides)

    from milemark.pipeline.standalone import evaluate_logs

    return evaluate_logs(sources, subject, settings.cache, settings.evaluate, rows)


def describe(scores: dict[str, Any]) -> list[str]:
    stages = scores["ledger"]
    return [
        *funnel(stages, {}),
        *failure_lines(scores["failures"], total_failed(stages)),
        "",
        *score_lines(scores),
    ]
