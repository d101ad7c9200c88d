"""Rollout: the expert drives the training demonstrations in the simulator, and is recorded."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from milemark.base.hashing import rank_of
from milemark.base.progress import Progress, require_space
from milemark.execution.executor import Executor
from milemark.filters.splits import Split
from milemark.ledger.accounting import Contents, Row, kept_rows
from milemark.ledger.reasons import Reason, Unit
from milemark.ledger.validity import merge
from milemark.pipeline.config import RolloutConfig
from milemark.pipeline.demonstrations import RECORDED_TRAFFIC, MapAssignment, Recorder, Tracks
from milemark.pipeline.output import Output, batched
from milemark.routes.builder import Fit
from milemark.scenarios.config import TrafficConfig
from milemark.scenarios.lane_survey import Obstacle
from milemark.scenarios.traffic import GENERATED, NoTraffic, TrafficMap
from milemark.scene import track_id
from milemark.sim.config import SimConfig
from milemark.sim.simulator import choose_device
from milemark.store.episodes import EPISODES_FOLDER, EpisodeStore, EpisodeWriter
from milemark.store.maps import MAPS_FILE, lane_id, read_maps, write_maps
from milemark.store.scenes import SceneRef, SceneStore
from milemark.store.selection import read_selection

MAPS_PER_TASK, MAPS_PER_WORKER = 32, 512
_WHY = {
    Obstacle.TOUCHES_EDGE: (
        Reason.LANE_TOUCHES_EDGE,
        "a small car on its centre line touches a road edge",
    ),
    Obstacle.ONCOMING: (
        Reason.LANE_TOO_NARROW,
        "an oncoming lane is too near for two small cars to pass",
    ),
    Obstacle.TOO_TIGHT: (Reason.LANE_TOO_TIGHT, "it bends more than a car can"),
}


class _Surveyed(NamedTuple):
    row: Row
    lanes: list[Row]


def _survey(ref: SceneRef) -> _Surveyed:
    traffic = TrafficMap(ref.load())
    survey = traffic.survey
    try:
        traffic.world(TrafficConfig(), seed=0, centre=0)
    except NoTraffic:
        detail = (
            f"{survey.drivable_metres:,.0f} of its {survey.metres:,.0f} m of lane can be driven"
        )
        return _Surveyed(Row(Unit.MAP, ref.id, "", Reason.NO_DRIVABLE_LANE, detail), [])
    lanes = []
    for lane in np.flatnonzero(survey.lengths).tolist():
        driven = "driven by small cars" if survey.narrow[lane] else "driven"
        reason, why = _WHY[survey.obstacles[lane]] if lane in survey.obstacles else (None, driven)
        detail = f"lane {traffic.scene.map.id[lane]}, {survey.lengths[lane]:.0f} m: {why}"
        lanes.append(Row(Unit.LANE, lane_id(ref.id, lane), ref.id, reason, detail))
    detail = (
        f"traffic is generated on {survey.drivable_metres:,.0f} of {survey.metres:,.0f} m of lane"
    )
    return _Surveyed(
        Row(Unit.MAP, ref.id, "", None, detail, int(np.count_nonzero(survey.lengths))), lanes
    )


def _survey_all(refs: list[SceneRef]) -> list[_Surveyed]:
    return [_survey(ref) for ref in refs]


def account_maps(
    scenes: SceneStore, selection: Path, given: int, most: int, out: Output
) -> dict[str, list[str]]:
    """Write a ledger row for each of `given` selected scenes' maps, and for each used map's lanes.

    Bare maps are taken first, and then others by id hash, up to `most`. Returns the driven lanes
    of each used map.
    """
    out.ledger.expect(Unit.MAP, given)
    out.ledger.expect(Unit.LANE, 0)
    offered = []
    for row in read_selection(selection):
        if row.split is Split.VALIDATION:
            out.ledger.add(Row(Unit.MAP, row.scene, "", Reason.HELD_OUT, "it is for validation"))
        elif row.named:  # hundreds of found failures would crowd out the logs' maps
            detail = "it is a scenario, which is practised as it is"
            out.ledger.add(Row(Unit.MAP, row.scene, "", Reason.NOT_SAMPLED, detail))
        else:
            offered.append((not row.is_map, rank_of("maps", row.scene), row.scene))
    ranked = [scene for *_, scene in sorted(offered)]
    for scene in ranked[most:]:
        out.ledger.add(
            Row(Unit.MAP, scene, "", Reason.NOT_SAMPLED, f"rollout.max_maps is {most:,}")
        )
    refs, used = scenes.find(sorted(ranked[:most])), {}
    with Executor(len(refs) // MAPS_PER_WORKER) as executor:
        for batch in executor.map(_survey_all, batched(refs, MAPS_PER_TASK)):
            for own, lanes in batch:
                out.ledger.add(own)
                out.ledger.expect(Unit.LANE, own.children)
                out.ledger.extend(lanes)
                if own.reason is None:
                    used[own.id] = [lane.id for lane in lanes if not lane.reason]
    return used


EPISODES_PER_SHARD, SCENES_PER_SHARD = 1024, 64
EPISODES_PER_WORKER = 8192  # fewer are recorded before a worker has imported PyTorch
WORLDS_PER_BARE_MAP = 16


def _sample(selection: Path, room: int) -> dict[str, int]:
    """How many demonstrations to drive in each scene: whole scenes, by id hash, while they fit."""
    offered = [
        (rank_of("rollout", row.scene), row.scene, len(row.demonstrations))
        for row in read_selection(selection)
        if row.split is not Split.VALIDATION
    ]
    taken = {}
    for _, scene, tracks in sorted(offered):
        taken[scene] = min(tracks, room)
        room -= taken[scene]
    return taken


def _plan(
    selection: Path, repeats: int, config: RolloutConfig, out: Output
) -> dict[str, list[str]]:
    """Write every track's ledger row. Returns the agents to drive, by scene."""
    taken = _sample(selection, config.max_episodes // repeats)
    driven: dict[str, list[str]] = {}
    for row in read_selection(selection):
        for number, agent in enumerate(row.demonstrations):
            track = Row(Unit.TRACK, track_id(row.scene, agent), row.scene)
            if row.split is Split.VALIDATION:
                track = track._replace(reason=Reason.HELD_OUT, detail="its scene is for validation")
            elif number >= taken[row.scene]:
                detail = f"rollout.max_episodes is {config.max_episodes:,}"
                track = track._replace(reason=Reason.NOT_SAMPLED, detail=detail)
            else:
                track = track._replace(detail=f"driven {repeats} times", children=repeats)
                driven.setdefault(row.scene, []).append(agent)
            out.ledger.add(track)
            out.ledger.expect(Unit.EPISODE, track.children)
    return driven


def _track_tasks(
    scenes: SceneStore, driven: dict[str, list[str]], repeats: int
) -> Iterator[Tracks]:
    batch = []
    for ref in scenes.find(list(driven)):
        batch.append((ref, driven[ref.id]))
        episodes = repeats * sum(len(agents) for _, agents in batch)
        if episodes >= EPISODES_PER_SHARD or len(batch) == SCENES_PER_SHARD:
            yield Tracks(batch)
            batch = []
    if batch:
        yield Tracks(batch)


def _traffic_tasks(
    scenes: SceneStore, selection: Path, maps: list[str], room: int
) -> list[MapAssignment]:
    """Share out the worlds that fit in `room` episodes among the used maps that have no log."""
    bare = sorted({row.scene for row in read_selection(selection) if row.is_map} & set(maps))
    worlds = min(-(-room // RECORDED_TRAFFIC.cars), WORLDS_PER_BARE_MAP * len(bare))
    counts = np.bincount(np.resize(np.arange(len(bare)), worlds)).tolist()
    return [
        MapAssignment(ref, count) for ref, count in zip(scenes.find(bare), counts, strict=False)
    ]


def _nothing_to_drive(out: Output, selection: Path, task: str) -> Exception:
    has_maps = any(row.is_map for row in read_selection(selection))
    if has_maps and task == "route":
        return out.nothing_left(Unit.MAP, "There is no map to drive on, on the training side.")
    advice = " Bare maps need the route task: --set sim.task=route" if has_maps else ""
    return out.nothing_left(Unit.TRACK, f"There is no demonstration on the training side.{advice}")


def _account_routes(fits: Counter[Fit | None], out: Output) -> None:
    if not (tracks := sum(fits[fit] for fit in Fit)):
        return
    out.metrics |= {f"routes.{fit.value}": fits[fit] for fit in Fit}
    if fits[Fit.OFF_LANES] > tracks / 2:
        out.notes.append(
            f"{fits[Fit.OFF_LANES]:,} of {tracks:,} demonstrations lie on no lane, so their routes "
            "are their own smoothed paths."
        )


def roll_out(
    scenes_folder: Path,
    selection: Path,
    filter_ledger: Path,
    config: RolloutConfig,
    sim: SimConfig,
    seed: int,
    out: Output,
) -> None:
    ledger, scenes = out.ledger, SceneStore(scenes_folder)
    ledger.expect(Unit.TRACK, len(kept_rows(filter_ledger, Unit.TRACK)))
    ledger.expect(Unit.EPISODE, 0)
    ledger.expect(Unit.STEP, 0)
    repeats = min(config.episodes_per_track, config.max_episodes)
    driven = _plan(selection, repeats, config, out)
    maps = {}
    if sim.task == "route":
        given = len(kept_rows(filter_ledger, Unit.SCENE))
        maps = account_maps(scenes, selection, given, config.max_maps, out)
    write_maps(out.folder / MAPS_FILE, maps)
    planned = ledger.counts[Unit.EPISODE].given
    traffic = _traffic_tasks(scenes, selection, list(maps), config.max_episodes - planned)
    if not driven and not traffic:
        raise _nothing_to_drive(out, selection, sim.task)
    planned += RECORDED_TRAFFIC.cars * sum(task.worlds for task in traffic)
    progress = Progress("rollout", planned, "episodes")
    device = choose_device(gpu_pays=False)  # most of the work is the host's
    writer = EpisodeWriter(out.folder / EPISODES_FOLDER, {"sim": asdict(sim)})
    record = Recorder(repeats, config.noise, sim, seed, device)
    tasks: Iterator[Tracks | MapAssignment] = chain(_track_tasks(scenes, driven, repeats), traffic)
    successes = 0
    fits: Counter[Fit | None] = Counter()
    with Executor(planned // EPISODES_PER_WORKER, here=device != "cpu") as executor:
        for number, shard in enumerate(executor.map(record, tasks)):
            if number == 0:
                require_space("rollout", out.folder, len(shard.content), len(shard.rows) / planned)
            writer.add(shard.content)
            ledger.expect(Unit.EPISODE, shard.generated)
            ledger.expect(Unit.STEP, shard.due_steps)
            ledger.extend(shard.rows)
            merge(out.validity, shard.validity)
            successes += shard.successes
            fits += shard.fits
            progress.advance(len(shard.rows))
    writer.close()
    out.metrics["noisy_expert_success"] = successes / ledger.counts[Unit.EPISODE].kept
    _account_routes(fits, out)


def reopen(folder: Path) -> Contents:
    ids, steps = [], 0
    for shard in EpisodeStore(folder / EPISODES_FOLDER).shards(columns=["action"]):
        ids += shard.ids
        steps += len(shard.columns["action"])
    maps = read_maps(folder / MAPS_FILE).to_pydict()
    generated = tuple(f"{scene}{GENERATED}" for scene in maps["scene"])
    tracks = {episode.rpartition("#")[0] for episode in ids if not episode.startswith(generated)}
    lanes = list(chain.from_iterable(maps["lanes"]))
    found = {Unit.TRACK: list(tracks), Unit.EPISODE: ids, Unit.MAP: maps["scene"], Unit.LANE: lanes}
    return Contents(found, steps)
