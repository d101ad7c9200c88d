"""The rate of training on some scenes, with no workspace and no library that a GPU host lacks."""

import itertools
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial, reduce
from operator import getitem
from pathlib import Path
from typing import NamedTuple

from milemark.base.arrays import Array
from milemark.drivers.lattice import Lattice
from milemark.drivers.recording import record_expert
from milemark.learn.config import CloningConfig
from milemark.learn.trainer import Trainer, TrainJob
from milemark.learn.worlds import Corpus, WorldSampler, share_of_worlds
from milemark.scene import Scene
from milemark.settings.presets import DRIVING_PRESETS, Recipe, recipe_values
from milemark.settings.sections import Settings
from milemark.sim.agent_selection import world_specs
from milemark.sim.config import SimConfig
from milemark.sim.simulator import Simulator
from milemark.store.episodes import EpisodeStore, EpisodeWriter, encode_episodes

LEFT_OUT = 2  # rounds at the start, in which PyTorch compiles and the packers start
DEMONSTRATED = 32  # scenes

Source = Callable[[], Scene]  # loads a scene anew


class Rates(NamedTuple):
    """PPO's decisions, learning and new worlds included."""

    per_second: float
    per_busy_second: float  # of this process's processor time, without its packers'
    per_round: float


def ppo_rates(job: TrainJob, device: str) -> Rates:
    """Train, and return the rates of all rounds but the first."""
    marks = []  # after imitation, and after each round
    with tempfile.TemporaryDirectory() as temporary:
        trainer = Trainer(job, device, Path(temporary, "checkpoint"))
        clocks = (time.perf_counter, time.process_time, lambda: trainer.state.decisions)
        trainer.run(lambda: marks.append([clock() for clock in clocks]))
    marks = marks[min(LEFT_OUT, len(marks) - 2) :]
    seconds, busy, decisions = (
        last - first for first, last in zip(marks[0], marks[-1], strict=True)
    )
    return Rates(decisions / seconds, decisions / busy, decisions / (len(marks) - 1))


def packing_seconds(job: TrainJob) -> float:
    """Return the processor time in which one packer draws a round's new worlds."""
    config = share_of_worlds(job.config, job.config.ppo.cohorts)
    sampler = WorldSampler(job.corpus, config, SimConfig(**job.store.about["sim"]), job.seed)
    sampler.draw("first")
    started = time.process_time()
    sampler.draw("second")
    return time.process_time() - started


def _loaded(source: Source, agents: Array) -> tuple[Scene, Array]:
    return source(), agents


def _recipe_settings(recipe: Recipe) -> Settings:
    """Return a recipe's settings, without the libraries that read params.yaml."""
    params = asdict(Settings())
    for name, value in (recipe_values(DRIVING_PRESETS, recipe) | {"sim.task": recipe.task}).items():
        *sections, key = name.split(".")
        reduce(getitem, sections, params)[key] = value
    return Settings(**params)


@contextmanager
def recipe_job(
    sources: Sequence[Source], corpus_size: int, recipe: Recipe, device: str, **ppo: object
) -> Iterator[TrainJob]:
    """Yield a recipe's job, with some other settings of `train.ppo` and hardly any cloning.

    Its corpus repeats the sources up to that size. Training takes each repeat for another scene.
    """
    own = _recipe_settings(recipe)
    settings = own.sim
    config = replace(
        own.train, cloning=CloningConfig(updates=100), ppo=replace(own.train.ppo, **ppo)
    )
    specs = world_specs([source() for source in sources], None, settings)
    loaders = [
        partial(_loaded, source, spec.agents) for source, spec in zip(sources, specs, strict=True)
    ]
    loaders = list(itertools.islice(itertools.cycle(loaders), corpus_size))
    numbers = range(corpus_size)
    corpus = Corpus(loaders, numbers, maps=numbers if recipe.task == "route" else [])
    sim = Simulator(specs[:DEMONSTRATED], settings, device)
    recording = record_expert(sim, [f"{track}#0" for track in sim.track_ids], 0.0, 0)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary, "episodes")
        writer = EpisodeWriter(folder, {"sim": asdict(sim.config)})
        writer.add(encode_episodes(recording.episodes))
        writer.close()
        yield TrainJob(EpisodeStore(folder), corpus, config, seed=0, teacher=Lattice(sim.config))
