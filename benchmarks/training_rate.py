"""The rate of training on some scenes, with no workspace and no library that a GPU host lacks."""

import tempfile
import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from milemark.base.arrays import Array
from milemark.drivers.lattice import Lattice
from milemark.drivers.recording import record_expert
from milemark.learn.config import CloningConfig, NetworkConfig, PpoConfig, TrainConfig
from milemark.learn.trainer import Trainer, TrainJob
from milemark.learn.worlds import Corpus
from milemark.scenarios.config import TrafficConfig
from milemark.scene import Scene
from milemark.settings.presets import DRIVING_PRESETS, Recipe, recipe_values
from milemark.sim.config import SimConfig
from milemark.sim.simulator import Simulator
from milemark.sim.spec import WorldSpec
from milemark.store.episodes import EpisodeStore, EpisodeWriter, encode_episodes


def ppo_rate(job: TrainJob, device: str) -> float:
    """Train, and return PPO's decisions a second, learning and new worlds included.

    With `train.ppo.compile`, the first two rounds are left out, since it compiles in them.
    """
    marks = []  # after imitation, and after each round
    with tempfile.TemporaryDirectory() as temporary:
        trainer = Trainer(job, device, Path(temporary, "checkpoint"))
        trainer.run(lambda: marks.append((time.perf_counter(), trainer.state.decisions)))
    left_out = min(2 * job.config.ppo.compile, len(marks) - 2)
    (began, before), (ended, after) = marks[left_out], marks[-1]
    return (after - before) / (ended - began)


def _loaded(spec: WorldSpec) -> tuple[Scene, Array]:
    return spec.scene, spec.agents


def recipe_rate(scenes: Sequence[Scene], recipe: Recipe, device: str, **ppo: object) -> float:
    """Return that rate for a recipe, with some other settings of `train.ppo`."""
    values = recipe_values(DRIVING_PRESETS, recipe)

    def section(prefix: str) -> dict:
        return {k.removeprefix(prefix): v for k, v in values.items() if k.startswith(prefix)}

    config = TrainConfig(
        network=NetworkConfig(**section("train.network.")),
        cloning=CloningConfig(updates=100),
        ppo=replace(PpoConfig(**section("train.ppo.")), **ppo),
        traffic=TrafficConfig(**section("train.traffic.")),
    )
    sim = Simulator(scenes, SimConfig(task=recipe.task, **section("sim.")), device)
    loaders = [partial(_loaded, spec) for spec in sim.specs]
    logged = [number for number, spec in enumerate(sim.specs) if len(spec.agents)]
    recording = record_expert(sim, [f"{track}#0" for track in sim.track_ids], 0.0, 0)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary, "episodes")
        writer = EpisodeWriter(folder, {"sim": asdict(sim.config)})
        writer.add(encode_episodes(recording.episodes))
        writer.close()
        corpus = Corpus(loaders, logged, maps=logged if recipe.task == "route" else [])
        job = TrainJob(EpisodeStore(folder), corpus, config, seed=0, teacher=Lattice(sim.config))
        return ppo_rate(job, device)
