"""Search: find a driver's avoidable crashes, a batch of agents at a time, and account for them."""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from heapq import nsmallest
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import torch

from milemark.base.arrays import Array
from milemark.base.errors import MilemarkError
from milemark.base.files import link_or_copy, remove_tree, write_json, write_whole
from milemark.base.hashing import file_hash, rank_of, value_hash
from milemark.base.progress import Progress, say
from milemark.drivers.built_in import TASK_OF
from milemark.execution.executor import Executor
from milemark.falsification.config import SearchConfig
from milemark.falsification.failures import Failure, groups_of
from milemark.falsification.families import FAMILIES
from milemark.falsification.searching import Found, Searched, Searcher
from milemark.features.config import FeatureConfig
from milemark.filters.splits import Split
from milemark.geometry.bodies import ABSENT, X
from milemark.ledger.accounting import Contents, Count, Row
from milemark.ledger.reasons import Reason, Unit
from milemark.pipeline.assignments import Assignment, given_assignments
from milemark.pipeline.baseline_store import stored_content
from milemark.pipeline.config import EvaluateConfig, Slice
from milemark.pipeline.driver_spec import TRAINED, DriverSpec
from milemark.pipeline.evaluation_batch import driven_world
from milemark.pipeline.fingerprint import fingerprint
from milemark.pipeline.output import Output
from milemark.pipeline.scoring import evaluation_device
from milemark.readers.scene_files import file_name, write
from milemark.routes import points
from milemark.scene import TIME_STEP, Agents, Scene
from milemark.sim.config import SimConfig
from milemark.sim.trajectories import played_scene
from milemark.store.scenes import SceneStore
from milemark.store.selection import read_selection
from milemark.viz import clips
from milemark.viz.clips import FOUND_FILE, Clip, Take, clip_data, clip_writer
from milemark.viz.labels import OUTCOME_WORDS, SEARCH_FILE

AFTER_CONTACT = 30  # ticks of the unedited drive and of the escape that are shown
ROUTE_AHEAD = 40.0  # metres
ON_LOG = 0.01  # metres


def _moving_as(scene: Scene, states: Array) -> Agents:
    """Return a scene's agents with everyone's states [A, T, 7]."""
    return played_scene(scene, states.transpose(1, 2, 0), slice(None)).agents


def _take(scene: Scene, name: str, words: str, agents: Agents) -> Take:
    logged = scene.agents
    away = np.abs(agents.position - logged.position)[..., :2].max(axis=(1, 2)) > ON_LOG
    moved = np.flatnonzero(away | (agents.valid != logged.valid).any(axis=1)).tolist()
    return Take(name, words, agents, moved)


def found_clip(searched: Searched, found: Found, start: int) -> Clip:
    scene, failure, ego = found.scene, found.failure, searched.ego
    source = searched.scene.agents
    unedited = found.escape.copy()
    unedited[ego], unedited[found.other, :, X] = searched.unedited, ABSENT
    as_logged = _moving_as(scene, unedited)
    for name in () if failure.is_added else ("position", "heading", "velocity", "valid"):
        getattr(as_logged, name)[found.other] = getattr(source, name)[found.other]
    last = int(np.flatnonzero(searched.unedited[:, X] != ABSENT)[-1])
    end, alarm = min(failure.contact_step + AFTER_CONTACT, last), {"alarm": failure.alarm_step}
    braking = f"brakes from {failure.escape_step * TIME_STEP:.1f} s, and keeps clear"
    takes = [
        _take(scene, "edited", "collision", _moving_as(scene, found.crash))._replace(
            end=failure.contact_step, fails_at=failure.contact_step, hit=found.other, marks=alarm
        ),
        _take(scene, "unedited", "success", as_logged)._replace(end=end),
        _take(scene, "escape", braking, _moving_as(scene, found.escape))._replace(
            end=end, marks=alarm | {"escape": failure.escape_step}
        ),
    ]
    line = found.route[:, [points.X, points.Y]]
    nearest = np.hypot(*(line - searched.unedited[last, :2]).T).argmin()
    route = line[: nearest + int(ROUTE_AHEAD / points.SPACING)]
    rules = ", ".join(failure.broken_rules).replace("_", " ")
    detail = (
        f"{failure.speed_at_alarm:.1f} m/s at the alarm, {failure.speed_at_contact:.1f} at contact"
    )
    return Clip(
        clips.FOUND,
        failure.id,
        failure.group,
        failure.describe(),
        f"{detail}; the other: {rules}" if rules else detail,
        clip_data(scene, ego, takes, start=start, route=route, other=found.other),
    )


VERSION = 1
SCENARIOS_FOLDER = "scenarios"
AGENTS_PER_TASK = 48  # which share what they learn of the driver
SAMPLE_ROLLOUTS = 192  # for each agent of a run's own search, which must take only seconds
_RESULT_FILE = "result.msgpack"


class Batch(msgspec.Struct):
    """What came of one task's agents."""

    # The `Row` of each track, and of each rollout that crashed. msgspec cannot read that type.
    stored_rows: list[tuple[str, str, str, Reason | None, str, int]]
    rollouts: int
    unjudged: dict[Reason, int]  # rollouts with no crash to judge, which have no row
    failures: dict[str, Failure]  # by the id of their rollout
    clips: list[Clip]
    near_misses: list[str]  # the ids of their scenes

    @property
    def rows(self) -> list[Row]:
        return [Row(Unit(row[0]), *row[1:]) for row in self.stored_rows]

    @property
    def files(self) -> list[str]:
        ids = [*(failure.id for failure in self.failures.values()), *self.near_misses]
        return [file_name(scene_id) for scene_id in ids]


class SearchResult(NamedTuple):
    """What `search` returns."""

    summary: dict[str, Any]  #: The counts and results that `milemark search --json` prints.
    scenes: list[Scene]  #: An edited scene for each failure.


def _tasks(jobs: Iterable[Assignment]) -> Iterator[list[Assignment]]:
    task: list[Assignment] = []
    agents = 0
    for job in (job for job in jobs if job.agents != []):
        task.append(job)
        agents += 1 if job.agents is None else len(job.agents)
        if agents >= AGENTS_PER_TASK:
            yield task
            task, agents = [], 0
    if task:
        yield task


def _rows(own: Searched) -> Iterator[Row]:
    reason, detail = None, ", ".join(found.failure.id for found in own.found.values())
    if own.outcome != "success":
        reason, detail = Reason.FAILS_UNEDITED, OUTCOME_WORDS[own.outcome]
    elif not own.found:
        reason, detail = Reason.NO_FAILURE_FOUND, f"in {own.rollouts:,} rollouts"
        if not own.rollouts:
            detail = "no edit could count: its drive is too short or too slow, or has no room"
    yield Row(Unit.TRACK, own.track, own.scene.id, reason, detail, own.rollouts)
    for number, loss in own.crashes.items():
        detail = own.found[number].failure.id if number in own.found else ""
        yield Row(Unit.ROLLOUT, f"{own.track}#{number}", own.track, loss, detail)


def _search_task(
    task: list[Assignment],
    subject: DriverSpec,
    config: SearchConfig,
    wanted: Slice,
    clips: bool,
    device: str = "cpu",
) -> tuple[Batch, list[Scene]]:
    rows, worlds = [], []
    for job in task:
        scene = job.load()
        world, undriven = driven_world(scene, job, subject.sim, wanted)
        rows += undriven
        worlds += [world] if len(world.agents) else []
    is_planner = subject.features is not None
    searcher = Searcher(
        subject.driver(device), subject.needed_sim(), config, is_planner=is_planner, device=device
    )
    searched = searcher.search(worlds)
    rows += [row for own in searched for row in _rows(own)]
    kept = [(own, number, found) for own in searched for number, found in own.found.items()]
    near_misses = [own.near_miss for own in searched if own.near_miss]
    start = subject.sim.start_step
    batch = Batch(
        stored_rows=rows,  # type: ignore[arg-type]
        rollouts=searcher.rollouts,
        unjudged=dict(sum((own.unjudged for own in searched), Counter())),
        failures={f"{own.track}#{number}": found.failure for own, number, found in kept},
        clips=[found_clip(own, found, start) for own, _, found in kept if clips],
        near_misses=[scene.id for scene in near_misses],
    )
    return batch, [*(found.scene for *_, found in kept), *near_misses]


def _store_task(
    work: tuple[list[Assignment], Path],
    subject: DriverSpec,
    config: SearchConfig,
    wanted: Slice,
    device: str,
) -> None:
    """Leave a task's scenes in a folder, and then its result, which says that it is done."""
    task, folder = work
    torch.set_num_threads(1)  # so that the output is the same everywhere
    batch, scenes = _search_task(task, subject, config, wanted, clips=True, device=device)
    remove_tree(folder)
    write(scenes, folder)
    write_whole(folder / _RESULT_FILE, msgspec.msgpack.encode(batch))


def _stored(folder: Path) -> Batch | None:
    try:
        batch = msgspec.msgpack.decode((folder / _RESULT_FILE).read_bytes(), type=Batch)
    except (OSError, msgspec.DecodeError):
        return None
    return batch if all((folder / name).exists() for name in batch.files) else None


class _Totals:
    def __init__(self) -> None:
        self.tracks, self.rollouts = Count(), Count()
        self.searchable = self.near_misses = 0
        self.failures: dict[str, Failure] = {}

    def add(self, batch: Batch) -> None:
        for row in batch.rows:
            (self.tracks if row.unit is Unit.TRACK else self.rollouts).add(row.reason, 1)
            self.searchable += row.children > 0
        for reason, count in batch.unjudged.items():
            self.rollouts.add(reason, count)
        self.rollouts.given += batch.rollouts
        self.failures |= batch.failures
        self.near_misses += len(batch.near_misses)

    def summary(self, subject: DriverSpec, config: SearchConfig) -> dict[str, Any]:
        passed = self.tracks.kept + self.tracks.lost[Reason.NO_FAILURE_FOUND]
        egos = passed + self.tracks.lost[Reason.FAILS_UNEDITED]
        if not passed:
            raise MilemarkError(
                f"{subject.label} passes none of these {egos:,} agents unedited, so there is "
                "nothing to search. `milemark evaluate` shows how it fails."
                if egos
                else "There is nobody to search: these scenes have no controlled vehicle to drive."
            )
        failures = sorted(self.failures.items(), key=lambda item: item[1].id)
        families = {}
        for name in FAMILIES:
            own = [failure for _, failure in failures if failure.family == name]
            families[name] = {
                "failed": len(own),
                "robust": sum(failure.is_robust for failure in own),
                "lawful": sum(not failure.broken_rules for failure in own),
            }
        return {
            "egos": egos,
            "passed": passed,
            "failed": self.tracks.kept,
            "searched": self.searchable,
            "scenarios": len(failures),
            "robust": sum(failure.is_robust for _, failure in failures),
            **({"near_misses": self.near_misses} if config.near_misses else {}),
            "families": families,
            "groups": groups_of(failure for _, failure in failures),
            "rollouts": self.rollouts.as_json(),
            "driver": subject.label,
            "shielded": subject.shield,
            "settings": asdict(config),
            "version": VERSION,
            "results": [
                json.loads(json.dumps(own._asdict())) | {"group": own.group, "rollout": rollout}
                for rollout, own in failures
            ],
        }


def check_task(subject: DriverSpec) -> None:
    if subject.sim.task != "route":
        raise MilemarkError(
            f"The search needs a driver of the route task, and {subject.name} drives the "
            f"{subject.sim.task} task: its alarm and its escape follow a route."
        )


def _recipe(subject: DriverSpec, config: SearchConfig, wanted: Slice) -> str:
    """Return a hash of all that a task's result depends on, but for its scenes."""
    plugins = [subject.name] if subject.features else []
    settings = {name: repr(value) for name, value in subject._asdict().items() if name != "file"}
    code = fingerprint(Path(__file__), Path.cwd(), plugins)
    return value_hash(
        [code, settings, subject.file and file_hash(subject.file), asdict(config), wanted]
    )


def search_stored(
    jobs: Sequence[Assignment],
    subject: DriverSpec,
    config: SearchConfig,
    wanted: Slice,
    work: Path,
    out: Output,
) -> dict[str, Any]:
    """Write the failures of stored scenes, their clips and a summary, and return the summary.

    Each finished task is kept in `work`, where a search that was stopped finds it again.
    """
    check_task(subject)
    recipe, totals = _recipe(subject, config, wanted), _Totals()
    tasks = [
        (task, work / value_hash([recipe, stored_content(task)])[:32]) for task in _tasks(jobs)
    ]
    to_do = [task for task in tasks if _stored(task[1]) is None]
    if len(to_do) < len(tasks):
        say(f"search: {len(tasks) - len(to_do):,} of {len(tasks):,} batches were done already")
    sizes = [sum(len(job.agents or [0]) for job in task) for task, _ in to_do]
    progress = Progress("search", sum(sizes), "agents")
    device = evaluation_device(sum(len(task) for task, _ in to_do), subject.weights())
    with Executor(len(to_do) // 2, here=device != "cpu") as executor:
        store = partial(_store_task, subject=subject, config=config, wanted=wanted, device=device)
        for size, _ in zip(sizes, executor.map(store, to_do), strict=True):
            progress.advance(size)

    scenarios = out.folder / SCENARIOS_FOLDER
    scenarios.mkdir()
    out.ledger.expect(Unit.ROLLOUT, 0)

    with clip_writer(out.folder / FOUND_FILE) as add_clips:
        for _, folder in tasks:
            if (batch := _stored(folder)) is None:
                raise MilemarkError(
                    f"{folder} lacks a worker's results. Do workers share that disk?"
                )
            totals.add(batch)
            out.ledger.expect(Unit.ROLLOUT, batch.rollouts)
            out.ledger.extend(batch.rows)
            for reason, count in batch.unjudged.items():
                out.ledger.counts[Unit.ROLLOUT].add(reason, count)
            for name in batch.files:
                link_or_copy(folder / name, scenarios / name)
            add_clips(batch.clips)
    summary = totals.summary(subject, config)
    write_json(out.folder / SEARCH_FILE, summary | {"scene_ids": [job.scene.id for job in jobs]})
    return summary


def reopen(folder: Path) -> Contents:
    summary = json.loads((folder / SEARCH_FILE).read_bytes())
    written = {path.name for path in (folder / SCENARIOS_FOLDER).iterdir()}
    results = [own for own in summary["results"] if file_name(own["id"]) in written]
    return Contents(
        {
            Unit.SCENE: summary["scene_ids"],
            Unit.TRACK: sorted({own["track"] for own in results}),
            Unit.ROLLOUT: [own["rollout"] for own in results],
        }
    )


def search_sample(
    scenes_folder: Path, selection: Path, subject: DriverSpec, agents: int, folder: Path
) -> dict[str, Any] | None:
    """Search so many validation agents for a run's report, and write what is found to `folder`.

    If nothing is found behind a policy's shield, its network is searched alone.
    Returns the summary, or None if the driver has no route or none of them could be searched.
    """
    rows = (row for row in read_selection(selection) if row.split is not Split.TRAIN)
    tracks = ((row.scene, name) for row in rows for name in row.controlled)
    taken: dict[str, list[str]] = {}
    for scene, name in nsmallest(agents, tracks, key=lambda track: rank_of("search", *track)):
        taken.setdefault(scene, []).append(name)
    folder.mkdir()
    with clip_writer(folder / FOUND_FILE) as add_clips:
        if not taken or subject.sim.task != "route":
            return None
        refs = SceneStore(scenes_folder).find(sorted(taken))
        task = [Assignment(ref, taken[ref.id], {}, is_map=False) for ref in refs]
        config = SearchConfig(rollouts=SAMPLE_ROLLOUTS)
        torch.set_num_threads(1)
        batch, scenes = _search_task(task, subject, config, Slice(), clips=True)
        if is_bare := subject.shield and not scenes:
            subject = subject.with_shield(False)
            batch, scenes = _search_task(task, subject, config, Slice(), clips=True)
        prefix = "without the shield: " * is_bare
        add_clips([clip._replace(outcome=prefix + clip.outcome) for clip in batch.clips])
    totals = _Totals()
    totals.add(batch)
    if not totals.searchable:
        return None
    write(scenes, folder / SCENARIOS_FOLDER)
    summary = totals.summary(subject, config) | {"none_behind_shield": is_bare}
    write_json(folder / SEARCH_FILE, summary)
    return summary


def search(
    scenes: Iterable[Scene],
    driver: str | os.PathLike[str] | Callable[..., Any],
    config: SimConfig | None = None,
    *,
    shield: bool | None = None,
    rollouts: int = SearchConfig.rollouts,
    seed: int = 0,
    settings: EvaluateConfig | None = None,
    features: FeatureConfig | None = None,
) -> SearchResult:
    """Search for avoidable crashes of a driver, by adding or editing one road user in each scene.

    Args:
        scenes: The scenes to edit.
        driver: A driver of the route task, in any form that `evaluate` takes.
        config: The simulator's settings, as for `evaluate`.
        shield: Whether to drive behind the shield, as for `evaluate`.
        rollouts: The most edited scenes to simulate for each agent.
        seed: The seed of the edits, and of a planner's `reset`.
        settings: Chooses the scenes and the agents, as by `tracks` or `track_tags`.
        features: The sizes of a planner's features.

    Returns:
        A summary, and a scene for each failure. Its `derived_from` is the id of the scene that was
        edited, and its `ego` is the agent that failed.

    Example::

        summary, failures = milemark.search(milemark.read("logs"), "idm")
        milemark.write(failures, "regressions")
    """
    settings, budget = settings or EvaluateConfig(), SearchConfig(rollouts=rollouts, seed=seed)
    subject = DriverSpec.of(driver, config, features or FeatureConfig(), settings.lattice)
    subject = subject.with_shield(shield)._replace(seed=seed)
    if config is None and subject.name != TRAINED and TASK_OF.get(subject.name) != "goal":
        subject = subject._replace(sim=replace(subject.sim, task="route"))
    check_task(subject)
    totals, found = _Totals(), []
    for task in _tasks(given_assignments(scenes, settings)):
        batch, own = _search_task(task, subject, budget, settings.slice, clips=False)
        totals.add(batch)
        found += own
    return SearchResult(totals.summary(subject, budget), sorted(found, key=lambda scene: scene.id))
