"""DAgger: the policy drives, and the expert says what it should have done."""

from collections.abc import Iterator, Sequence

import torch

from milemark.learn.batches import POOL_VALUES, Batch, Convert
from milemark.learn.policy import Policy
from milemark.sim.simulator import Simulator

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
