"""DAgger: the policy drives, and the expert says what it should have done."""

from collections.abc import Iterator

import torch

from milemark.learn.arena import Arena
from milemark.learn.batches import Batch
from milemark.learn.inputs import flatten
from milemark.learn.policy import Policy
from milemark.sim.observation import Observation


@torch.no_grad()
def corrections(policy: Policy, arena: Arena, obs: Observation) -> Batch:
    """One episode in every world of the arena. `Batch.episode` holds the simulator's rows."""
    sim, steps = arena.sim, []
    while sim.active.any():
        rows = (sim.active & sim.has_log()).nonzero()[:, 0]
        inputs = flatten(policy.fields, obs._asdict())
        steps.append(Batch(inputs[rows].cpu(), sim.expert_actions()[rows].cpu(), rows.cpu()))
        obs = sim.step(policy.network(inputs)).obs
    return Batch(*map(torch.cat, zip(*steps, strict=True)))


def mixed(
    demonstrations: Iterator[Batch], corrected: Batch, first_episode: int, random: torch.Generator
) -> Iterator[Batch]:
    """Each batch of demonstrations, with as many corrections, numbered from `first_episode`."""
    for batch in demonstrations:
        rows = torch.randint(len(corrected.episode), (len(batch.episode),), generator=random)
        extra = Batch(
            corrected.inputs[rows], corrected.actions[rows], corrected.episode[rows] + first_episode
        )
        yield Batch(*map(torch.cat, zip(batch, extra, strict=True)))
