"""A gated policy: its network corrects pure pursuit, under ceilings and within an action range."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from milemark.gated import layout
from milemark.gated.layout import CEILING_SLOTS, COURTESIES
from milemark.gated.observation import GatedSimConfig
from milemark.learn.config import NetworkConfig
from milemark.learn.networks import Network, Shapes
from milemark.learn.policy import Policy
from milemark.sim.config import SimConfig
from milemark.sim.observation import ACCELERATION, STEER, Group
from milemark.sim.observe.hazards import LEAD

# The emergency brake of a trained route policy. The logs have no emergencies at motorway speeds,
# and there the network brakes at only four fifths of what the car can.

HAZARD_ACCELERATION, HAZARD_BRAKING = 7, 13  # columns of `hazards`
ITS_BRAKING, BRAKING_NEEDED = 3.0, 4.0  # m/s2: of the lead, and so as not to hit it


def is_emergency(hazards: Tensor) -> Tensor:
    """Return [N]: whether to brake fully. It also takes TensorFlow's tensors."""
    brakes_hard = hazards[:, LEAD, HAZARD_ACCELERATION] < -ITS_BRAKING / ACCELERATION
    return brakes_hard & (hazards[:, LEAD, HAZARD_BRAKING] > BRAKING_NEEDED / ACCELERATION)


def with_emergency_brake(outputs: Tensor, hazards: Tensor) -> Tensor:
    """Return a network's outputs [N, 2], with full braking in an emergency."""
    accel_action = torch.where(is_emergency(hazards), -1, outputs[:, 0])
    return torch.stack([accel_action, outputs[:, 1]], dim=1)


ACTIONS = 2
# Added to a gate's logit. Before anything is learned, the network heeds 95%, and 73% of a courtesy.
GATE_BIAS, COURTESY_BIAS = 3.0, 1.0


class GatedNetwork(Network):
    """Its body gives the actions, and a gate from 0 to 1 for each ceiling.

    The acceleration is lowered by the largest of: its excess over a ceiling, times that one's gate.
    A plain network would have to learn each ceiling's value again, and misses it in rare states.
    """

    gate_bias: Tensor

    def __init__(self, shapes: Shapes, config: NetworkConfig) -> None:
        super().__init__(shapes, ACTIONS + len(CEILING_SLOTS), config)
        self._ceilings = self.columns_of("ceilings")
        biases = [COURTESY_BIAS if name in COURTESIES else GATE_BIAS for name in CEILING_SLOTS]
        self.register_buffer("gate_bias", torch.tensor(biases))

    def on_normalised(self, inputs: Tensor) -> Tensor:
        columns = self._ceilings
        ceilings = torch.addcmul(self.centre[columns], inputs[:, columns], self.scale[columns])
        outputs = super().on_normalised(inputs)
        accel_action, steer, logits = outputs[:, :1], outputs[:, 1:ACTIONS], outputs[:, ACTIONS:]
        heeded = (accel_action - ceilings).relu() * (logits + self.gate_bias).sigmoid()
        lowered_by = heeded.max(dim=1, keepdim=True).values  # compiled, `amax` has a NaN gradient
        return torch.cat([accel_action - lowered_by, steer], dim=1)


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
        accel_action = outputs[:, 0].clamp(ego[:, layout.LEAST_PUSH], ego[:, layout.MOST_PUSH])
        steer = ego[:, STEER] + STEERING_SPAN * outputs[:, 1]
        steer = steer.clamp(-ego[:, layout.MOST_RIGHT], ego[:, layout.MOST_LEFT])
        return torch.stack([accel_action, steer], dim=1)

    def act_in_tensorflow(self, tf: Any, outputs: Any, fields: Mapping[str, Any]) -> Any:
        """Return what `act` does, from the outputs of the network's body."""
        accel_action, ego = outputs[:, 0], fields["ego"]
        if isinstance(self.network, GatedNetwork):
            gates = tf.sigmoid(outputs[:, ACTIONS:] + self.network.gate_bias.numpy())
            excess = tf.nn.relu(outputs[:, :1] - fields["ceilings"][..., 0])
            accel_action -= tf.reduce_max(excess * gates, axis=1)
        if "hazards" in self.fields:
            accel_action = tf.where(is_emergency(fields["hazards"]), -1.0, accel_action)
        accel_action = tf.clip_by_value(
            accel_action, ego[:, layout.LEAST_PUSH], ego[:, layout.MOST_PUSH]
        )
        steer = ego[:, STEER] + STEERING_SPAN * outputs[:, 1]
        steer = tf.clip_by_value(steer, -ego[:, layout.MOST_RIGHT], ego[:, layout.MOST_LEFT])
        return tf.stack([accel_action, steer], axis=1)
