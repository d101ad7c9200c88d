"""`milemark search`: finding a driver's failures in some logs, and its table."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from milemark.base.errors import MilemarkError, SettingError
from milemark.base.files import remove_tree, write_json, write_whole
from milemark.cli.scoring import chosen_scenes, opened_subject
from milemark.cli.tables import failure_lines, funnel, table, total_failed
from milemark.falsification.config import SearchConfig
from milemark.readers.sources import check_exists
from milemark.readers.storage.urls import parse_source
from milemark.settings.schema import current_settings

WORK_FOLDER = ".unfinished"  # within the output, until the search is over
SHOWN_GROUPS = 8
_UNUSED = ("evaluate.endurance_worlds", "sim.on_contact")


def _claim(output: Path) -> Path:
    """Return the work folder of a new search, or of one that was stopped."""
    work = output / WORK_FOLDER
    is_empty = output.is_dir() and not any(output.iterdir())
    if not (work.is_dir() or is_empty) and (output.exists() or not output.parent.is_dir()):
        raise MilemarkError(
            f"--output needs a new folder in one that exists, or that of an unfinished search, "
            f"not {output}."
        )
    work.mkdir(parents=True, exist_ok=True)
    return work


def _refuse(overrides: Sequence[str], unused: tuple[str, ...], why: str = "") -> None:
    for override in overrides:
        if override.strip().startswith(unused):
            raise SettingError(f"milemark search does not use {override.partition('=')[0]}{why}.")


def search_logs(
    names: Sequence[str],
    policy: str,
    shield: bool | None,
    overrides: list[str],
    output: Path,
    rollouts: int,
    random: bool,
) -> dict[str, Any]:
    """Fill `output`, and return what it holds in search.json."""
    _refuse(overrides, _UNUSED)
    settings = current_settings(overrides)
    config = SearchConfig(
        rollouts=rollouts, method="random" if random else "guided", seed=settings.seed
    )
    sources = [parse_source(name) for name in names]
    for source in sources:
        check_exists(source)

    from filelock import FileLock, Timeout

    from milemark.pipeline.search import check_task
    from milemark.pipeline.standalone import search_sources
    from milemark.viz.clips import FOUND, Clips
    from milemark.viz.labels import SEARCH_FILE
    from milemark.viz.report import PAGE_FILE, render_search

    drivers_own = [override for override in overrides if not override.strip().startswith("seed")]
    with opened_subject(policy, settings, drivers_own, shield) as subject:
        check_task(subject)
        if not (subject.shield or subject.name == "lattice"):
            _refuse(overrides, ("evaluate.lattice.",), ": this driver has no shield")
        work, choice = _claim(output), chosen_scenes(settings, overrides)
        try:
            lock = FileLock(work / "lock").acquire(timeout=0)
        except Timeout:
            raise MilemarkError(f"Another search is writing to {output}.") from None
        with lock:
            folder, summary = search_sources(
                work, sources, subject, settings.cache, choice, settings.evaluate, config
            )
            shown = Clips(folder).sample([FOUND], settings.evaluate.report_failures)
            write_whole(folder / PAGE_FILE, render_search(summary, shown).encode())
            write_json(folder / SEARCH_FILE, summary)
            for path in sorted(folder.iterdir()):
                if path.is_dir():  # a search that was stopped here has moved it already
                    remove_tree(output / path.name)
                path.replace(output / path.name)
            remove_tree(work)
    return summary


def describe(summary: Mapping[str, Any], output: Path) -> list[str]:
    stages, passed, failed = summary["ledger"], summary["passed"], summary["failed"]
    lines = [
        *funnel(stages, {}),
        *(f"Note: {note}" for note in summary["notes"]),
        *failure_lines(summary["failures"], total_failed(stages)),
        "",
        f"{summary['driver']} passes {passed:,} of {summary['egos']:,} agents unedited. "
        f"{failed:,} of those ({failed / passed:.0%}) have an avoidable crash.",
    ]
    if idle := passed - summary["searched"]:
        lines.append(f"For {idle:,}, no edit could count: the drive is too short or too slow.")
    if not failed:
        return lines
    families = [["family", "failures", "robust to 0.1 s", "the other is lawful"]]
    families += [
        [name, *(f"{n:,}" for n in own.values())] for name, own in summary["families"].items()
    ]
    groups = [["what happens", "failures", "m/s", "brakes at m"]]
    groups += [
        [
            own["words"],
            f"{own['failed']:,}",
            f"{own['median_speed']:.1f}",
            str(own["median_braking_distance"] or "-"),
        ]
        for own in summary["groups"][:SHOWN_GROUPS]
    ]
    return [
        *lines,
        "",
        *table(families, left=1),
        "",
        *table(groups, left=1),
        "",
        f"Report: {output / 'report.html'}",
        f"Watch them all: milemark view {output}",
        f"Drive them again: milemark evaluate {output / 'scenarios'} --policy P",
    ]
