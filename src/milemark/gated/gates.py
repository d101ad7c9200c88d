"""A network that learns, in each situation, how far to heed each of the observed ceilings."""

import torch
from torch import Tensor

from milemark.gated.layout import CEILING_SLOTS, COURTESIES
from milemark.learn.config import NetworkConfig
from milemark.learn.networks import Network, Shapes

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
        push, steer, logits = outputs[:, :1], outputs[:, 1:ACTIONS], outputs[:, ACTIONS:]
        heeded = (push - ceilings).relu() * (logits + self.gate_bias).sigmoid()
        lowered_by = heeded.max(dim=1, keepdim=True).values  # compiled, `amax` has a NaN gradient
        return torch.cat([push - lowered_by, steer], dim=1)
