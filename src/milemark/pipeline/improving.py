"""The work of a round of `improve`: failures to learn from, and a trial of what was learned.

The failures come from the training side alone. The trial is a search of the validation side and the
exam, and none of its scenes is kept.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from milemark.base.files import remove_tree, write_whole
from milemark.base.hashing import rank_of
from milemark.falsification.config import SearchConfig
from milemark.filters.splits import Split
from milemark.ledger.accounting import LEDGER_FILE, Row, read_rows
from milemark.ledger.reasons import Reason, Unit
from milemark.pipeline import search
from milemark.pipeline.assignments import Assignment
from milemark.pipeline.changes import EXAM, SEARCH, SEARCH_UNSHIELDED, Changes, Passes
from milemark.pipeline.config import Slice
from milemark.pipeline.driver_spec import DriverSpec
from milemark.pipeline.exam import drive_cases, under_exam_conditions
from milemark.pipeline.output import Output
from milemark.readers.logs import read
from milemark.readers.scene_files import file_name
from milemark.scenarios.exam import exam_cases
from milemark.store.scenes import SceneStore
from milemark.store.selection import read_selection
from milemark.viz.clips import FOUND, Clips
from milemark.viz.report import PAGE_FILE, render_search

SHOWN_FAILURES = 40


class Searches:
    """Searches of a workspace's logs. Finished batches stay in `work`, and are not done again."""

    def __init__(self, scenes_folder: Path, selection: Path, work: Path) -> None:
        self._scenes, self._selection, self._work = scenes_folder, selection, work

    def _jobs(self, side: Split, agents: int, seed: int) -> list[Assignment]:
        """Choose whole logs of one side by hash, until they have so many controlled agents."""
        offered = sorted(
            (rank_of("improve", seed, row.scene), row.scene, row.controlled)
            for row in read_selection(self._selection)
            if row.split is side and row.controlled and not row.named
        )
        taken: dict[str, list[str]] = {}
        for _, scene, controlled in offered:
            if agents > 0:
                taken[scene] = controlled[:agents]
                agents -= len(controlled)
        refs = SceneStore(self._scenes).find(sorted(taken))
        return [Assignment(ref, taken[ref.id], {}, is_map=False) for ref in refs]

    def _search(
        self, jobs: list[Assignment], subject: DriverSpec, config: SearchConfig
    ) -> tuple[Path, dict[str, Any]]:
        """Return a search's folder, which lasts until the next search, and its summary."""
        remove_tree(self._work / "search")
        with Output.create("search", self._work / "search").audited(search.reopen) as out:
            out.ledger.expect(Unit.SCENE, len(jobs))
            for job in jobs:
                out.ledger.add(Row(Unit.SCENE, job.scene.id, children=len(job.agents or ())))
                out.ledger.expect(Unit.TRACK, len(job.agents or ()))
            tasks = self._work / "tasks"
            summary = search.search_stored(jobs, subject, config, Slice(), tasks, out)
        return out.folder, summary

    def to_learn_from(
        self, champion: DriverSpec, agents: int, config: SearchConfig, report: Path
    ) -> tuple[Path, dict[str, Any]]:
        """Return a folder of failures and near misses of the training side, and their summary.

        The shield is off, as it is in training. A page that plays the failures goes in `report`.
        """
        jobs = self._jobs(Split.TRAIN, agents, config.seed)
        config = replace(config, near_misses=True)
        folder, summary = self._search(jobs, champion.with_shield(False), config)
        shown = Clips(folder).sample([FOUND], SHOWN_FAILURES)
        write_whole(report / PAGE_FILE, render_search(summary, shown).encode())
        return folder / search.SCENARIOS_FOLDER, summary

    def on_validation(self, subject: DriverSpec, agents: int, config: SearchConfig) -> Passes:
        """Return whether each agent that passes unedited also withstands the search."""
        folder, _ = self._search(self._jobs(Split.VALIDATION, agents, 0), subject, config)
        rows = read_rows(folder / LEDGER_FILE, [("unit", "=", Unit.TRACK.value)])
        searched = (row for row in rows if row.reason in (None, Reason.NO_FAILURE_FOUND))
        return {row.id: row.reason is not None for row in searched}


def trial(
    champion: DriverSpec,
    candidate: DriverSpec,
    searches: Searches,
    agents: int,
    config: SearchConfig,
) -> dict[str, Changes]:
    """Compare two drivers in a search of the validation side, and in the exam.

    Where both have a shield, they are also searched without it.
    """
    pairs = {SEARCH: (champion, candidate)}
    if champion.shield and candidate.shield:
        pairs[SEARCH_UNSHIELDED] = (champion.with_shield(False), candidate.with_shield(False))
    changes = {
        name: Changes.between(*(searches.on_validation(own, agents, config) for own in pair))
        for name, pair in pairs.items()
    }
    cases = [case.scene for case in exam_cases()]

    def passes(subject: DriverSpec) -> Passes:
        outcomes = zip(cases, drive_cases(cases, under_exam_conditions(subject)), strict=True)
        return {case.id: ended.outcome == "success" for case, ended in outcomes}

    return changes | {EXAM: Changes.between(passes(champion), passes(candidate))}


def drive_again(folder: Path, failures: Mapping[str, str], candidate: DriverSpec) -> Changes:
    """Return which of the champion's failures in `folder` a candidate mends, without its shield.

    `failures` gives, by scene, the id of the road user that the champion hit.
    """
    scenes = [scene for name in failures for scene in read(folder / file_name(name))]
    sim = replace(candidate.sim, traffic="replay", on_contact="remove")
    outcomes = drive_cases(scenes, candidate.with_shield(False)._replace(sim=sim))
    avoids = {
        name: ended.hit != f"agent {failures[name]}"
        for name, ended in zip(failures, outcomes, strict=True)
    }
    return Changes.between(dict.fromkeys(failures, False), avoids)
