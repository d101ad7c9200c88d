"""The whole of training: cloning, then DAgger rounds, then PPO."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch

from milemark.base.hashing import seed_of
from milemark.base.progress import Progress
from milemark.learn.arena import Arena, Loader
from milemark.learn.batches import StepBatches
from milemark.learn.blank_inputs import blank_groups
from milemark.learn.checkpoints import Standing, load_checkpoint, save_checkpoint
from milemark.learn.cloning import clone, fit, loss_curve, planned_updates
from milemark.learn.config import TrainConfig
from milemark.learn.dagger import corrections, mixed
from milemark.learn.inputs import Mirror, input_fields
from milemark.learn.objectives import DrivingObjective
from milemark.learn.policy import Policy
from milemark.learn.ppo import Learner
from milemark.sim.config import SimConfig
from milemark.store.episodes import EpisodeStore

DEAL_DECISIONS = 500_000  # PPO draws new worlds, and saves a checkpoint, this often at most
MIN_DEALS = 8
DEMONSTRATION_SHARE = 8  # a PPO batch has one demonstration step for this many decisions


class Recipe:
    def __init__(
        self,
        store: EpisodeStore,
        loaders: Sequence[Loader],
        config: TrainConfig,
        seed: int,
        device: str,
        checkpoint: Path,
    ) -> None:
        self._config, self._seed, self._checkpoint = config, seed, checkpoint
        self._random("weights")
        self.policy = Policy(SimConfig(**store.about["sim"]), config.network).to(device)
        self.batches = StepBatches(
            store, [*self.policy.fields, "action"], self.policy.steps, config.cloning.batch_size
        )
        self.blank_groups = blank_groups(store, config.network.inputs)
        self._scenes = [episode.rpartition("/")[0] for episode in self.batches.ids]
        self._objective = DrivingObjective(
            Mirror(self.policy.fields, self.policy.sim) if config.mirror else None
        )
        self._arena = Arena(loaders, self.policy, config.ppo, config.mirror, device)
        self._learner = Learner(self.policy, config.ppo)
        self.standing: Standing = load_checkpoint(
            checkpoint, self._learner, self._learner.optimiser
        )

    def run(self, on_round: Callable[[], object] = lambda: None) -> None:
        """From wherever the checkpoint stands. `on_round` is called after each is saved."""
        standing, config = self.standing, self._config

        def save() -> None:
            save_checkpoint(self._checkpoint, standing, self._learner, self._learner.optimiser)
            on_round()

        if not standing.served:
            self._clone()
            save()
        while standing.dagger_rounds < config.dagger.rounds:
            self._correct()
            save()
        progress = Progress("train PPO", config.ppo.steps - standing.decisions, "decisions")
        while (before := standing.decisions) < config.ppo.steps:
            self._practise()
            save()
            progress.advance(min(standing.decisions, config.ppo.steps) - before)

    def _random(self, *round_name: object) -> torch.Generator:
        return torch.manual_seed(seed_of("train", self._seed, *round_name))

    def _clone(self) -> None:
        config = self._config.cloning
        with loss_curve(
            "train cloning",
            planned_updates(self.batches, config),
            self.standing.curves.setdefault("cloning", []),
        ) as on_loss:
            served = clone(
                self.policy.network,
                self._objective,
                self.batches,
                config,
                self._random("cloning"),
                self._scenes,
                on_loss,
            )
        # Their weights are still random, and would steer the car once the inputs are not zero.
        self.policy.network.ignore(input_fields(self.blank_groups))
        self.standing.served = served.tolist()

    def _correct(self) -> None:
        config, random = self._config, self._random("dagger", self.standing.dagger_rounds)
        corrected = corrections(
            self.policy, self._arena, self._arena.deal(np.random.default_rng(random.initial_seed()))
        )
        batches = mixed(self.batches.passes(random), corrected, len(self._scenes), random)
        sources = self._scenes + self._arena.scene_ids(torch.arange(len(self._arena.sim)))
        with loss_curve(
            "train DAgger", config.dagger.updates, self.standing.curves["cloning"]
        ) as on_loss:
            fit(
                self.policy.network,
                self._objective,
                batches,
                config.dagger.updates,
                config.cloning.learning_rate / 3,
                sources,
                on_loss,
            )
        self.standing.dagger_rounds += 1

    def _practise(self) -> None:
        config, first = self._config.ppo, self.standing.decisions
        seed = seed_of("ppo", self._seed, first)
        demonstrations = self.batches.passes(
            torch.Generator().manual_seed(seed), max(config.batch_size // DEMONSTRATION_SHARE, 1)
        )
        stop = min(first + min(DEAL_DECISIONS, -(-config.steps // MIN_DEALS)), config.steps)
        reached, figures = self._learner.practise(
            self._arena, range(first, stop), demonstrations, self._objective, seed
        )
        self.standing.decisions = reached
        self.standing.curves.setdefault("ppo", []).append({"step": reached} | figures)
