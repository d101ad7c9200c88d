"""Behaviour cloning: fit a network to the actions in recorded steps."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from statistics import fmean
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from milemark.base.errors import MilemarkError
from milemark.base.progress import Progress
from milemark.learn.batches import Batch, StepBatches
from milemark.learn.config import CloningConfig
from milemark.learn.heads import Head
from milemark.learn.inputs import Mirror, mirror_every_other
from milemark.learn.networks import Network

MIN_SCALE = 0.05  # an input that hardly varies in training must not explode on other data


class Objective(Protocol):
    def prepare(self, network: Network, sample: Batch) -> None:
        """Fit the normalisation to some training steps."""

    def loss(self, network: Network, batch: Batch, update: int) -> Tensor: ...


class DrivingObjective:
    """The head's imitation loss. With a mirror, every other step has left and right swapped."""

    def __init__(self, head: Head, mirror: Mirror | None) -> None:
        self._head, self._mirror = head, mirror

    def prepare(self, network: Network, sample: Batch) -> None:
        inputs = sample.inputs
        network.fit_scales(
            torch.cat([inputs, self._mirror(inputs)]) if self._mirror else inputs, MIN_SCALE
        )

    def loss(self, network: Network, batch: Batch, update: int) -> Tensor:
        inputs, labels, _ = batch
        mirror_every_other(self._mirror, self._head, inputs, labels, first=update % 2)
        return self._head.imitation_loss(network(inputs), labels)


WARM_UP = 0.03  # of the updates
MAX_GRADIENT = 1.0
SHOWN_IDS = 10
CURVE_POINTS = 100
READ_EVERY = 50  # updates


def non_finite_loss(loss: float, where: str, ids: Iterable[str], setting: str) -> MilemarkError:
    names = sorted(set(ids))
    more = f" and {len(names) - SHOWN_IDS:,} more" if len(names) > SHOWN_IDS else ""
    return MilemarkError(
        f"The loss became {loss} in {where}, on a batch from "
        f"{', '.join(names[:SHOWN_IDS])}{more}. Lower {setting}."
    )


@contextmanager
def loss_curve(
    label: str, updates: int, rows: list[dict[str, float]]
) -> Iterator[Callable[[float], None]]:
    """Yields what takes each loss and shows progress.

    Afterwards, their means are added to `rows`.
    """
    progress, losses = Progress(label, updates, "updates"), []

    def on_loss(loss: float) -> None:
        losses.append(loss)
        progress.advance(1)

    yield on_loss
    span, before = -(-updates // CURVE_POINTS), rows[-1]["step"] if rows else 0
    for first in range(0, updates, span):
        rows.append(
            {
                "step": before + min(first + span, updates),
                "loss": fmean(losses[first : first + span]),
            }
        )


def planned_updates(batches: StepBatches, config: CloningConfig) -> int:
    """At least one whole pass, so that every episode counted as kept was really learned from."""
    return max(config.updates, len(batches))


class _Update(NamedTuple):
    number: int
    loss: Tensor
    episodes: Tensor


def _read_losses(
    updates: Sequence[_Update], sources: Sequence[str], on_loss: Callable[[float], None]
) -> None:
    """Bring some losses to the host at once. The first that is not finite stops training."""
    losses = torch.stack([update.loss for update in updates]).tolist()
    for update, loss in zip(updates, losses, strict=True):
        if not math.isfinite(loss):
            ids = (sources[episode] for episode in update.episodes.tolist())
            where = f"cloning update {update.number}"
            raise non_finite_loss(loss, where, ids, "train.cloning.learning_rate")
        on_loss(loss)


def fit(
    network: Network,
    objective: Objective,
    batches: Iterator[Batch],
    updates: int,
    rate: float,
    sources: Sequence[str],
    on_loss: Callable[[float], None],
) -> None:
    """`sources` names, for error messages, where each `Batch.episode` comes from."""
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    unread: list[_Update] = []
    for update, batch in enumerate(islice(batches, updates)):
        loss = objective.loss(network, batch, update)
        done = (update + 0.5) / updates
        optimiser.param_groups[0]["lr"] = rate * min(done / WARM_UP, 1 - done)
        optimiser.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        torch.nn.utils.clip_grad_norm_(network.parameters(), MAX_GRADIENT, foreach=True)
        optimiser.step()
        unread.append(_Update(update, loss.detach(), batch.episode))
        if len(unread) == READ_EVERY or update == updates - 1:
            _read_losses(unread, sources, on_loss)
            unread.clear()


def clone(
    network: Network,
    objective: Objective,
    batches: StepBatches,
    config: CloningConfig,
    random: torch.Generator,
    sources: Sequence[str],
    on_loss: Callable[[float], None],
) -> Tensor:
    """Train in place. Returns the steps of each episode that the first pass served, [E]."""
    objective.prepare(network, batches.sample())
    served = torch.zeros(len(batches.ids), dtype=torch.int64, device=network.centre.device)
    first_pass = len(batches)

    def counted() -> Iterator[Batch]:
        for update, batch in enumerate(batches.passes(random)):
            if update < first_pass:
                served.index_add_(0, batch.episode, torch.ones_like(batch.episode))
            yield batch

    fit(
        network,
        objective,
        counted(),
        planned_updates(batches, config),
        config.learning_rate,
        sources,
        on_loss,
    )
    return served
