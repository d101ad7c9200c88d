"""The whole of training: cloning, then DAgger rounds, then rounds of PPO."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import torch

from milemark.base.hashing import seed_of
from milemark.base.plugins import load_plugin
from milemark.base.progress import Progress
from milemark.execution.executor import worker_count
from milemark.learn import ppo
from milemark.learn.actor_critic import ActorCritic, make_optimiser
from milemark.learn.batches import StepBatches
from milemark.learn.blank_inputs import blank_groups
from milemark.learn.checkpoints import TrainState, load_checkpoint, save_checkpoint
from milemark.learn.cloning import clone, fit, loss_curve, non_finite_loss, planned_updates
from milemark.learn.config import TrainConfig
from milemark.learn.dagger import corrections, mixed
from milemark.learn.env import TrainingEnv
from milemark.learn.inputs import Mirror, input_fields
from milemark.learn.objectives import DrivingObjective
from milemark.learn.policy import Policy
from milemark.learn.rollout import Rollout, collect_rollout
from milemark.learn.worlds import Corpus, WorldSampler
from milemark.sim.backends.devices import torch_device
from milemark.sim.config import SimConfig
from milemark.sim.memory.bank import MapBank
from milemark.store.episodes import EpisodeStore

ROLLOUTS_PER_ROUND = {"goal": 28, "route": 12}  # then new worlds are drawn, and a checkpoint saved
MIN_ROUNDS = 8
DEMONSTRATION_SHARE = 8  # a PPO batch has one demonstration step for this many decisions
OUTCOMES = ("success", "collision", "offroad", "red_light")


@contextmanager
def _threads(shards: int) -> Iterator[ppo.Mapper]:
    """Yield a `map` that gives each shard a thread, as far as there are cores."""
    if (count := min(shards, worker_count())) == 1:
        yield map
    else:
        with ThreadPoolExecutor(count, "milemark-shard") as executor:
            yield executor.map


class Trainer:
    def __init__(
        self,
        store: EpisodeStore,
        corpus: Corpus,
        config: TrainConfig,
        seed: int,
        device: str,
        checkpoint: Path,
    ) -> None:
        self._config, self._seed, self._checkpoint = config, seed, checkpoint
        self._device, self._tensors = device, torch_device(device)
        self._seeded("weights")
        self.policy = policy = Policy(SimConfig(**store.about["sim"]), config.network)
        policy.to(self._tensors)
        columns = [*policy.fields, "action"]
        self.batches = StepBatches(
            store, columns, policy.steps, config.cloning.batch_size, self._tensors
        )
        # PPO's own worlds may show what the demonstrations lack, on the route task.
        unseen = blank_groups(store, config.network.inputs)
        generates = corpus.maps and config.ppo.steps and config.ppo.generated_worlds
        self.blank_groups = [
            name for name in unseen if not (generates and math.prod(policy.network.shapes[name]))
        ]
        self._scenes = [episode.rpartition("/")[0] for episode in self.batches.ids]
        self._mirror = Mirror(policy.fields, policy.sim, self._tensors) if config.mirror else None
        self._objective = DrivingObjective(self._mirror)
        self._rewards = {
            name: load_plugin(name, "train.ppo.rewards") for name in config.ppo.rewards
        }
        self._sampler = WorldSampler(corpus, config, policy.sim, seed)
        self._bank = MapBank(self._tensors, self._sampler.packer)
        self._agent = ActorCritic(policy, config.ppo)
        self._optimiser = make_optimiser(self._agent, config.ppo)
        self.state: TrainState = load_checkpoint(checkpoint, self._agent, self._optimiser)

    def run(self, on_round: Callable[[], object] = lambda: None) -> None:
        """Train on from the checkpoint. `on_round` is called after each new one is saved."""
        state, config = self.state, self._config

        def save() -> None:
            save_checkpoint(self._checkpoint, state, self._agent, self._optimiser)
            on_round()

        if state.decisions < config.ppo.steps:
            self._sampler.prefetch(state.rounds)
        if not state.served:
            self._clone()
            save()
        while state.dagger_rounds < config.dagger.rounds:
            self._dagger_round()
            save()
        progress = Progress("train PPO", config.ppo.steps - state.decisions, "decisions")
        with _threads(config.ppo.shards) as on_shards:
            while (before := state.decisions) < config.ppo.steps:
                self._ppo_round(on_shards)
                save()
                progress.advance(min(state.decisions, config.ppo.steps) - before)

    def _seeded(self, *round_name: object) -> torch.Generator:
        return torch.manual_seed(seed_of("train", self._seed, *round_name))

    def _clone(self) -> None:
        config, network = self._config.cloning, self.policy.network
        curve = self.state.curves.setdefault("cloning", [])
        with loss_curve("train cloning", planned_updates(self.batches, config), curve) as on_loss:
            random = self._seeded("cloning")
            served = clone(
                network, self._objective, self.batches, config, random, self._scenes, on_loss
            )
        # Their weights are still random, and would steer the car once the inputs are not zero.
        network.ignore(input_fields(self.blank_groups))
        self.state.served = served.tolist()

    def _environments(self, name: object, shards: int) -> list[TrainingEnv]:
        """Deal a round's worlds out among the shards."""
        worlds = self._sampler.draw(name)
        self._bank = self._bank.kept_for(world.spec for world in worlds)
        worlds.sort(key=lambda world: len(world.spec.agents))  # so that the shards are alike
        return [
            TrainingEnv(
                worlds[shard::shards],
                self.policy,
                self._config.ppo,
                self._mirror,
                self._rewards,
                self._bank,
                self._device,
                seed_of("starts", self._seed, name, shard),
            )
            for shard in range(min(shards, len(worlds)))
        ]

    def _dagger_round(self) -> None:
        config, number = self._config, self.state.dagger_rounds
        random = self._seeded("dagger", number)
        (env,) = self._environments(f"dagger {number}", shards=1)
        corrected = corrections(self.policy, env.sim)
        batches = mixed(self.batches.passes(random), corrected, len(self._scenes), random)
        sources = self._scenes + env.scene_ids(torch.arange(len(env.sim)))
        rate, updates = config.cloning.learning_rate / 3, config.dagger.updates
        with loss_curve("train DAgger", updates, self.state.curves["cloning"]) as on_loss:
            fit(self.policy.network, self._objective, batches, updates, rate, sources, on_loss)
        self.state.dagger_rounds += 1

    def _ppo_round(self, on_shards: ppo.Mapper) -> None:
        config, state = self._config.ppo, self.state
        envs = self._environments(state.rounds, config.shards)
        self._sampler.prefetch(state.rounds + 1)
        seeds = (seed_of("ppo", self._seed, state.rounds, part) for part in range(len(envs) + 1))
        shuffler, *noises = (torch.Generator(self._tensors).manual_seed(seed) for seed in seeds)
        shown = max(config.batch_size // DEMONSTRATION_SHARE // len(envs), 1)
        demonstrations = self.batches.passes(self._seeded("ppo", state.rounds), shown)
        collect = partial(collect_rollout, agent=self._agent, config=config)
        stop = min(state.decisions + -(-config.steps // MIN_ROUNDS), config.steps)
        sums: Counter[str] = Counter()
        for _ in range(ROLLOUTS_PER_ROUND[self.policy.sim.task]):
            done = state.decisions / config.steps
            ppo.follow_schedule(self._agent, self._optimiser, config, done)
            rollouts = list(on_shards(lambda env, noise: collect(env, random=noise), envs, noises))
            metrics = ppo.update(
                self._agent,
                self._optimiser,
                rollouts,
                demonstrations,
                self._objective,
                config,
                done,
                shuffler,
                on_shards,
            )
            sums.update(self._read_back(metrics, rollouts, envs))
            state.decisions += max(sum(len(rollout.decisions) for rollout in rollouts), 1)
            if state.decisions >= stop:
                break
        state.rounds += 1
        state.curves.setdefault("ppo", []).append(self._curve_row(sums))

    def _read_back(
        self, metrics: list[ppo.Metrics], rollouts: list[Rollout], envs: list[TrainingEnv]
    ) -> dict[str, float]:
        """Sum one rollout's figures onto the host. A non-finite loss stops training."""
        rows = [*metrics, *(rollout.counts for rollout in rollouts)]
        names = list(dict.fromkeys(name for row in rows for name in row))
        totals = [torch.stack([row[name] for row in rows if name in row]).sum() for name in names]
        sums = dict(
            zip(names, torch.stack([total.float() for total in totals]).tolist(), strict=True)
        )
        if not math.isfinite(loss := sum(sums.values())):
            scenes = []
            for rollout, env in zip(rollouts, envs, strict=True):
                bad = rollout.decisions[~rollout.steps.returns[rollout.decisions].isfinite()]
                scenes += env.scene_ids((bad if len(bad) else rollout.decisions) % len(env.sim))
            raise non_finite_loss(loss, "PPO", scenes, "train.ppo.learning_rate")
        decisions = sum(len(rollout.decisions) for rollout in rollouts)
        return sums | {"updates": len(metrics), "decisions": decisions}

    def _curve_row(self, sums: Counter[str]) -> dict[str, float]:
        over = (
            dict.fromkeys(sums, "updates")
            | dict.fromkeys(OUTCOMES, "ended")
            | {"reward": "decisions"}
        )
        means = {
            name: sums[name] / sums[count]
            for name, count in over.items()
            if sums[count] and name not in ("updates", "ended", "decisions")
        }
        return {"step": self.state.decisions, **means, "entropy": self._agent.entropy()}
