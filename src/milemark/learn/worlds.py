"""The worlds of training: drawing them, and having each round's ready before it is needed."""

import multiprocessing
import pickle
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from milemark.base.arrays import Array
from milemark.base.errors import MilemarkError
from milemark.base.hashing import seed_of
from milemark.execution.executor import WorkerLost, start_worker
from milemark.filters.tagging import TURN, heading_change
from milemark.learn.config import TrainConfig
from milemark.learn.practice import varied, without_logs
from milemark.scenarios.augmentation import stretched
from milemark.scenarios.config import LANE_PER_CAR
from milemark.scenarios.traffic import NoTraffic, TrafficMap
from milemark.scene import Scene
from milemark.sim.config import SimConfig
from milemark.sim.memory.packing import PackedWorld, Packer, agent_selection_of
from milemark.sim.spec import WorldSpec, has_far_to_go

MAX_DRAWS = 10
LATEST_START = 0.6  # of a log's length
SHORTEST_EPISODE = 10  # ticks of an agent's log that must lie after the start step
RESIDENT_SCENES = 400  # are kept packed between rounds, at the least
TRAFFIC_VARIANTS = 500  # distinct generated worlds in a shard, over all of its maps
# Factors on `lane_per_car`. Dense traffic teaches queueing, and sparse traffic passing.
SPARSENESS = (0.8, 2.8)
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


class _Drawn(NamedTuple):
    spec: WorldSpec
    earliest: int
    latest: float


class TrainingWorld(NamedTuple):
    packed: PackedWorld
    earliest: int  # the steps between which an episode may start
    latest: float

    @property
    def spec(self) -> WorldSpec:
        return self.packed.spec


def _part(numbers: Sequence[int], shard: int, shards: int) -> Sequence[int]:
    """Return one shard's own scenes, or all of them if they are few."""
    return numbers[shard::shards] if len(numbers) >= FEWEST_TO_PART * shards else numbers


def share_of_worlds(config: TrainConfig, parts: int) -> TrainConfig:
    """Return the settings that give one of so many equal parts of a round's worlds."""
    kinds = ("scenes", "replay_worlds", "generated_worlds", "scenario_worlds")
    counts = {kind: -(-getattr(config.ppo, kind) // parts) for kind in kinds}
    return replace(config, ppo=replace(config.ppo, **counts))


def shard_of(corpus: Corpus, config: TrainConfig, number: int) -> tuple[Corpus, TrainConfig]:
    """Return one shard's part of the scenes, and the settings that give its share of the worlds."""
    shards = config.ppo.shards
    own = corpus._replace(
        logged=_part(corpus.logged, number, shards),
        maps=_part(corpus.maps, number, shards),
        scenarios=_part(corpus.scenarios, number, shards),
    )
    return own, share_of_worlds(config, shards)


def _dealt(numbers: Sequence[int], count: int, random: np.random.Generator) -> list[int]:
    """Draw `count` numbers, none twice until all have come up. Returns [] for an empty input."""
    return np.resize(random.permutation(numbers), count).tolist() if numbers and count else []


def _shuffled_by_scene(worlds: Sequence[_Drawn], random: np.random.Generator) -> list[_Drawn]:
    """Keep the worlds of a scene together, so that its map stays in the processor's cache."""
    by_scene: dict[Scene, list[_Drawn]] = {}
    for world in worlds:
        by_scene.setdefault(world.spec.scene, []).append(world)
    groups = list(by_scene.values())
    return [world for place in random.permutation(len(groups)) for world in groups[place]]


class WorldSampler:
    """A draw has scenes in self-play, single agents among replayed ones, and generated traffic.

    It depends on the seed and its name alone.
    """

    def __init__(self, corpus: Corpus, config: TrainConfig, sim: SimConfig, seed: int) -> None:
        self._packer = Packer()
        self._corpus, self._config, self._sim, self._seed = corpus, config, sim, seed
        resident = max(2 * config.ppo.scenes, RESIDENT_SCENES * (not config.ppo.stretch))
        self._load = lru_cache(resident)(lambda number: corpus.loaders[number]())
        self._map = lru_cache(resident)(
            lambda number: TrafficMap(self._load(number)[0], self._packer)
        )
        self._generate = lru_cache(max(2 * TRAFFIC_VARIANTS, resident))(self._generate_world)
        practised = lru_cache(max(4 * config.ppo.scenario_worlds, resident))
        self._scenario, self._variant = practised(self._load_scenario), practised(self._vary)

    def draw(self, name: object) -> list[TrainingWorld]:
        """Return some worlds, packed for the simulator. Those that come up twice are one object."""
        agent_selection, packed = agent_selection_of(self._sim), {}
        drawn = self._draw(name)
        for world in drawn:
            if id(world) not in packed:
                packed[id(world)] = TrainingWorld(
                    self._packer.pack(world.spec, agent_selection), *world[1:]
                )
        return [packed[id(world)] for world in drawn]

    def _draw(self, name: object) -> list[_Drawn]:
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

    def _logged(self, random: np.random.Generator) -> list[_Drawn]:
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
            else:
                able = has_far_to_go(scene, start)[agents]
            if able.any():
                spec = WorldSpec(scene, agents[able])
                earliest = int(first[able].min())
                together.append(_Drawn(spec, earliest, scene.steps * LATEST_START))
            turns = np.abs(heading_change(scene.agents, agents[able])) > TURN
            weights += np.where(turns, ppo.turning_weight, 1.0).tolist()
            for place in np.flatnonzero(able):
                spec = WorldSpec(scene, agents[place : place + 1])
                alone.append(_Drawn(spec, int(first[place]), latest[place]))
        if not alone:
            return together
        chosen = random.choice(len(alone), ppo.replay_worlds, p=np.divide(weights, sum(weights)))
        return together + [alone[place] for place in chosen]

    def _scenarios(self, random: np.random.Generator) -> list[_Drawn]:
        """Draw found failures and authored scenarios. Each is played whole."""
        numbers = self._corpus.scenarios if self._sim.task == "route" else ()
        count = min(self._config.ppo.scenario_worlds, WORLDS_PER_SCENARIO * len(numbers))
        return [
            _Drawn(self._variant(number, int(random.integers(SCENARIO_VARIANTS))), 0, 0)
            for number in _dealt(numbers, count, random)
        ]

    def _load_scenario(self, number: int) -> WorldSpec:
        scene, agents = self._corpus.loaders[number]()
        return WorldSpec(without_logs(scene, agents), agents)

    def _vary(self, number: int, variant: int) -> WorldSpec:
        scene, agents, _ = self._scenario(number)
        if variant:
            routes = self._packer.pack_scene(scene).routes
            scene = varied(scene, np.random.default_rng(seed_of(self._seed, number, variant)))
            self._packer.pack_scene(scene).routes = routes  # the missions are the same
        return WorldSpec(scene, agents)

    def _generated(self, random: np.random.Generator) -> list[_Drawn]:
        maps = self._corpus.maps
        specs = (
            self._generate(number, int(random.integers(-(-TRAFFIC_VARIANTS // len(maps)))))
            for number in _dealt(maps, self._config.ppo.generated_worlds, random)
        )
        return [_Drawn(spec, 0, spec.scene.steps * LATEST_START) for spec in specs if spec]

    def _generate_world(self, number: int, variant: int) -> WorldSpec | None:
        seed, traffic = seed_of(self._seed, number, variant), self._config.traffic
        sparseness = np.exp(np.random.default_rng(seed).uniform(*np.log(SPARSENESS)))
        lane_per_car = np.clip(traffic.lane_per_car * sparseness, *LANE_PER_CAR).item()
        try:
            return self._map(number).world(replace(traffic, lane_per_car=lane_per_car), seed)
        except NoTraffic:  # this part of the map has too little lane
            return None


# Having each round's worlds ready before training needs them. A round plays `train.ppo.cohorts`
# draws of worlds. The next round replaces the oldest of them, so a scene that is packed once serves
# that many rounds. What a round plays depends on the seed and its number alone, and not on who
# packs it or how fast.

Cohort = list[TrainingWorld]


@cache
def _sampler_of(arguments: Path) -> WorldSampler:
    return WorldSampler(*pickle.loads(arguments.read_bytes()))


def _draw_in_worker(arguments: Path, number: int) -> Cohort:
    return _sampler_of(arguments).draw(number)


class WorldSupply:
    """Draws and packs one shard's cohorts in so many `processes`, or with 0 on a thread."""

    def __init__(
        self, corpus: Corpus, config: TrainConfig, sim: SimConfig, seed: int, processes: int
    ) -> None:
        self._at_once, self._ahead = config.ppo.cohorts, max(processes, 1)
        self._cohorts: dict[int, Future[Cohort]] = {}
        self._folder = tempfile.TemporaryDirectory()
        arguments = (corpus, share_of_worlds(config, self._at_once), sim, seed)
        self._packers: Executor
        self._draw: Callable[[int], Cohort]
        if processes:
            # Handed over directly, a large corpus would make each process wait for the last.
            handed_over = Path(self._folder.name, "arguments")
            handed_over.write_bytes(pickle.dumps(arguments))
            context = multiprocessing.get_context("spawn")
            self._packers = ProcessPoolExecutor(processes, context, start_worker)
            self._draw = partial(_draw_in_worker, handed_over)
        else:
            self._packers = ThreadPoolExecutor(1, "milemark-worlds")
            self._draw = WorldSampler(*arguments).draw

    def prefetch(self, first_round: int) -> None:
        """Begin on the worlds of this round, and of as many after it as keep the packers busy."""
        numbers = range(first_round, first_round + self._at_once + self._ahead - 1)
        try:
            self._cohorts = {
                number: self._cohorts.get(number) or self._packers.submit(self._draw, number)
                for number in numbers
            }
        except BrokenProcessPool as error:
            raise WorkerLost from error

    def worlds_of(self, round_number: int) -> list[TrainingWorld]:
        """Return a round's worlds, as soon as they are packed."""
        self.prefetch(round_number)
        numbers = range(round_number, round_number + self._at_once)
        try:
            return [world for number in numbers for world in self._cohorts[number].result()]
        except BrokenProcessPool as error:
            raise WorkerLost from error

    def close(self) -> None:
        self._packers.shutdown(cancel_futures=True)
        self._folder.cleanup()
