"""The one rule that overrules a route policy's network: brake enough for the car ahead.

Logged cars seldom brake hard, so the network learns to follow as closely as humans do. The rule is
off in training, where the network must bear the cost of its own mistakes.
"""

from typing import Any

from milemark.sim.dynamics import MAX_BRAKING
from milemark.sim.observation import ACCELERATION, HAZARD_BRAKING, HAZARD_FACING
from milemark.sim.observe.hazards import LEAD
from milemark.sim.tasks.route import SAME_WAY

EMERGENCY = 2.5  # m/s2 needed to keep off the lead
RESERVE = 1.15  # it brakes so much harder than is needed


def emergency_braking(hazards: Any) -> tuple[Any, Any]:
    """Return whether each row is in an emergency, and the acceleration action that meets it.

    `hazards` is that group of an observation, as a tensor of PyTorch or of TensorFlow.
    """
    needed = hazards[:, LEAD, HAZARD_BRAKING] * ACCELERATION
    is_emergency = (needed > EMERGENCY) & (hazards[:, LEAD, HAZARD_FACING] > float(SAME_WAY))
    return is_emergency, needed * (-RESERVE / float(MAX_BRAKING))
