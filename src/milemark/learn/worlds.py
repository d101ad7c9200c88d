"""Drawing the worlds of each round of training, from a corpus of any size."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from milemark.base.arrays import Array
from milemark.base.errors import MilemarkError
from milemark.base.hashing import seed_of
from milemark.learn.config import TrainConfig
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
TRAFFIC_VARIANTS = 600  # distinct generated worlds, over all maps

# Loads one training scene, with the indices of its agents to drive. A bare map has none.
Loader = Callable[[], tuple[Scene, Array]]


class TrainingWorld(NamedTuple):
    spec: WorldSpec
    earliest: int  # the steps between which an episode may start
    latest: float


class WorldSampler:
    """Each round has scenes in self-play, single agents among replayed ones, and generated traffic.

    A round's worlds depend on the seed and its name alone. They are loaded and packed on a thread
    of their own.
    """

    def __init__(
        self, loaders: Sequence[Loader], config: TrainConfig, sim: SimConfig, seed: int
    ) -> None:
        self.packer = Packer()
        self._count, self._config, self._sim, self._seed = len(loaders), config, sim, seed
        resident = max(2 * config.ppo.scenes, RESIDENT_SCENES * (not config.ppo.stretch))
        self._load = lru_cache(resident)(lambda number: loaders[number]())
        self._map = lru_cache(resident)(
            lambda number: TrafficMap(self._load(number)[0], self.packer)
        )
        self._generate = lru_cache(max(TRAFFIC_VARIANTS, resident))(self._generate_world)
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
            numbers = np.resize(random.permutation(self._count), self._config.ppo.scenes).tolist()
            worlds = [*self._logged(numbers, random), *self._generated(numbers, random)]
            if worlds:
                return worlds
        raise MilemarkError(
            f"train drew {MAX_DRAWS} batches of scenes, and none had an agent to drive at "
            f"sim.start_step {self._sim.start_step}."
        )

    def _logged(self, numbers: list[int], random: np.random.Generator) -> list[TrainingWorld]:
        ppo, start = self._config.ppo, self._sim.start_step
        together, alone = [], []
        for scene, agents in map(self._load, numbers):
            scene = stretched(scene, ppo.stretch, random) if len(agents) else scene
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
                together.append(
                    TrainingWorld(spec, int(first[able].min()), scene.steps * LATEST_START)
                )
            for place in np.flatnonzero(able):
                spec = WorldSpec(scene, agents[place : place + 1])
                alone.append(TrainingWorld(spec, int(first[place]), latest[place]))
        chosen = random.integers(len(alone), size=ppo.replay_worlds) if alone else []
        return together + [alone[place] for place in chosen]

    def _generated(self, numbers: list[int], random: np.random.Generator) -> list[TrainingWorld]:
        wanted = self._config.ppo.generated_worlds * (self._sim.task == "route")
        variants = -(-TRAFFIC_VARIANTS // self._count)
        candidates = [number for number in numbers if wanted and self._map(number).centres]
        specs = (
            self._generate(number, int(random.integers(variants)))
            for number in np.resize(candidates, wanted if candidates else 0).tolist()
        )
        return [TrainingWorld(spec, 0, spec.scene.steps * LATEST_START) for spec in specs if spec]

    def _generate_world(self, number: int, variant: int) -> WorldSpec | None:
        try:
            spec = self._map(number).world(
                self._config.traffic, seed_of(self._seed, number, variant)
            )
        except NoTraffic:  # the rollout stage has accounted for such maps
            return None
        self.packer.pack_scene(spec.scene, has_log=False)
        return spec
