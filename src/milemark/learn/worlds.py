"""Drawing the worlds of each round of training, from a corpus of any size."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from milemark.base.arrays import Array
from milemark.base.errors import MilemarkError
from milemark.base.hashing import seed_of
from milemark.filters.tagging import TURN, heading_change
from milemark.learn.config import TrainConfig
from milemark.learn.practice import varied, without_logs
from milemark.scenarios.augmentation import stretched
from milemark.scenarios.traffic import NoTraffic, TrafficMap
from milemark.scene import Scene
from milemark.sim.config import SimConfig
from milemark.sim.memory.packing import Packer
from milemark.sim.spec import WorldSpec, has_far_to_go

MAX_DRAWS = 10
LATEST_START = 0.6  # of a log's length
SHORTEST_EPISODE = 10  # ticks of an agent's log that must lie after the start step
RESIDENT_SCENES = 400  # are kept packed between rounds, at the least
TRAFFIC_VARIANTS = 500  # distinct generated worlds in a shard, over all of its maps
WORLDS_PER_SCENARIO = 4  # at most, so that a few are not learned by heart
SCENARIO_VARIANTS = 12  # of each found failure, the first of which is as it was found
FEWEST_TO_PART = 32  # scenes for each shard, from which on each has scenes of its own

# Loads one training scene, with the indices of its agents to drive. A bare map has none.
Loader = Callable[[], tuple[Scene, Array]]


class Corpus(NamedTuple):
    loaders: Sequence[Loader]
    logged: Sequence[int]  # which of them have agents to drive
    maps: Sequence[int]  # and on which traffic may be generated
    scenarios: Sequence[int] = ()  # and which name the agents to drive; these are not `logged`


class TrainingWorld(NamedTuple):
    spec: WorldSpec
    earliest: int  # the steps between which an episode may start
    latest: float


def _part(numbers: Sequence[int], shard: int, shards: int) -> Sequence[int]:
    """Return one shard's own scenes, or all of them if they are few."""
    return numbers[shard::shards] if len(numbers) >= FEWEST_TO_PART * shards else numbers


def shard_of(corpus: Corpus, config: TrainConfig, number: int) -> tuple[Corpus, TrainConfig]:
    """Return one shard's part of the scenes, and the settings that give its share of the worlds."""
    ppo, shards = config.ppo, config.ppo.shards
    own = corpus._replace(
        logged=_part(corpus.logged, number, shards),
        maps=_part(corpus.maps, number, shards),
        scenarios=_part(corpus.scenarios, number, shards),
    )
    share = replace(
        ppo,
        scenes=-(-ppo.scenes // shards),
        replay_worlds=-(-ppo.replay_worlds // shards),
        generated_worlds=-(-ppo.generated_worlds // shards),
        scenario_worlds=-(-ppo.scenario_worlds // shards),
    )
    return own, replace(config, ppo=share)


def _dealt(numbers: Sequence[int], count: int, random: np.random.Generator) -> list[int]:
    """Draw `count` numbers, none twice until all have come up. There are none of none."""
    return np.resize(random.permutation(numbers), count).tolist() if numbers and count else []


def _shuffled_by_scene(
    worlds: Sequence[TrainingWorld], random: np.random.Generator
) -> list[TrainingWorld]:
    """Keep the worlds of a scene together, so that its map stays in the processor's cache."""
    by_scene: dict[Scene, list[TrainingWorld]] = {}
    for world in worlds:
        by_scene.setdefault(world.spec.scene, []).append(world)
    groups = list(by_scene.values())
    return [world for place in random.permutation(len(groups)) for world in groups[place]]


class WorldSampler:
    """Each round has scenes in self-play, single agents among replayed ones, and generated traffic.

    A round's worlds depend on the seed and its name alone. They are loaded and packed on a thread
    of their own.
    """

    def __init__(self, corpus: Corpus, config: TrainConfig, sim: SimConfig, seed: int) -> None:
        self.packer = Packer()
        self._corpus, self._config, self._sim, self._seed = corpus, config, sim, seed
        resident = max(2 * config.ppo.scenes, RESIDENT_SCENES * (not config.ppo.stretch))
        self._load = lru_cache(resident)(lambda number: corpus.loaders[number]())
        self._map = lru_cache(resident)(
            lambda number: TrafficMap(self._load(number)[0], self.packer)
        )
        self._generate = lru_cache(max(2 * TRAFFIC_VARIANTS, resident))(self._generate_world)
        practised = lru_cache(max(4 * config.ppo.scenario_worlds, resident))
        self._scenario, self._variant = practised(self._load_scenario), practised(self._vary)
        self._background = ThreadPoolExecutor(1, "milemark-worlds")
        self._drawn: dict[object, Future[list[TrainingWorld]]] = {}

    def prefetch(self, name: object) -> None:
        if name not in self._drawn:
            self._drawn[name] = self._background.submit(self._draw, name)

    def draw(self, name: object) -> list[TrainingWorld]:
        self.prefetch(name)
        return self._drawn.pop(name).result()

    def _draw(self, name: object) -> list[TrainingWorld]:
        random = np.random.default_rng(seed_of("worlds", self._seed, name))
        for _ in range(MAX_DRAWS):
            worlds = [*self._logged(random), *self._generated(random), *self._scenarios(random)]
            if worlds:
                return _shuffled_by_scene(worlds, random)
        if not self._corpus.logged:
            raise MilemarkError(
                "train has only bare maps, and generated no traffic on them. Raise "
                "train.ppo.generated_worlds, or check train.traffic."
            )
        raise MilemarkError(
            f"train drew {MAX_DRAWS} batches of scenes, and none had an agent to drive at "
            f"sim.start_step {self._sim.start_step}."
        )

    def _logged(self, random: np.random.Generator) -> list[TrainingWorld]:
        ppo, start = self._config.ppo, self._sim.start_step
        together, alone, weights = [], [], []
        for scene, agents in map(self._load, _dealt(self._corpus.logged, ppo.scenes, random)):
            scene = stretched(scene, ppo.stretch, random)
            first = np.maximum(scene.agents.valid[agents].argmax(axis=1), start)
            latest = np.full(len(agents), scene.steps * LATEST_START)
            if self._sim.task == "route":
                last = scene.agents.last_valid_step()[agents]
                latest = first + (last - first) * LATEST_START
                able = last - first >= min(SHORTEST_EPISODE, (scene.steps - 1) // 2 or 1)
                for agent in agents[able].tolist():
                    self.packer.route_of(scene, agent)
            else:
                able = has_far_to_go(scene, start)[agents]
            if able.any():
                self.packer.pack_scene(scene)
                spec = WorldSpec(scene, agents[able])
                earliest = int(first[able].min())
                together.append(TrainingWorld(spec, earliest, scene.steps * LATEST_START))
            turns = np.abs(heading_change(scene.agents, agents[able])) > TURN
            weights += np.where(turns, ppo.turning_weight, 1.0).tolist()
            for place in np.flatnonzero(able):
                spec = WorldSpec(scene, agents[place : place + 1])
                alone.append(TrainingWorld(spec, int(first[place]), latest[place]))
        if not alone:
            return together
        chosen = random.choice(len(alone), ppo.replay_worlds, p=np.divide(weights, sum(weights)))
        return together + [alone[place] for place in chosen]

    def _scenarios(self, random: np.random.Generator) -> list[TrainingWorld]:
        """Draw found failures and authored scenarios. Each is played whole."""
        numbers = self._corpus.scenarios if self._sim.task == "route" else ()
        count = min(self._config.ppo.scenario_worlds, WORLDS_PER_SCENARIO * len(numbers))
        return [
            TrainingWorld(self._variant(number, int(random.integers(SCENARIO_VARIANTS))), 0, 0)
            for number in _dealt(numbers, count, random)
        ]

    def _load_scenario(self, number: int) -> WorldSpec:
        scene, agents = self._corpus.loaders[number]()
        return WorldSpec(without_logs(scene, agents), agents)

    def _vary(self, number: int, variant: int) -> WorldSpec:
        scene, agents, _ = self._scenario(number)
        if variant:
            routes = self.packer.pack_scene(scene).routes
            scene = varied(scene, np.random.default_rng(seed_of(self._seed, number, variant)))
            self.packer.pack_scene(scene).routes = routes  # the missions are the same
        for mission in scene.missions:
            self.packer.route_of(scene, mission.agent)
        return WorldSpec(scene, agents)

    def _generated(self, random: np.random.Generator) -> list[TrainingWorld]:
        maps = self._corpus.maps
        specs = (
            self._generate(number, int(random.integers(-(-TRAFFIC_VARIANTS // len(maps)))))
            for number in _dealt(maps, self._config.ppo.generated_worlds, random)
        )
        return [TrainingWorld(spec, 0, spec.scene.steps * LATEST_START) for spec in specs if spec]

    def _generate_world(self, number: int, variant: int) -> WorldSpec | None:
        try:
            spec = self._map(number).world(
                self._config.traffic, seed_of(self._seed, number, variant)
            )
        except NoTraffic:  # this part of the map has too little lane
            return None
        self.packer.pack_scene(spec.scene, has_log=False)
        return spec
