"""Planning an evaluation's batches, and adding them up into its scores."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from milemark.base.hashing import file_hash, rank_of
from milemark.drivers.built_in import baselines
from milemark.metrics.braking import braking_scores
from milemark.metrics.endurance import Endurance, by_world, endurance_scores
from milemark.metrics.endurance_rules import map_of
from milemark.metrics.record import Record, Trials, sim_conditions
from milemark.metrics.rows import IDM, LOG_REPLAY, OUTCOMES, SELF_PLAY
from milemark.metrics.scores import Scoreboard
from milemark.pipeline.config import EvaluateConfig
from milemark.pipeline.driver_spec import DriverSpec
from milemark.pipeline.evaluation_batch import Assignment, Driven
from milemark.routes.builder import Fit

VERSION = 4  # of the scores
SCENES_PER_TASK = 16
WORLDS_PER_ASSIGNMENT = 50  # of endurance, at most, which bounds a batch's memory
NO_ENDURANCE = (
    "Endurance is not scored: the planner's builders need a log's past, and generated cars have "
    "none."
)


def conditions_of(subject: DriverSpec, config: EvaluateConfig) -> dict[str, Any]:
    """Return what an evaluation asks of its driver, by setting."""
    traffic = {"--traffic": file_hash(subject.traffic)[:12]} if subject.traffic else {}
    return sim_conditions(subject.sim) | {"evaluate.agents": config.agents} | traffic


def _even_shares(names: Sequence[str], total: int) -> dict[str, int]:
    """Share worlds out among scenes. The first scenes get the remainder."""
    each, rest = divmod(total, max(len(names), 1))
    return {
        name: min(each + (place < rest), WORLDS_PER_ASSIGNMENT)
        for place, name in enumerate(names[:total])
    }


def rows_of(driven: Driven) -> pa.Table:
    """Return a batch's rows for all drivers and modes, the subject's first."""
    tables = [own.rows for result in driven.results.values() for own in result.modes.values()]
    return pa.concat_tables(tables or [OUTCOMES.empty_table()])


class Totals:
    """An evaluation so far. `rounds` says what to drive next, and `add` takes each batch."""

    def __init__(self, subject: DriverSpec, config: EvaluateConfig) -> None:
        self._subject, self._config = subject, config
        self._boards: dict[str, Scoreboard] = defaultdict(lambda: Scoreboard(subject.sim.task))
        self._braking: dict[str, dict[str, list[bool]]] = defaultdict(dict)
        self._endurance: list[Endurance] = []
        self._routes: Counter[str | None] = Counter()  # of all agents
        self._trained_on: set[str] = set()  # driven scenes
        self._named_tracks: set[str] = set()  # those of evaluate.tracks that were driven

    def rounds(self, jobs: Sequence[Assignment]) -> Iterator[list[Assignment]]:
        """Yield the assignments to drive, with their worlds of endurance. `add` each round first.

        The first round has all logged agents. Only driving shows which maps can hold traffic, so
        later rounds share the missing worlds among those that can, or have yet to be tried.
        """
        has_endurance = self._subject.sim.task == "route" and not self._subject.needs_a_log
        total = self._config.endurance_worlds * has_endurance
        order = {job.scene.id: (not job.is_map, rank_of("endurance", job.scene.id)) for job in jobs}
        asked: Counter[str] = Counter()
        made: Counter[str] = Counter()
        while True:
            ranked = sorted(order, key=lambda name: (asked[name], order[name]))
            shares = _even_shares(ranked, total - made.total())
            planned = (
                job._replace(endurance_worlds=shares.get(name, 0), first_world=asked[name])
                for job in jobs
                for name in [job.scene.id]
            )
            busy = [job for job in planned if job.agents != [] or job.endurance_worlds]
            if not busy:
                return
            yield busy
            asked.update(shares)
            before, made = made, Counter(map_of(w) for p in self._endurance for w in p.worlds)
            order = {k: v for k, v in order.items() if k not in shares or made[k] > before[k]}
            jobs = [job._replace(agents=[], tags={}) for job in jobs]

    def add(self, driven: Driven) -> None:
        for name, result in driven.results.items():
            for mode, judged in result.modes.items():
                self._boards[name].add(mode, *judged)
            self._braking[name] |= result.braking
        if own := driven.results[self._subject.name].modes.get(SELF_PLAY):
            self._routes.update(own.rows["route"].to_pylist())
            self._named_tracks |= set(self._config.tracks) & set(own.rows["track"].to_pylist())
        self._endurance.append(driven.endurance)
        self._trained_on |= driven.trained_on

    def _trials(self, driver: str) -> Trials:
        worlds, cars, own = by_world(self._endurance, driver)
        columns = (column.tolist() for column in (cars, own.metres, own.incidents, own.was_stuck))
        sums = zip(*columns, strict=True)
        return Trials(self._braking[driver], dict(zip(worlds, sums, strict=True)))

    def record(self, course: str = "") -> Record:
        return Record(
            conditions=conditions_of(self._subject, self._config),
            slice=self._config.slice.settings(),
            course=course,
            trials={driver: self._trials(driver) for driver in self._braking},
        )

    def _of_driver(self, name: str) -> dict[str, Any]:
        board = self._boards[name]
        scores: dict[str, Any] = dict.fromkeys((SELF_PLAY, LOG_REPLAY, IDM)) | board.by_mode()
        scores["tags"] = board.by_tag()
        if self._subject.sim.task == "route":
            scores["braking"] = braking_scores(self._braking[name].values())
            scores["endurance"] = endurance_scores(self._endurance, name)
        return scores

    def scores(self, scenes: int, assumed_sizes: int) -> dict[str, Any]:
        """`assumed_sizes` counts the driven scenes whose contacts are approximate."""
        self._config.slice.check_driven(self._named_tracks)
        subject, task = self._subject, self._subject.sim.task
        knows_training = subject.training_groups() is not None
        others = {name: self._of_driver(name) for name in baselines(task)}
        scores = {
            "version": VERSION,
            "task": task,
            "driver": subject.name,
            "conditions": conditions_of(subject, self._config),
            "slice": self._config.slice.settings(),
            "scenes": scenes,
            "agents": self._routes.total(),
            "held_out": not self._trained_on if knows_training else None,
            "trained_on_scenes": len(self._trained_on) if knows_training else None,
            "assumed_sizes": assumed_sizes,
            **(others.get(subject.name) or self._of_driver(subject.name)),
            "baselines": others,
        }
        if task == "route":
            scores["routes"] = {fit.value: self._routes[fit.value] for fit in Fit}
        return scores
