"""A gated policy: its network corrects pure pursuit, under ceilings and within an action range."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from milemark.gated import layout
from milemark.gated.emergency_brake import is_emergency, with_emergency_brake
from milemark.gated.gates import ACTIONS, GatedNetwork
from milemark.gated.observation import GatedSimConfig
from milemark.learn.networks import Network, Shapes
from milemark.learn.policy import Policy
from milemark.sim.config import SimConfig
from milemark.sim.observation import STEER, Group

STEERING_SPAN = 0.5  # of the curvature action, for an output of 1


def unpacked(extra: Tensor) -> dict[str, Tensor]:
    """Return the groups that lie end to end in `obs.extra`."""
    values = extra[..., 0]
    paths = values[:, layout.FIRST_PATH : layout.FIRST_CEILING]
    return {
        "ego": values[:, : layout.FIRST_PATH],
        "paths": paths.reshape(len(paths), len(layout.PATH_SLOTS), len(layout.PATH)),
        "ceilings": extra[:, layout.FIRST_CEILING :],
    }


class GatedPolicy(Policy):
    kind = "gated"
    sim_class = GatedSimConfig

    @classmethod
    def groups_of(cls, sim: SimConfig) -> dict[str, Group]:
        return super().groups_of(sim) | layout.GROUPS

    def _make_network(self, shapes: Shapes) -> Network:
        if "ceilings" in shapes:
            return GatedNetwork(shapes, self.config)
        return Network(shapes, ACTIONS, self.config)

    def act(self, fields: Mapping[str, Tensor]) -> Tensor:
        """It also takes the fields of 0.2.0's observation, in place of `extra`."""
        if "extra" in fields and fields["extra"].shape[1] == layout.VALUES:
            fields = {**fields, **unpacked(fields["extra"])}
        outputs, ego = self.outputs(fields), fields["ego"]
        if "hazards" in self.fields:
            outputs = with_emergency_brake(outputs, fields["hazards"])
        push = outputs[:, 0].clamp(ego[:, layout.LEAST_PUSH], ego[:, layout.MOST_PUSH])
        steer = ego[:, STEER] + STEERING_SPAN * outputs[:, 1]
        steer = steer.clamp(-ego[:, layout.MOST_RIGHT], ego[:, layout.MOST_LEFT])
        return torch.stack([push, steer], dim=1)

    def act_in_tensorflow(self, tf: Any, outputs: Any, fields: Mapping[str, Any]) -> Any:
        """Return what `act` does, from the outputs of the network's body."""
        push, ego = outputs[:, 0], fields["ego"]
        if isinstance(self.network, GatedNetwork):
            gates = tf.sigmoid(outputs[:, ACTIONS:] + self.network.gate_bias.numpy())
            excess = tf.nn.relu(outputs[:, :1] - fields["ceilings"][..., 0])
            push -= tf.reduce_max(excess * gates, axis=1)
        if "hazards" in self.fields:
            push = tf.where(is_emergency(fields["hazards"]), -1.0, push)
        push = tf.clip_by_value(push, ego[:, layout.LEAST_PUSH], ego[:, layout.MOST_PUSH])
        steer = ego[:, STEER] + STEERING_SPAN * outputs[:, 1]
        steer = tf.clip_by_value(steer, -ego[:, layout.MOST_RIGHT], ego[:, layout.MOST_LEFT])
        return tf.stack([push, steer], axis=1)
