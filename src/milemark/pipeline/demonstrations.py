"""Recording one shard of episodes: the expert on logged tracks, or IDM in generated traffic."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from milemark.base.arrays import Array
from milemark.base.hashing import seed_of
from milemark.drivers.recording import record_expert
from milemark.ledger.accounting import Row
from milemark.ledger.reasons import Unit
from milemark.ledger.validity import Validity
from milemark.metrics.outcomes import outcomes_of
from milemark.routes.builder import Fit
from milemark.scenarios.config import TrafficConfig
from milemark.scenarios.traffic import TrafficMap
from milemark.sim.config import SimConfig
from milemark.sim.simulator import Simulator
from milemark.sim.spec import WorldSpec
from milemark.store.episodes import encode_episodes
from milemark.store.scenes import SceneRef

RECORDED_TRAFFIC = TrafficConfig(seconds=30.0)


class Tracks(NamedTuple):
    """Scenes, each with the ids of the agents to drive."""

    scenes: list[tuple[SceneRef, list[str]]]


class MapAssignment(NamedTuple):
    """A map, and the number of worlds of traffic to generate on it."""

    map: SceneRef
    worlds: int


class ShardAssignment(NamedTuple):
    content: bytes
    rows: list[Row]
    generated: int  # cars that had a place in generated traffic; the plan cannot know them
    due_steps: int  # what the logs and the simulator's events call for
    successes: int
    fits: Counter[Fit | None]  # of the logged tracks' routes
    validity: Validity


class _World(NamedTuple):
    spec: WorldSpec
    start: int
    repeat: int


def _due_steps(sim: Simulator, starts: Array) -> Array:
    """Count the decisions that each finished episode must hold, without looking at the recording.

    An episode lasts as long as its agent's log, unless the simulator has ended it before.
    """
    last = np.concatenate(
        [
            np.full(len(spec.agents), spec.scene.steps)
            if spec.traffic
            else spec.scene.agents.last_valid_step()[spec.agents]
            for spec in sim.specs
        ]
    )
    ended = ~sim.active.cpu().numpy()
    ticks = np.where(ended, np.minimum(sim.events().last_step, last), last) - starts[sim.world]
    return np.ceil(ticks / sim.config.action_repeat).astype(int)


@dataclass(frozen=True)
class Recorder:
    repeats: int
    noise: float
    config: SimConfig
    seed: int
    device: str

    def __call__(self, task: Tracks | MapAssignment) -> ShardAssignment:
        torch.set_num_threads(1)
        is_logged = isinstance(task, Tracks)
        worlds = self._logged(task) if isinstance(task, Tracks) else self._generated(task)
        # Demonstrations are whole tracks, whatever step the policy is later started at.
        config = replace(self.config, start_step=0)
        sim = Simulator([world.spec for world in worlds], config, self.device)
        starts = np.array([world.start for world in worlds])
        sim.start_steps.copy_(torch.from_numpy(starts))
        sim.reset()
        driven = np.flatnonzero(sim.active.cpu().numpy()).tolist()
        tracks = sim.track_ids
        repeats = [worlds[world].repeat for world in sim.world]
        ids = [f"{track}#{repeat}" for track, repeat in zip(tracks, repeats, strict=True)]
        episodes, validity = record_expert(sim, ids, self.noise, self.seed)
        outcomes, fits = outcomes_of(sim), sim.route_fits
        rows = [
            Row(Unit.EPISODE, ids[i], tracks[i], None, f"{n} steps; {outcomes[i].describe()}", n)
            for i, n in zip(driven, episodes.steps.tolist(), strict=True)
        ]
        return ShardAssignment(
            content=encode_episodes(episodes),
            rows=rows,
            generated=0 if is_logged else len(driven),
            due_steps=int(_due_steps(sim, starts)[driven].sum()),
            successes=sum(outcomes[i].outcome == "success" for i in driven),
            fits=Counter(fits[i] for i in driven if is_logged and repeats[i] == 0),
            validity=validity,
        )

    def _logged(self, task: Tracks) -> list[_World]:
        """Agents whose logs begin at the same step share a world, which starts there."""
        worlds = []
        for ref, names in task.scenes:
            scene = ref.load()
            agents = np.sort(scene.agents.index_of(names))
            first = scene.agents.valid[agents].argmax(axis=1)
            for start in np.unique(first).tolist():
                spec = WorldSpec(scene, agents[first == start])
                worlds += [_World(spec, start, repeat) for repeat in range(self.repeats)]
        return worlds

    def _generated(self, task: MapAssignment) -> list[_World]:
        traffic = TrafficMap(task.map.load())
        seeds = (seed_of("recorded", self.seed, number) for number in range(task.worlds))
        return [_World(traffic.world(RECORDED_TRAFFIC, seed), 0, 0) for seed in seeds]
