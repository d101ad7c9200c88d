"""A policy over the named features of traces, with a discrete or a continuous action."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any, Self

import torch
from torch import Tensor, nn

from milemark.learn.batches import Batch
from milemark.learn.cloning import MIN_SCALE
from milemark.learn.config import MlpConfig, NetworkConfig
from milemark.learn.heads import HUBER_WIDTH
from milemark.learn.networks import Network
from milemark.learn.policy import BasePolicy
from milemark.traces.schema import TraceSchema

BOUND = 1e9  # infinite and larger inputs count as this; NaN counts as 0
FORBIDDEN = -1e9  # the logit of an action that the mask rules out


class TracePolicy(BasePolicy):
    """An MLP from a step's features to its action. It is also its own cloning objective."""

    action_centre: Tensor
    action_scale: Tensor

    def __init__(self, schema: TraceSchema, config: MlpConfig) -> None:
        super().__init__()
        self.schema = schema
        self.config = config
        self.action_name = schema.action
        self._widths = {key: width for key, (_, width) in schema.inputs.items()}
        shapes = {key: (width,) for key, width in self._widths.items()}
        self.network = Network(shapes, schema.outputs, NetworkConfig(kind="mlp", **asdict(config)))
        self.register_buffer("action_centre", torch.zeros(schema.outputs))
        self.register_buffer("action_scale", torch.ones(schema.outputs))
        mask_start = sum(width for key, width in self._widths.items() if key < schema.mask)
        self._mask_columns = slice(mask_start, mask_start + schema.outputs)

    def about(self) -> dict[str, Any]:
        return {"kind": "traces", "traces": asdict(self.schema), "network": asdict(self.config)}

    @classmethod
    def from_about(cls, about: dict[str, Any], origin: object) -> Self:
        """Return an untrained policy with the settings of the policy file `origin`."""
        return cls(TraceSchema.from_json(about["traces"]), MlpConfig(**about["network"]))

    def flatten(self, features: Mapping[str, Tensor]) -> Tensor:
        """Return the network's inputs [N, inputs], from features by key.

        Counts span orders of magnitude, so each value becomes its signed logarithm.
        """
        columns = [features[key].reshape(-1, width).float() for key, width in self._widths.items()]
        values = torch.cat(columns, dim=1).nan_to_num(0).clamp(-BOUND, BOUND)
        return values.sign() * values.abs().log1p()

    def allowed(self, inputs: Tensor) -> Tensor:
        """Return which actions the mask allows, as booleans that broadcast to [N, outputs]."""
        if not self.schema.mask:
            return inputs.new_ones(1, 1, dtype=torch.bool)
        return inputs[:, self._mask_columns] != 0

    def outputs(self, inputs: Tensor) -> Tensor:
        """Return logits, or continuous actions, from flat inputs."""
        outputs = self.network(inputs) * self.action_scale + self.action_centre
        return outputs.masked_fill(~self.allowed(inputs), FORBIDDEN)

    def act(self, fields: Mapping[str, Tensor]) -> Tensor:
        """Return classes [N] or values [N, width], from features [N] or [N, width] by key."""
        outputs = self.outputs(self.flatten(fields))
        return outputs.argmax(dim=1) if self.schema.is_discrete else outputs

    def forward(self, features: Mapping[str, Tensor]) -> Tensor:
        return self.act(features)

    def tensorflow_specs(self, tf: Any) -> dict[str, Any]:
        """Return a `TensorSpec` for each input: [N] for one value a step, or else [N, width]."""
        return {
            key: tf.TensorSpec([None, width] if width > 1 else [None], kind, key)
            for key, (kind, width) in self.schema.inputs.items()
        }

    def serve_in_tensorflow(
        self, tf: Any, network: Callable[[Any], Any], flat: Any, fields: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Return what `act` does as "action", and a discrete action's "logits"."""
        bounded = tf.clip_by_value(tf.where(tf.math.is_nan(flat), 0.0, flat), -BOUND, BOUND)
        values = network(tf.sign(bounded) * tf.math.log1p(tf.abs(bounded)))
        if not self.schema.is_discrete:
            return {"action": values * self.action_scale.numpy() + self.action_centre.numpy()}
        if self.schema.mask:
            values = tf.where(fields[self.schema.mask] != 0, values, FORBIDDEN)
        return {"action": tf.argmax(values, axis=1), "logits": values}

    def steps(self, columns: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Return the flat inputs and the actions of stored steps."""
        actions = columns[self.schema.action]
        if not self.schema.is_discrete:
            actions = actions.reshape(len(actions), -1)
        return self.flatten(columns), actions

    def prepare(self, network: Network, sample: Batch) -> None:
        """Fit the normalisation of inputs, and of a continuous action, to some training steps."""
        network.fit_scales(sample.inputs, MIN_SCALE)
        if not self.schema.is_discrete:
            self.action_centre.copy_(sample.actions.mean(dim=0))
            self.action_scale.copy_(sample.actions.std(dim=0, correction=0).clamp(min=1e-6))

    def loss(self, network: Network, batch: Batch, update: int) -> Tensor:
        outputs = self.outputs(batch.inputs)
        if self.schema.is_discrete:
            return nn.functional.cross_entropy(outputs, batch.actions)
        return nn.functional.smooth_l1_loss(
            outputs / self.action_scale, batch.actions / self.action_scale, beta=HUBER_WIDTH
        )
