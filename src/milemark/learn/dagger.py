"""DAgger: the policy drives, and the expert says what it should have done."""

from collections.abc import Iterator

import torch

from milemark.learn.batches import Batch
from milemark.learn.policy import Policy
from milemark.sim.simulator import Simulator

MAX_DECISIONS = 100  # of an episode; generated traffic would go on for long


@torch.no_grad()
def corrections(policy: Policy, sim: Simulator) -> Batch:
    """Drive one episode in every world. `Batch.episode` holds the simulator's rows."""
    obs = sim.reset()
    steps: list[Batch] = []
    while sim.active.any() and len(steps) < MAX_DECISIONS:
        rows = (sim.active & sim.has_expert()).nonzero()[:, 0]
        inputs, outputs = policy.steps(obs._asdict() | {"action": sim.expert_actions()})
        steps.append(Batch(inputs[rows], outputs[rows], rows))
        obs = sim.step(policy(obs)).obs
    return Batch(*map(torch.cat, zip(*steps, strict=True)))


def mixed(
    demonstrations: Iterator[Batch], corrected: Batch, first_episode: int, random: torch.Generator
) -> Iterator[Batch]:
    """Add as many corrections to each batch of demonstrations, numbered from `first_episode`."""
    for batch in demonstrations:
        rows = torch.randint(len(corrected.episode), (len(batch.episode),), generator=random)
        inputs, actions, episode = (column[rows] for column in corrected)
        extra = Batch(inputs, actions, episode + first_episode)
        yield Batch(*map(torch.cat, zip(batch, extra, strict=True)))
