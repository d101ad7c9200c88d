"""Planning an evaluation's batches, and adding them up into its scores."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from milemark.base.hashing import rank_of
from milemark.learn.training_groups import TrainingGroups
from milemark.metrics.braking import braking_scores
from milemark.metrics.endurance import Endurance, by_world, endurance_scores
from milemark.metrics.endurance_rules import map_of
from milemark.metrics.record import Record, Trials, sim_conditions
from milemark.metrics.rows import IDM, LOG_REPLAY, OUTCOMES, SELF_PLAY, UNSHIELDED
from milemark.metrics.scores import Scoreboard
from milemark.pipeline.assignments import Assignment
from milemark.pipeline.config import EvaluateConfig
from milemark.pipeline.driver_spec import DriverSpec
from milemark.pipeline.evaluation_batch import Driven
from milemark.pipeline.held_out import has_seen_roads
from milemark.routes.builder import Fit
from milemark.scene import MapKind
from milemark.viz.labels import SHIELD_PARTS

VERSION = 4  # of the scores
SCENES_PER_TASK, WORLDS_PER_TASK = 16, 50  # the worlds are those of endurance
WORLDS_PER_ASSIGNMENT = 50  # of endurance, at most, which bounds a batch's memory
NO_ENDURANCE = (
    "Endurance is not scored: the planner keeps state, since it has `reset`, and it has no "
    "`reset_rows` for when a row's car is replaced by another."
)


def conditions_of(subject: DriverSpec, config: EvaluateConfig) -> dict[str, Any]:
    """Return what an evaluation asks of its driver, by setting."""
    traffic = {"--traffic": subject.traffic.identity()} if subject.traffic else {}
    return sim_conditions(subject.sim) | {"evaluate.agents": config.agents} | traffic


def even_batches(jobs: Sequence[Assignment]) -> list[list[Assignment]]:
    """Cut assignments into the batches that are driven together, of as many scenes each."""
    worlds = sum(job.endurance_worlds for job in jobs)
    count = min(math.ceil(max(len(jobs) / SCENES_PER_TASK, worlds / WORLDS_PER_TASK)), len(jobs))
    cuts = (len(jobs) * number // count for number in range(count + 1))
    return [list(jobs[first:stop]) for first, stop in pairwise(cuts)]


def _even_shares(names: Sequence[str], total: int) -> dict[str, int]:
    """Share worlds out among scenes. The first scenes get the remainder."""
    each, rest = divmod(total, max(len(names), 1))
    return {
        name: min(each + (place < rest), WORLDS_PER_ASSIGNMENT)
        for place, name in enumerate(names[:total])
    }


class Roads(NamedTuple):
    """Which of the scenes' maps endurance may use. They are the same for the baselines."""

    offered: list[str]
    left_out: int  # because the subject was trained on their roads
    held_out: bool | None  # whether the offered ones are new to it; None if that is not known

    @classmethod
    def choose(cls, jobs: Sequence[Assignment], groups: TrainingGroups | None) -> "Roads":
        """Leave out the maps that training saw, unless there would be nothing to score."""
        if groups is None:
            return cls([job.scene.id for job in jobs], 0, None)
        scenes = (job.load() for job in jobs)
        seen = {s.id: has_seen_roads(s, groups) for s in scenes if MapKind.LANE in s.map.kind}
        new = [name for name, is_seen in seen.items() if not is_seen]
        if not new and all(job.agents == [] for job in jobs):
            return cls(list(seen), 0, held_out=False)
        return cls(new, len(seen) - len(new), None if groups.roads is None else True)

    def scores(self) -> dict[str, Any]:
        maps = len(self.offered) + self.left_out
        return {
            "maps": maps,
            "left_out": self.left_out,
            "share_left_out": self.left_out / maps,
            "held_out": self.held_out if self.offered else None,
        }


def rows_of(driven: Driven) -> pa.Table:
    """Return a batch's rows for all drivers and modes, the subject's first."""
    tables = [own.rows for result in driven.results.values() for own in result.modes.values()]
    return pa.concat_tables(tables or [OUTCOMES.empty_table()])


class Totals:
    """An evaluation so far. `rounds` says what to drive next, and `add` takes each batch."""

    def __init__(self, subject: DriverSpec, config: EvaluateConfig) -> None:
        subject.check_shield()
        self._subject, self._config = subject, config
        self._shield = np.zeros((2, 2), np.int64)  # as in `Driven`
        self._boards: dict[str, Scoreboard] = defaultdict(lambda: Scoreboard(subject.sim.task))
        self._braking: dict[str, dict[str, list[bool]]] = defaultdict(dict)
        self._endurance: list[Endurance] = []
        self._groups = subject.training_groups()
        self._roads = Roads([], 0, None)
        self._routes: Counter[str | None] = Counter()  # of all agents
        self._trained_on: set[str] = set()  # driven scenes
        self._assumed_sizes = 0
        self._named_tracks: set[str] = set()  # those of evaluate.tracks that were driven

    def rounds(self, jobs: Sequence[Assignment]) -> Iterator[list[Assignment]]:
        """Yield the assignments to drive, with their worlds of endurance. `add` each round first.

        The first round has all logged agents. Only driving shows which maps can hold traffic, so
        later rounds share the missing worlds among those that can, or have yet to be tried.
        """
        has_endurance = self._subject.sim.task == "route" and self._subject.can_endure()
        total = self._config.endurance_worlds * has_endurance
        if total:
            self._roads = Roads.choose(jobs, self._groups)
        bare = {job.scene.id for job in jobs if job.is_map}
        order = {k: (k not in bare, rank_of("endurance", k)) for k in self._roads.offered}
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
        if own := driven.results[self._subject.label].modes.get(SELF_PLAY):
            self._routes.update(own.rows["route"].to_pylist())
            self._named_tracks |= set(self._config.tracks) & set(own.rows["track"].to_pylist())
        self._endurance.append(driven.endurance)
        self._trained_on |= driven.trained_on
        self._assumed_sizes += driven.assumed_sizes
        self._shield += driven.shield

    def _trials(self, driver: str) -> Trials:
        worlds, cars, own = by_world(self._endurance, driver)
        columns = (cars, own.metres, own.incidents, own.was_stuck, own.violations)
        sums = zip(*(column.tolist() for column in columns), strict=True)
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
            is_trained = name in self._subject.versions() and self._groups is not None
            may_know_roads = is_trained and not self._roads.held_out
            scores["endurance"] = endurance_scores(self._endurance, name, may_know_roads)
        return scores

    def _shield_scores(self) -> dict[str, Any]:
        """Return how often the shield acted, among the decisions of active rows."""
        return {
            part: {"decisions": seen, "overruled": acted, "share": acted / seen} if seen else None
            for part, (acted, seen) in zip(SHIELD_PARTS, self._shield.tolist(), strict=True)
        }

    def scores(self, scenes: int) -> dict[str, Any]:
        self._config.slice.check_driven(self._named_tracks)
        subject, task = self._subject, self._subject.sim.task
        # An earlier policy file misses a scene that was moved, so it can only tell what it saw.
        groups = self._groups
        knows_training = bool(self._trained_on) or (groups is not None and groups.roads is not None)
        others = {name: self._of_driver(name) for name in subject.baselines()}
        scores = {
            "version": VERSION,
            "task": task,
            "driver": subject.label,
            "conditions": conditions_of(subject, self._config),
            "slice": self._config.slice.settings(),
            "scenes": scenes,
            "agents": self._routes.total(),
            "held_out": not self._trained_on if knows_training else None,
            "trained_on_scenes": len(self._trained_on) if knows_training else None,
            "assumed_sizes": self._assumed_sizes,
            **(others.get(subject.label) or self._of_driver(subject.label)),
            "baselines": others,
        }
        if task == "route":
            scores["shield"] = self._shield_scores() if subject.shield else None
            scores[UNSHIELDED] = self._of_driver(UNSHIELDED) if subject.shield else None
            scores["routes"] = {fit.value: self._routes[fit.value] for fit in Fit}
            has_maps = groups is not None and (self._roads.offered or self._roads.left_out)
            scores["endurance_roads"] = self._roads.scores() if has_maps else None
        return scores
