"""The whole of training: cloning, then DAgger rounds, then rounds of PPO."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from milemark.base.files import write_whole
from milemark.base.hashing import seed_of
from milemark.base.progress import Progress
from milemark.execution.executor import worker_count
from milemark.learn.actor_critic import ActorCritic
from milemark.learn.batches import POOL_VALUES, Batch, Convert, StepBatches
from milemark.learn.checkpoints import TrainState, checkpoint_bytes, load_checkpoint, restore
from milemark.learn.cloning import DrivingObjective, clone, fit, loss_curve, planned_updates
from milemark.learn.config import TrainConfig
from milemark.learn.env import TrainingEnv, training_simulator
from milemark.learn.heads import Fields, TableHead
from milemark.learn.inputs import Mirror, blank_groups, flatten, input_fields
from milemark.learn.policy import Policy
from milemark.learn.ppo import FINE_TUNING_WARM_UP, WARM_UP, Optimiser, PpoRound, PpoShard
from milemark.learn.ranks import LocalRanks, Rank, local_devices
from milemark.learn.teaching import CHOICE, Teacher
from milemark.learn.worlds import Corpus, WorldSampler
from milemark.sim.backends.devices import torch_device
from milemark.sim.config import SimConfig
from milemark.sim.memory.bank import MapBank
from milemark.sim.simulator import Simulator
from milemark.store.episodes import EpisodeStore

MAX_DECISIONS = 100  # of an episode; generated traffic would go on for long


@torch.no_grad()
def _corrected_drive(policy: Policy, labelled: Convert, sim: Simulator) -> Batch:
    """Drive one episode in every world. `Batch.episode` holds each step's world."""
    obs = sim.reset()
    world = torch.from_numpy(sim.world).to(sim.device)
    steps: list[Batch] = []
    while sim.active.any() and len(steps) < MAX_DECISIONS:
        rows = (sim.active & sim.has_expert()).nonzero()[:, 0]
        inputs, outputs = labelled(obs._asdict() | {"action": sim.expert_actions()})
        steps.append(Batch(inputs[rows], outputs[rows], world[rows]))
        obs = sim.step(policy(obs)).obs
    return Batch(*map(torch.cat, zip(*steps, strict=True)))


class Corrections:
    """The corrected steps of all rounds so far, or a random part of them if they are too many."""

    def __init__(self, demonstration_sources: Sequence[str]) -> None:
        self.sources = list(demonstration_sources)  # the scene of each `Batch.episode`
        self.steps: Batch | None = None

    def add(
        self, policy: Policy, labelled: Convert, sim: Simulator, random: torch.Generator
    ) -> None:
        """Have the policy drive these worlds, and keep what the expert would have done."""
        steps = _corrected_drive(policy, labelled, sim)
        steps.episode.add_(len(self.sources))
        self.sources += [scene.id for scene in sim.scenes]
        if self.steps:
            steps = Batch(*map(torch.cat, zip(self.steps, steps, strict=True)))
        room = POOL_VALUES // steps.inputs.shape[1]
        kept = torch.randperm(len(steps.episode), generator=random)[:room]
        self.steps = Batch(*(column[kept] for column in steps))

    def mixed_with(
        self, demonstrations: Iterator[Batch], random: torch.Generator
    ) -> Iterator[Batch]:
        """Add as many corrections to each batch of demonstrations."""
        assert self.steps
        for batch in demonstrations:
            rows = torch.randint(len(self.steps.episode), (len(batch.episode),), generator=random)
            extra = (column[rows] for column in self.steps)
            yield Batch(*map(torch.cat, zip(batch, extra, strict=True)))


ROLLOUTS_PER_ROUND = {"goal": 28, "route": 12}  # then new worlds are drawn
ROUNDS_PER_POOL = 8  # of demonstrations, where they do not all fit in one
CHECKPOINT_SECONDS = 20.0
WORTH_A_PROCESS = 500_000  # decisions: fewer take less time than a process needs to start

OnRound = Callable[[], object]


class TrainJob(NamedTuple):
    """All that decides what is learned."""

    store: EpisodeStore
    corpus: Corpus
    config: TrainConfig
    seed: int
    teacher: Teacher | None = None  # of a policy that reads the manoeuvre table
    start: dict[str, Tensor] | None = None  # a policy's weights, from which PPO goes on


class Trainer:
    """One process's copy of the model, with the demonstrations on its device."""

    def __init__(self, job: TrainJob, device: str, checkpoint: Path | None = None) -> None:
        """It goes on from the `checkpoint` if there is one, and saves to it."""
        self._job, self._config = job, job.config
        self._device, self._checkpoint = device, checkpoint
        config, tensors = job.config, torch_device(device)
        # With one thread, sums are taken in one order, so no weight depends on the core count.
        torch.set_num_threads(1)
        self._seeded("weights")
        self.policy = policy = Policy(SimConfig(**job.store.about["sim"]), config.network)
        if job.start:
            policy.load_state_dict(job.start)
        policy.to(tensors)
        self._teacher = job.teacher if isinstance(policy.head, TableHead) else None
        columns = [*policy.fields, "action"]
        self.batches = StepBatches(
            job.store, columns, self._labelled, config.cloning.batch_size, tensors
        )
        self._scenes = [episode.rpartition("/")[0] for episode in self.batches.ids]
        self._mirror = Mirror(policy.fields, policy.sim, tensors) if config.mirror else None
        self._objective = DrivingObjective(policy.head, self._mirror)
        self._agent = ActorCritic(policy, config.ppo)
        warm_up = FINE_TUNING_WARM_UP if job.start else WARM_UP
        self._optimiser = Optimiser(self._agent, config.ppo, warm_up)
        self._shards: list[PpoShard] = []
        self.state = TrainState()
        if checkpoint:
            self.state = load_checkpoint(checkpoint, self._agent, self._optimiser.parts)

    @cached_property
    def blank_groups(self) -> list[str]:
        """The input groups that training cannot learn anything from."""
        config, shapes = self._config, self.policy.network.shapes
        unseen = blank_groups(self._job.store, config.network.inputs)
        # PPO's own worlds may show what the demonstrations lack, on the route task.
        generates = self._job.corpus.maps and config.ppo.steps and config.ppo.generated_worlds
        return [name for name in unseen if not (generates and math.prod(shapes[name]))]

    def run(self, on_round: OnRound = lambda: None) -> None:
        """Train to the end, with as many processes on this machine as can be of use.

        `on_round` is called after imitation, and after each round of PPO.
        """
        ppo = self._config.ppo
        useful = 1 + (ppo.steps - self.state.decisions) // WORTH_A_PROCESS
        devices = local_devices(self._device, ppo.shards, useful)
        threads = max(worker_count() // len(devices), 1)
        further = partial(_further_rank, self._job, self.state.rounds, threads)
        with closing(LocalRanks(devices, further)) as ranks, closing(self):
            self.take_shards(ranks.first, self.state.rounds, threads)
            self.imitate(on_round)
            with ranks.connected():
                self.reinforce(ranks.first, threads, on_round)

    def take_shards(self, rank: Rank, first_round: int, threads: int) -> None:
        """Take on a rank's shards, which begin to load their worlds.

        With a GPU the rank needs one of its cores, its `threads`, and the others pack worlds.
        """
        corpus, config = self._job.corpus, self._config
        numbers = rank.own_shards(config.ppo.shards)
        packers = 0 if rank.device == "cpu" else (threads - 1) // len(numbers)
        self._shards = [
            PpoShard(
                number,
                corpus,
                self.policy,
                self._agent,
                self._mirror,
                self._teacher,
                config,
                self._job.seed,
                packers,
            )
            for number in numbers
        ]
        if self.state.decisions < config.ppo.steps:
            for shard in self._shards:
                shard.supply.prefetch(first_round)

    def close(self) -> None:
        """Stop loading worlds."""
        for shard in self._shards:
            shard.supply.close()

    def imitate(self, on_round: OnRound = lambda: None) -> None:
        """Do what is left of cloning and DAgger."""
        if self._job.start:  # cloning would undo what it has learned; PPO's own term draws on all
            self.state.served = self.batches.episode_steps
        if not self.state.served:
            self._clone()
            self._save()
        if self.state.dagger_rounds < self._config.dagger.rounds:
            self._dagger()
            self._save()
        on_round()

    def reinforce(self, rank: Rank, threads: int, on_round: OnRound = lambda: None) -> None:
        """Do what is left of PPO together with the other ranks, from the first rank's state."""
        agent, optimiser, config = self._agent, self._optimiser, self._config.ppo
        shared = rank.broadcast(checkpoint_bytes(self.state, agent, optimiser.parts))
        self.state = state = restore(shared, agent, optimiser.parts)
        progress = Progress("train PPO", config.steps - state.decisions, "decisions")
        saved_at = time.monotonic()
        while (before := state.decisions) < config.steps:
            for shard in self._shards:
                shard.begin_round(state.rounds, rank.device, threads)
            pools, turn = self.batches.pool_count, state.rounds // ROUNDS_PER_POOL
            pool = self.batches.pool(
                before * pools // config.steps if self._job.start else turn % pools
            )
            ppo_round = PpoRound(rank, self._shards, agent, optimiser, pool, config)
            ppo_round.run(state, ROLLOUTS_PER_ROUND[self.policy.sim.task])
            if time.monotonic() - saved_at >= CHECKPOINT_SECONDS or state.decisions >= config.steps:
                self._save()
                saved_at = time.monotonic()
            on_round()
            if rank.number == 0:
                progress.advance(min(state.decisions, config.steps) - before)

    def _labelled(self, columns: Fields) -> tuple[Tensor, Tensor]:
        """Return the flat inputs of some steps, and the samples to learn from their actions.

        A log's steering is too noisy to name an offset, so that is the teacher's if there is one.
        """
        head = self.policy.head
        labels = head.labels(columns["action"], columns)
        if self._teacher and isinstance(head, TableHead):
            labels[:, 1] = self._teacher.advise(head.table(columns))[:, CHOICE].argmax(dim=1)
        return flatten(self.policy.fields, columns), labels

    def _save(self) -> None:
        if self._checkpoint:
            content = checkpoint_bytes(self.state, self._agent, self._optimiser.parts)
            write_whole(self._checkpoint, content)

    def _seeded(self, *round_name: object) -> torch.Generator:
        return torch.manual_seed(seed_of("train", self._job.seed, *round_name))

    def _clone(self) -> None:
        config, network = self._config.cloning, self.policy.network
        curve = self.state.curves.setdefault("cloning", [])
        with loss_curve("train cloning", planned_updates(self.batches, config), curve) as on_loss:
            random = self._seeded("cloning")
            served = clone(
                network, self._objective, self.batches, config, random, self._scenes, on_loss
            )
        # Their weights are still random, and would steer the car once the inputs are not zero.
        network.ignore(input_fields(self.blank_groups, every_mask=True))
        self.state.served = served.tolist()

    def _dagger(self) -> None:
        config, policy, state = self._config, self.policy, self.state
        sampler = WorldSampler(self._job.corpus, config, policy.sim, self._job.seed)
        bank = MapBank(torch_device(self._device))
        corrections = Corrections(self._scenes)
        rate, updates = config.cloning.learning_rate / 3, config.dagger.updates
        while state.dagger_rounds < config.dagger.rounds:
            random = self._seeded("dagger", state.dagger_rounds)
            worlds = sampler.draw(f"dagger {state.dagger_rounds}")
            sim = training_simulator(worlds, policy, False, bank, self._device, None)
            bank = sim.bank
            # As in PPO, this varies the worlds' starts, seeds and speed limits.
            env = TrainingEnv(sim, worlds, policy, config.ppo, None, {}, random.initial_seed())
            corrections.add(policy, self._labelled, env.sim, random)
            batches = corrections.mixed_with(self.batches.passes(random), random)
            sources = corrections.sources
            with loss_curve("train DAgger", updates, state.curves["cloning"]) as on_loss:
                fit(policy.network, self._objective, batches, updates, rate, sources, on_loss)
            state.dagger_rounds += 1


def _further_rank(job: TrainJob, first_round: int, threads: int, rank: Rank) -> Callable[[], None]:
    """Prepare a rank after the first, and return its work."""
    trainer = Trainer(job, rank.device)
    trainer.take_shards(rank, first_round, threads)
    return partial(trainer.reinforce, rank, threads)
