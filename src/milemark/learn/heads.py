"""Action heads: what a network's outputs mean, how PPO explores them, and how they are imitated.

A *sample* is float32 [N, 2]. For `RawHead` it is the two actions. For `TableHead` it is the
acceleration action along the route, and the number of a slot of the manoeuvre table.
"""

from collections.abc import Mapping
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn import functional

from milemark.scene import TIME_STEP
from milemark.sim.config import SimConfig
from milemark.sim.observation import DESIRED_SPEED, MIRRORED_SLOTS, SPEED, TABLE_COLUMN, TABLE_SLOTS
from milemark.sim.table_reading import (
    BRAKING,
    SPEEDING_UP,
    Table,
    accel_action_for,
    acceleration_of,
)

Fields = Mapping[str, Tensor]  # an observation's, by name
HUBER_WIDTH = 0.1


def huber(outputs: Tensor, wanted: Tensor) -> Tensor:
    return functional.smooth_l1_loss(outputs, wanted, beta=HUBER_WIDTH, reduction="none")


def _normal_log_prob(values: Tensor, mean: Tensor, log_std: Tensor) -> Tensor:
    """Return a Gaussian's log density, but for a constant."""
    return -0.5 * ((values - mean) / log_std.exp()).square() - log_std


class Head(Protocol):
    outputs: int  # of the network
    gaussians: int  # how many of a sample's values are Gaussian

    def best(self, outputs: Tensor) -> Tensor:
        """Return the most likely samples."""

    def sample(self, outputs: Tensor, log_std: Tensor, random: torch.Generator) -> Tensor: ...

    def log_prob(self, samples: Tensor, outputs: Tensor, log_std: Tensor) -> Tensor: ...

    def mirrored(self, samples: Tensor) -> Tensor:
        """Return the samples with left and right swapped."""

    def actions(self, samples: Tensor, fields: Fields) -> Tensor:
        """Return the simulator's actions for some samples."""

    def labels(self, actions: Tensor, fields: Fields) -> Tensor:
        """Return the samples that come nearest to some of the simulator's actions."""

    def imitation_loss(self, outputs: Tensor, labels: Tensor) -> Tensor: ...

    def act_in_tensorflow(self, tf: Any, outputs: Any, fields: Mapping[str, Any]) -> Any:
        """Return the actions of the most likely samples, in TensorFlow's operations."""


class RawHead:
    """The outputs are the means of the two actions."""

    outputs = gaussians = 2

    def best(self, outputs: Tensor) -> Tensor:
        return outputs

    def sample(self, outputs: Tensor, log_std: Tensor, random: torch.Generator) -> Tensor:
        noise = torch.randn(outputs.shape, generator=random, device=outputs.device)
        return torch.addcmul(outputs, noise, log_std.exp())

    def log_prob(self, samples: Tensor, outputs: Tensor, log_std: Tensor) -> Tensor:
        return _normal_log_prob(samples, outputs, log_std).sum(dim=-1)

    def mirrored(self, samples: Tensor) -> Tensor:
        return torch.stack([samples[:, 0], -samples[:, 1]], dim=1)

    def actions(self, samples: Tensor, fields: Fields) -> Tensor:
        return samples.clamp(-1, 1)

    def labels(self, actions: Tensor, fields: Fields) -> Tensor:
        return actions

    def imitation_loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return huber(outputs, labels).mean()

    def act_in_tensorflow(self, tf: Any, outputs: Any, fields: Mapping[str, Any]) -> Any:
        return tf.clip_by_value(outputs, -1.0, 1.0)


class TableHead:
    """The outputs are a mean acceleration action for each slot of the table, and then its logit."""

    outputs, gaussians = 2 * TABLE_SLOTS, 1
    SLOT_WEIGHT = 0.1  # of the slot's cross-entropy, beside the acceleration's Huber loss

    def __init__(self, sim: SimConfig) -> None:
        self._sim = sim
        self._mirror: dict[torch.device, Tensor] = {}

    def best(self, outputs: Tensor) -> Tensor:
        accel_actions, logits = outputs.chunk(2, dim=1)
        slot = logits.argmax(dim=1, keepdim=True)
        return torch.cat([accel_actions.gather(1, slot), slot], dim=1)

    def sample(self, outputs: Tensor, log_std: Tensor, random: torch.Generator) -> Tensor:
        accel_actions, logits = outputs.chunk(2, dim=1)
        noise = torch.randn(len(outputs), 1, generator=random, device=outputs.device)
        chance = torch.rand(len(outputs), 1, generator=random, device=outputs.device)
        slot = (logits.softmax(dim=1).cumsum(dim=1)[:, :-1] < chance).sum(dim=1, keepdim=True)
        return torch.cat([accel_actions.gather(1, slot) + noise * log_std[0].exp(), slot], dim=1)

    def log_prob(self, samples: Tensor, outputs: Tensor, log_std: Tensor) -> Tensor:
        accel_actions, logits = outputs.chunk(2, dim=-1)
        slot = samples[..., 1:].long()
        of_accel_action = _normal_log_prob(
            samples[..., :1], accel_actions.gather(-1, slot), log_std[0]
        )
        return (of_accel_action + logits.log_softmax(dim=-1).gather(-1, slot))[..., 0]

    def mirrored_slots(self, device: torch.device) -> Tensor:
        """Return the slot that each becomes in a mirror."""
        if device not in self._mirror:
            self._mirror[device] = torch.tensor(MIRRORED_SLOTS, device=device)
        return self._mirror[device]

    def mirrored(self, samples: Tensor) -> Tensor:
        slot = self.mirrored_slots(samples.device)[samples[:, 1].long()]
        return torch.stack([samples[:, 0], slot], dim=1)

    def table(self, fields: Fields) -> Table:
        return Table(fields["manoeuvres"], fields["ego"], self._sim)

    def actions(self, samples: Tensor, fields: Fields) -> Tensor:
        return self.table(fields).actions(samples[:, 1].long(), acceleration_of(samples[:, 0]))

    def labels(self, actions: Tensor, fields: Fields) -> Tensor:
        table = self.table(fields)
        slot = (table["steer"] - actions[:, 1:]).abs().argmin(dim=1)
        return torch.stack(
            [accel_action_for(acceleration_of(actions[:, 0]) * table.way), slot], dim=1
        )

    def imitation_loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        accel_actions, logits = outputs.chunk(2, dim=1)
        slot = labels[:, 1].long()
        of_accel_action = huber(accel_actions.gather(1, slot[:, None])[:, 0], labels[:, 0]).mean()
        return of_accel_action + self.SLOT_WEIGHT * functional.cross_entropy(logits, slot)

    def act_in_tensorflow(self, tf: Any, outputs: Any, fields: Mapping[str, Any]) -> Any:
        accel_actions, logits = tf.split(outputs, 2, axis=1)
        slot = tf.argmax(logits, axis=1)
        cell = tf.gather(fields["manoeuvres"], slot, batch_dims=1)
        accel_action = tf.clip_by_value(tf.gather(accel_actions, slot, batch_dims=1), -1.0, 1.0)
        halting = cell[:, TABLE_COLUMN["speed"]] * -SPEED / (self._sim.action_repeat * TIME_STEP)
        rate = tf.maximum(accel_action * tf.where(accel_action > 0, SPEEDING_UP, BRAKING), halting)
        rate *= tf.where(fields["ego"][:, DESIRED_SPEED] < 0, -1.0, 1.0)
        accel_action = tf.clip_by_value(rate / tf.where(rate > 0, SPEEDING_UP, BRAKING), -1.0, 1.0)
        return tf.stack([accel_action, cell[:, TABLE_COLUMN["steer"]]], axis=1)
