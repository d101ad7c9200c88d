"""The manoeuvre table in metres and seconds, and the actions that its cells stand for."""

from functools import cached_property

import torch
from torch import Tensor

from milemark.base.errors import MilemarkError
from milemark.scene import TIME_STEP
from milemark.sim.config import SimConfig
from milemark.sim.dynamics import MAX_ACCELERATION, MAX_BRAKING
from milemark.sim.observation import (
    ACCELERATION,
    DESIRED_SPEED,
    FIRST_REAR_RISK,
    FIRST_RISK,
    MANOEUVRE,
    NEAR_GAP,
    ROUTE_EGO,
    TABLE_COLUMN,
    TABLE_SLOTS,
    Column,
)

OWN_ACCELERATION = ROUTE_EGO.index(Column("acceleration", ACCELERATION))
HAS_LIMIT = [column.name for column in ROUTE_EGO].index("has_speed_limit")
UNSEEN = 1e4  # metres: the distance to what is not there
SPEEDING_UP, BRAKING = float(MAX_ACCELERATION), float(MAX_BRAKING)  # m/s2 at an action of 1 and -1


def acceleration_of(accel_action: Tensor) -> Tensor:
    """Return the m/s2 that acceleration actions stand for."""
    return accel_action.clamp(-1, 1) * torch.where(accel_action > 0, SPEEDING_UP, BRAKING)


def accel_action_for(acceleration: Tensor) -> Tensor:
    """Return the acceleration actions for so many m/s2."""
    return (acceleration / torch.where(acceleration > 0, SPEEDING_UP, BRAKING)).clamp(-1, 1)


class Table:
    """A view of the manoeuvre table in physical units. `table["offset"]` is a column [N, slots].

    Speeds and accelerations are along the route, also where that is driven in reverse.

    Args:
        manoeuvres: The observation's group `manoeuvres`.
        ego: The observation's group `ego`.
        sim: The settings of the simulator that made the observation.

    Example::

        table = Table(obs.manoeuvres, obs.ego, sim.config)
        slot = table.metres("standing").argmax(dim=1)
        actions = table.actions(slot, torch.zeros(len(slot)))
    """

    def __init__(self, manoeuvres: Tensor, ego: Tensor, sim: SimConfig) -> None:
        if manoeuvres.shape[1:] != (TABLE_SLOTS, len(MANOEUVRE)):
            raise MilemarkError(
                "This driver reads the manoeuvre table, which the observation lacks. Build the "
                "simulator with the driver's own settings, `driver.sim`."
            )
        self._values, self._ego = manoeuvres.float(), ego
        self.step_seconds = sim.action_repeat * TIME_STEP

    def __getitem__(self, name: str) -> Tensor:
        """Return a column [N, slots], in its own unit."""
        column = TABLE_COLUMN[name]
        return self._values[..., column] * MANOEUVRE[column].scale

    def metres(self, name: str) -> Tensor:
        """Return the distance column `name` in metres [N, slots], with 10,000 for nothing there."""
        nearness = self._values[..., TABLE_COLUMN[name]]
        return (NEAR_GAP / 2 / nearness - NEAR_GAP).clamp_(max=UNSEEN)

    @cached_property
    def speed(self) -> Tensor:
        """The speed in m/s at which the manoeuvres begin, [N, 1]."""
        return self["speed"][:, :1]

    @cached_property
    def way(self) -> Tensor:
        """The direction of travel [N]: 1, or -1 on a route that is driven in reverse."""
        return torch.where(self._ego[:, DESIRED_SPEED] < 0, -1.0, 1.0)

    @property
    def has_limit(self) -> Tensor:
        """Whether the map states a speed limit here, bool [N, 1]."""
        return self._ego[:, HAS_LIMIT, None] > 0

    @property
    def acceleration(self) -> Tensor:
        """The car's current acceleration in m/s2, [N, 1]."""
        return self._ego[:, OWN_ACCELERATION, None] * ACCELERATION

    @property
    def risk(self) -> Tensor:
        """The risk from agents ahead and beside, [N, slots, accelerations]."""
        return self._values[..., FIRST_RISK:FIRST_REAR_RISK]

    @property
    def rear_risk(self) -> Tensor:
        """The risk from followers, [N, slots, accelerations]."""
        return self._values[..., FIRST_REAR_RISK:]

    def actions(self, slot: Tensor, acceleration: Tensor) -> Tensor:
        """Return the actions [N, 2] for a `slot` [N] and an `acceleration` [N] in m/s2.

        Braking is limited so that the car stops, and does not reverse.
        """
        acceleration = acceleration.maximum(self.speed[:, 0] / -self.step_seconds)
        steer = self._values[..., TABLE_COLUMN["steer"]].gather(1, slot[:, None])[:, 0]
        return torch.stack([accel_action_for(acceleration * self.way), steer], dim=1)
