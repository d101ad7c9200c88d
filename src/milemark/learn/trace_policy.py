"""A policy over the named features of traces, with a discrete or a continuous action."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor, nn

from milemark.learn.batches import Batch
from milemark.learn.config import MlpConfig, NetworkConfig
from milemark.learn.networks import Network
from milemark.learn.objectives import HUBER_WIDTH, MIN_SCALE
from milemark.learn.trace_schema import TraceSchema
from milemark.learn.training_groups import TrainingGroups

BOUND = 1e9  # infinite and larger values count as this; NaN counts as 0
FORBIDDEN = -1e9  # the logit of an action that the mask rules out


class TracePolicy(nn.Module):
    """It is also its own cloning objective."""

    action_centre: Tensor
    action_scale: Tensor

    def __init__(self, schema: TraceSchema, config: MlpConfig) -> None:
        super().__init__()
        self.schema, self.config = schema, config
        self.training_groups: TrainingGroups | None = None
        shapes, outputs = (
            {key: (width,) for key, (_, width) in schema.inputs.items()},
            schema.classes or schema.action_shape[1],
        )
        self.network = Network(shapes, outputs, NetworkConfig(**asdict(config)))
        self.register_buffer("action_centre", torch.zeros(outputs))
        self.register_buffer("action_scale", torch.ones(outputs))
        before = sum(width for key, (_, width) in schema.inputs.items() if key < schema.mask)
        self._mask = slice(before, before + outputs)

    def about(self) -> dict[str, Any]:
        return {"kind": "traces", "traces": asdict(self.schema), "network": asdict(self.config)}

    def flatten(self, features: Mapping[str, Tensor]) -> Tensor:
        """[N, inputs].

        Counts span orders of magnitude, so each value becomes its signed logarithm.
        """
        values = torch.cat(
            [
                features[key].reshape(-1, width).float()
                for key, (_, width) in self.schema.inputs.items()
            ],
            1,
        )
        values = values.nan_to_num(0, BOUND, -BOUND).clamp(-BOUND, BOUND)
        return values.sign() * values.abs().log1p()

    def allowed(self, inputs: Tensor) -> Tensor:
        return (
            inputs[:, self._mask] != 0
            if self.schema.mask
            else inputs.new_ones(1, 1, dtype=torch.bool)
        )

    def outputs(self, inputs: Tensor) -> Tensor:
        """Logits, or continuous actions, from flat inputs."""
        return (self.network(inputs) * self.action_scale + self.action_centre).masked_fill(
            ~self.allowed(inputs), FORBIDDEN
        )

    def act(self, features: Mapping[str, Tensor]) -> Tensor:
        """[N] classes or [N, width] values, from features [N] or [N, width] by key."""
        outputs = self.outputs(self.flatten(features))
        return outputs.argmax(dim=1) if self.schema.is_discrete else outputs

    def forward(self, features: Mapping[str, Tensor]) -> Tensor:
        return self.act(features)

    def steps(self, columns: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        actions = columns[self.schema.action]
        return self.flatten(columns), actions if self.schema.is_discrete else actions.reshape(
            len(actions), -1
        )

    def prepare(self, network: Network, sample: Batch) -> None:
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
