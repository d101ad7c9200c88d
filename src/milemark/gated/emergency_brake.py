"""The emergency brake of a trained route policy.

The logs have no emergencies at motorway speeds, and there the network brakes at only four fifths of
what the car can.
"""

import torch
from torch import Tensor

from milemark.sim.observation import ACCELERATION
from milemark.sim.observe.hazards import LEAD

HAZARD_ACCELERATION, HAZARD_BRAKING = 7, 13  # columns of `hazards`
ITS_BRAKING, BRAKING_NEEDED = 3.0, 4.0  # m/s2: of the lead, and so as not to hit it


def is_emergency(hazards: Tensor) -> Tensor:
    """Return [N]: whether to brake fully. It also takes TensorFlow's tensors."""
    brakes_hard = hazards[:, LEAD, HAZARD_ACCELERATION] < -ITS_BRAKING / ACCELERATION
    return brakes_hard & (hazards[:, LEAD, HAZARD_BRAKING] > BRAKING_NEEDED / ACCELERATION)


def with_emergency_brake(outputs: Tensor, hazards: Tensor) -> Tensor:
    """Return a network's outputs [N, 2], with full braking in an emergency."""
    push = torch.where(is_emergency(hazards), -1, outputs[:, 0])
    return torch.stack([push, outputs[:, 1]], dim=1)
