"""Scoring a driver: the loop that the stage, the command and `milemark.evaluate` all run."""

import math
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from milemark.base.errors import MilemarkError
from milemark.base.hashing import rank_of
from milemark.base.progress import Progress, say
from milemark.execution.executor import Executor, worker_count
from milemark.features.config import FeatureConfig
from milemark.learn.policy_file import TrainingGroups
from milemark.metrics.braking import braking_scores
from milemark.metrics.endurance import Endurance, by_world, endurance_scores
from milemark.metrics.endurance_rules import map_of
from milemark.metrics.record import Record, Trials, sim_conditions
from milemark.metrics.rows import IDM, LOG_REPLAY, OUTCOMES, SELF_PLAY, UNSHIELDED
from milemark.metrics.scores import Scoreboard
from milemark.pipeline.assignments import Assignment, given_assignments
from milemark.pipeline.baseline_store import BaselineStore
from milemark.pipeline.config import EvaluateConfig
from milemark.pipeline.driver_spec import DriverSpec
from milemark.pipeline.evaluation_batch import Driven, drive_batch, drive_stored_batch
from milemark.pipeline.held_out import has_seen_roads
from milemark.routes.builder import Fit
from milemark.scene import MapKind, Scene
from milemark.sim.config import SimConfig
from milemark.sim.simulator import choose_device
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


SCENES_PER_WORKER = 24  # a world of endurance counts as one
# A GPU takes the place of all workers, and speeds up only the network and the simulator, on
# batches of about a hundred rows. It pays from about this many weights for each worker.
GPU_WEIGHTS_PER_WORKER = 2_000_000
GPU_SCENES = 64  # fewer do not repay its start


def evaluation_device(scenes: int, weights: int) -> str:
    """Return MILEMARK_DEVICE, but for auto the CPU unless a large network has much to drive."""
    is_large = scenes >= GPU_SCENES and weights >= GPU_WEIGHTS_PER_WORKER * worker_count()
    is_auto = (os.environ.get("MILEMARK_DEVICE") or "auto") == "auto"
    return "cpu" if is_auto and not is_large else choose_device()


class NobodyToDrive(MilemarkError):
    def __init__(self, work: list[Assignment], config: EvaluateConfig) -> None:
        advice = "Check sim.start_step, and that the scenes have controlled vehicles."
        if config.track_tags:
            advice = f"Check evaluate.track_tags, which is {', '.join(config.track_tags)}."
        elif any(job.is_map for job in work):
            advice = (
                "A bare map is scored by endurance, which takes a driver other than the expert, "
                "sim.task=route, evaluate.endurance_worlds above 0 and drivable lanes."
            )
        super().__init__(f"There is nobody to drive. {advice}")


def score(
    work: list[Assignment],
    subject: DriverSpec,
    config: EvaluateConfig,
    keep: Callable[[Driven], None],
    *,
    in_process: bool = False,
    store: BaselineStore | None = None,
    meanwhile: Callable[[], object] | None = None,
) -> tuple[dict[str, Any], Totals]:
    """Drive the assignments by the subject and the baselines, and return the scores.

    `keep` is given each batch's results, in order. With `in_process`, no worker or GPU is used
    and no progress is shown. If workers drive, this process calls `meanwhile`.
    """
    device = "cpu" if in_process else evaluation_device(len(work), subject.weights())
    totals, reused = Totals(subject, config), set()
    drive_one = drive_batch if in_process else drive_stored_batch
    drive = partial(drive_one, subject=subject, wanted=config.slice, device=device, store=store)
    is_here = in_process or device != "cpu"
    with Executor(0, here=is_here) as executor:
        for number, jobs in enumerate(totals.rounds(work)):
            batches = even_batches(jobs)
            size = sum(1 + job.endurance_worlds for job in jobs)
            executor.grow(0 if is_here else min(size // SCENES_PER_WORKER, len(batches)))
            progress = Progress("evaluate", len(jobs), "more maps" if number else "scenes")
            results = executor.map(drive, batches, None if number else meanwhile)
            for batch, driven in zip(batches, results, strict=True):
                totals.add(driven)
                keep(driven)
                reused |= {job.scene.id for job in batch if driven.reused}
                if not in_process:
                    progress.advance(len(batch))
    if reused:
        say(f"evaluate: the baselines' drives of {len(reused):,} scenes are reused")
    scores = totals.scores(len(work))
    only_maps = all(job.agents == [] for job in work)
    if not (scores["agents"] or (only_maps and scores.get("endurance"))):
        raise NobodyToDrive(work, config)
    return scores, totals


def evaluate(
    scenes: Iterable[Scene],
    driver: str | os.PathLike[str] | Callable[..., Any],
    config: SimConfig | None = None,
    *,
    shield: bool | None = None,
    settings: EvaluateConfig | None = None,
    features: FeatureConfig | None = None,
    seed: int = 0,
    rows: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """Score a driver in closed loop, beside the baselines.

    It runs in the calling process, on the CPU, and holds all the scenes in memory.

    Args:
        scenes: The scenes to drive.
        driver: A planner, a loaded policy or driver, a policy file, "module:object" or the name of
            a built-in driver.
        config: The simulator's settings. A policy brings its own, and takes only `start_step`,
            `on_contact`, `action_delay`, `perception_noise` and `occlusion` from these.
        shield: Whether to drive behind the shield. By default a policy file decides, and any other
            driver has none.
        settings: Which agents to score, and how. They are the section `evaluate` of params.yaml.
        features: The sizes of a planner's features.
        seed: Goes into the seed of a planner's `reset`.
        rows: A Parquet file to write each agent's results to, for `milemark compare`.

    Returns:
        The scores that `milemark evaluate --json` prints, without the ledger.

    Example::

        scores = milemark.evaluate(milemark.read("logs"), "lattice")
        print(scores["log_replay"]["success"])
    """
    settings = settings or EvaluateConfig()
    subject = DriverSpec.of(driver, config, features or FeatureConfig(), settings.lattice)
    subject = subject.with_shield(shield)._replace(seed=seed)
    work, tables = given_assignments(scenes, settings), []
    scores, totals = score(
        work, subject, settings, lambda driven: tables.append(rows_of(driven)), in_process=True
    )
    if rows:
        totals.record().write(Path(rows), pa.concat_tables(tables))
    return scores
