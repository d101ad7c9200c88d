"""Rollout: the expert drives the training demonstrations in the simulator, and is recorded."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from milemark.base.hashing import rank_of
from milemark.base.progress import Progress, require_space
from milemark.drivers.recording import record_expert
from milemark.execution.executor import Executor
from milemark.filters.splits import Split
from milemark.ledger.accounting import Contents, Row, kept_rows
from milemark.ledger.reasons import Reason, Unit
from milemark.ledger.validity import Validity, merge
from milemark.metrics.outcomes import outcomes_of
from milemark.pipeline.config import RolloutConfig
from milemark.pipeline.output import Output
from milemark.scene import track_id
from milemark.sim.backends.devices import choose_device
from milemark.sim.config import SimConfig
from milemark.sim.simulator import Simulator
from milemark.store.episodes import EPISODES_FOLDER, EpisodeStore, EpisodeWriter, encode_episodes
from milemark.store.scenes import SceneRef, SceneStore
from milemark.store.selection import read_selection

EPISODES_PER_SHARD, SCENES_PER_SHARD = 1024, 64
EPISODES_PER_WORKER = 8192  # fewer are recorded before a worker has imported PyTorch

Task = list[tuple[SceneRef, list[str]]]  # scenes, and the ids of the agents to drive


class _Shard(NamedTuple):
    content: bytes
    rows: list[Row]
    due_steps: int  # what the logs and the simulator's events call for
    successes: int
    validity: Validity


def _due_steps(sim: Simulator) -> int:
    """Count the decisions that a finished recording must hold, without looking at the recording.

    An episode lasts as long as its agent's log, unless the simulator has ended it before.
    """
    last_logged = [scene.agents.last_valid_step() for scene in sim.scenes]
    logged = np.array([last_logged[w][a] for w, a in zip(sim.world, sim.agent, strict=True)])
    ended = ~sim.active.cpu().numpy()
    ticks = np.where(ended, np.minimum(sim.events().last_step, logged), logged)
    return int(np.ceil(ticks / sim.config.action_repeat).sum())


def _record(
    task: Task, repeats: int, noise: float, config: SimConfig, seed: int, device: str
) -> _Shard:
    torch.set_num_threads(1)
    scenes = [(ref.load(), agents) for ref, agents in task]
    worlds = [
        (scene, scene.agents.index_of(agents)) for scene, agents in scenes for _ in range(repeats)
    ]
    # Demonstrations are whole tracks, whatever step the policy is later started at.
    sim = Simulator(
        [scene for scene, _ in worlds],
        replace(config, start_step=0),
        device,
        agents=[agents for _, agents in worlds],
    )
    tracks = sim.track_ids
    ids = [f"{track}#{world % repeats}" for track, world in zip(tracks, sim.world, strict=True)]
    episodes, validity = record_expert(sim, ids, noise, seed)
    steps = episodes.steps
    outcomes = outcomes_of(sim)
    rows = [
        Row(Unit.EPISODE, episode, track, None, f"{n} steps; {outcome.describe()}", n)
        for episode, track, n, outcome in zip(ids, tracks, steps.tolist(), outcomes, strict=True)
    ]
    successes = sum(outcome.outcome == "success" for outcome in outcomes)
    return _Shard(encode_episodes(episodes), rows, _due_steps(sim), successes, validity)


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


def _tasks(scenes: SceneStore, driven: dict[str, list[str]], repeats: int) -> Iterator[Task]:
    task: Task = []
    for ref in scenes.find(list(driven)):
        task.append((ref, driven[ref.id]))
        episodes = repeats * sum(len(agents) for _, agents in task)
        if episodes >= EPISODES_PER_SHARD or len(task) == SCENES_PER_SHARD:
            yield task
            task = []
    if task:
        yield task


def roll_out(
    scenes_folder: Path,
    selection: Path,
    filter_ledger: Path,
    config: RolloutConfig,
    sim: SimConfig,
    seed: int,
    out: Output,
) -> None:
    ledger = out.ledger
    ledger.expect(Unit.TRACK, len(kept_rows(filter_ledger, Unit.TRACK)))
    ledger.expect(Unit.EPISODE, 0)
    ledger.expect(Unit.STEP, 0)
    repeats = min(config.episodes_per_track, config.max_episodes)
    driven = _plan(selection, repeats, config, out)
    if not driven:
        raise out.nothing_left(Unit.TRACK, "There is no demonstration on the training side.")
    total, successes = ledger.counts[Unit.EPISODE].given, 0
    progress = Progress("rollout", total, "episodes")
    device = choose_device()
    writer = EpisodeWriter(out.folder / EPISODES_FOLDER, {"sim": asdict(sim)})
    record = partial(
        _record, repeats=repeats, noise=config.noise, config=sim, seed=seed, device=device
    )
    with Executor(total // EPISODES_PER_WORKER, here=device != "cpu") as executor:
        for number, shard in enumerate(
            executor.map(record, _tasks(SceneStore(scenes_folder), driven, repeats))
        ):
            if number == 0:
                require_space("rollout", out.folder, len(shard.content), len(shard.rows) / total)
            writer.add(shard.content)
            ledger.expect(Unit.STEP, shard.due_steps)
            ledger.extend(shard.rows)
            merge(out.validity, shard.validity)
            successes += shard.successes
            progress.advance(len(shard.rows))
    writer.close()
    out.metrics["noisy_expert_success"] = successes / total


def reopen(folder: Path) -> Contents:
    ids, steps = [], 0
    for shard in EpisodeStore(folder / EPISODES_FOLDER).shards(columns=["action"]):
        ids += shard.ids
        steps += len(shard.columns["action"])
    tracks = list({episode.rpartition("#")[0] for episode in ids})
    return Contents({Unit.TRACK: tracks, Unit.EPISODE: ids}, steps)
