"""Having each round's worlds ready before training needs them.

A round plays `train.ppo.cohorts` draws of worlds. The next round replaces the oldest of them, so a
scene that is packed once serves that many rounds. What a round plays depends on the seed and its
number alone, and not on who packs it or how fast.
"""

import multiprocessing
import pickle
import tempfile
from collections.abc import Callable
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import cache, partial
from pathlib import Path

from milemark.execution.executor import WorkerLost, start_worker
from milemark.learn.config import TrainConfig
from milemark.learn.worlds import Corpus, TrainingWorld, WorldSampler, share_of_worlds
from milemark.sim.config import SimConfig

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
