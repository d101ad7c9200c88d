"""Adding up an evaluation's batches into its scores."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from milemark.base.hashing import rank_of
from milemark.drivers.built_in import baselines
from milemark.metrics.braking import Braking
from milemark.metrics.endurance import Endurance, endurance_scores
from milemark.metrics.rows import IDM, LOG_REPLAY, OUTCOMES, SELF_PLAY
from milemark.metrics.scores import Scoreboard
from milemark.pipeline.driver_spec import DriverSpec
from milemark.pipeline.evaluation_batch import Driven
from milemark.routes.builder import Fit

VERSION = 3  # of the scores
SCENES_PER_TASK = 16
WORLDS_PER_LOG = 4  # of endurance, at most: a log's map is small
NO_ENDURANCE = (
    "Endurance is not scored: the planner's builders need a log's past, and generated cars have "
    "none."
)


def share_endurance(scenes: Sequence[tuple[str, bool]], total: int) -> dict[str, int]:
    """Share the worlds of endurance out among scenes, given by id and whether each is a bare map.

    Bare maps come first, and then the others by id hash.
    """
    ranked = sorted(scenes, key=lambda scene: (not scene[1], rank_of("endurance", scene[0])))
    each = total // max(len(ranked[:total]), 1)
    return {name: each if is_map else min(each, WORLDS_PER_LOG) for name, is_map in ranked[:total]}


def rows_of(driven: Driven) -> pa.Table:
    """Return a batch's rows for all drivers and modes, the subject's first."""
    tables = [own.rows for result in driven.results.values() for own in result.modes.values()]
    return pa.concat_tables(tables or [OUTCOMES.empty_table()])


class Totals:
    def __init__(self, subject: DriverSpec) -> None:
        self._subject = subject
        self._boards: dict[str, Scoreboard] = defaultdict(lambda: Scoreboard(subject.sim.task))
        self._braking: dict[str, Braking] = defaultdict(Braking)
        self._endurance: list[Endurance] = []
        self._routes: Counter[str | None] = Counter()  # of all agents
        self._trained_on = 0  # driven scenes

    def add(self, driven: Driven) -> None:
        for name, result in driven.results.items():
            for mode, judged in result.modes.items():
                self._boards[name].add(mode, *judged)
            pairs = zip(self._braking[name], result.braking, strict=True)
            self._braking[name] = Braking(*map(sum, pairs))
        if own := driven.results[self._subject.name].modes.get(SELF_PLAY):
            self._routes.update(own.rows["route"].to_pylist())
        self._endurance.append(driven.endurance)
        self._trained_on += driven.trained_on

    def _of_driver(self, name: str) -> dict[str, Any]:
        board = self._boards[name]
        scores: dict[str, Any] = dict.fromkeys((SELF_PLAY, LOG_REPLAY, IDM)) | board.by_mode()
        scores["tags"] = board.by_tag()
        if self._subject.sim.task == "route":
            scores["braking"] = self._braking[name]._asdict()
            scores["endurance"] = endurance_scores(self._endurance, name)
        return scores

    def scores(self, scenes: int, assumed_sizes: int) -> dict[str, Any]:
        """`assumed_sizes` counts the driven scenes whose contacts are approximate."""
        subject, task = self._subject, self._subject.sim.task
        knows_training = subject.training_groups() is not None
        others = {name: self._of_driver(name) for name in baselines(task)}
        scores = {
            "version": VERSION,
            "task": task,
            "driver": subject.name,
            "scenes": scenes,
            "agents": self._routes.total(),
            "held_out": self._trained_on == 0 if knows_training else None,
            "trained_on_scenes": self._trained_on if knows_training else None,
            "assumed_sizes": assumed_sizes,
            **(others.get(subject.name) or self._of_driver(subject.name)),
            "baselines": others,
        }
        if task == "route":
            scores["routes"] = {fit.value: self._routes[fit.value] for fit in Fit}
        return scores
