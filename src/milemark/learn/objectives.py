"""What cloning minimises."""

from typing import Protocol

import torch
from torch import Tensor

from milemark.learn.batches import Batch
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
