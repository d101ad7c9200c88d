"""What cloning minimises."""

from typing import Protocol

import torch
from torch import Tensor

from milemark.learn.batches import Batch
from milemark.learn.inputs import Mirror, mirror_every_other
from milemark.learn.networks import Network

HUBER_WIDTH = 0.1
MIN_SCALE = 0.05  # an input that hardly varies in training must not explode on other data


def action_loss(outputs: Tensor, wanted: Tensor) -> Tensor:
    return torch.nn.functional.smooth_l1_loss(outputs, wanted, beta=HUBER_WIDTH)


class Objective(Protocol):
    def prepare(self, network: Network, sample: Batch) -> None:
        """Fit the normalisation to some training steps."""

    def loss(self, network: Network, batch: Batch, update: int) -> Tensor: ...


class DrivingObjective:
    """A Huber loss on actions. With a mirror, every other step has left and right swapped."""

    def __init__(self, mirror: Mirror | None) -> None:
        self._mirror = mirror

    def prepare(self, network: Network, sample: Batch) -> None:
        inputs = sample.inputs
        network.fit_scales(
            torch.cat([inputs, self._mirror(inputs)]) if self._mirror else inputs, MIN_SCALE
        )

    def loss(self, network: Network, batch: Batch, update: int) -> Tensor:
        inputs, actions, _ = batch
        mirror_every_other(self._mirror, inputs, actions, first=update % 2)
        return action_loss(network(inputs), actions)
