"""Behaviour cloning: regress the expert's actions on the observations that it had."""

import math
from collections.abc import Callable
from itertools import chain, count, islice

import torch
from torch import Tensor

from milemark.errors import MilemarkError
from milemark.learn.batches import StepBatches
from milemark.learn.config import CloningConfig
from milemark.learn.inputs import Mirror
from milemark.learn.policy import Policy

MIN_SCALE = 0.05  # an input that hardly varies in training must not explode on other data
HUBER_WIDTH = 0.1
WARM_UP = 0.03  # of the updates
MAX_GRADIENT = 1.0


def planned_updates(batches: StepBatches, config: CloningConfig) -> int:
    """At least one whole pass, so that every episode counted as kept was really learned from."""
    return max(config.updates, len(batches))


def _normalise(policy: Policy, inputs: Tensor, mirror: Mirror | None) -> None:
    sample = inputs[:: max(1, len(inputs) // 50_000)]
    if mirror:
        sample = torch.cat([sample, mirror(sample)])
    policy.centre.copy_(sample.mean(dim=0))
    policy.scale.copy_(sample.std(dim=0, correction=0).clamp(min=MIN_SCALE))


def clone(
    policy: Policy,
    batches: StepBatches,
    config: CloningConfig,
    random: torch.Generator,
    on_update: Callable[[float], None],
) -> Tensor:
    """Train in place, reporting each loss. Returns each episode's steps in the first pass, [E]."""
    mirror = Mirror(policy.fields, policy.sim) if config.mirror else None
    _normalise(policy, batches.pool(0).inputs, mirror)
    updates, first_pass = planned_updates(batches, config), len(batches)
    optimiser = torch.optim.AdamW(policy.parameters(), weight_decay=0.05, fused=True)
    served = torch.zeros(len(batches.ids), dtype=torch.int64)
    passes = chain.from_iterable(batches.one_pass(random) for _ in count())

    for update, (inputs, actions, episode) in enumerate(islice(passes, updates)):
        if update < first_pass:
            served.index_add_(0, episode, torch.ones_like(episode))
        if mirror:
            half = slice(update % 2, None, 2)
            inputs[half] = mirror(inputs[half])
            actions[half, 1] *= -1
        loss = torch.nn.functional.smooth_l1_loss(policy.predict(inputs), actions, beta=HUBER_WIDTH)
        if not math.isfinite(loss.item()):
            raise MilemarkError(
                f"The loss became {loss.item()} at update {update}, in a batch with episode "
                f"{batches.ids[episode[0]]}. Lower train.cloning.learning_rate."
            )
        done = (update + 0.5) / updates
        optimiser.param_groups[0]["lr"] = config.learning_rate * min(done / WARM_UP, 1 - done)
        optimiser.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        torch.nn.utils.clip_grad_norm_(policy.parameters(), MAX_GRADIENT, foreach=True)
        optimiser.step()
        on_update(loss.item())
    return served
