"""The shield: the manoeuvre table overrules any driver whose action is clearly unsafe."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from milemark.base.errors import MilemarkError
from milemark.drivers.built_in import Driver
from milemark.drivers.lattice import Lattice, at_acceleration
from milemark.drivers.lattice_config import LatticeConfig
from milemark.sim.config import SimConfig
from milemark.sim.observation import Observation
from milemark.sim.simulator import Simulator
from milemark.sim.table_reading import BRAKING, Table, acceleration_of

SAME_STEERING = 0.02  # of the curvature action: slots this much further from a driver's count too
ROUNDING = 0.05  # m/s2


class Shield:
    """Replaces unsafe actions by those of `lattice`, and counts how often.

    An action is taken as the start of the manoeuvre that steers most like it. It is unsafe if the
    car could then no longer stop for what it must, if it steers like no manoeuvre at all, or if it
    is clearly riskier than the plan and easing off a little would not mend that.
    """

    def __init__(self, sim: SimConfig, config: LatticeConfig | None = None) -> None:
        if sim.task != "route":
            raise MilemarkError("The shield needs a route to follow, and so sim.task=route.")
        self.sim, self._planner = replace(sim, manoeuvres=True), Lattice(sim, config)
        self.config = self._planner.config
        self._counts = torch.zeros(2, dtype=torch.int64)

    @property
    def counts(self) -> tuple[int, int]:
        """How many actions of active rows it has overruled, and how many it has seen."""
        overruled, decisions = self._counts.tolist()
        return overruled, decisions

    def __call__(self, manoeuvres: Tensor, ego: Tensor, actions: Tensor) -> Tensor:
        """Return the actions [N, 2] to take in place of a driver's, by two groups."""
        planner, table = self._planner, Table(manoeuvres, ego, self.sim)
        plan, config = planner.plan(table), planner.config
        halting = table.speed / -table.step_seconds
        proposed = (acceleration_of(actions[:, :1]) * table.way[:, None]).expand_as(plan.cost)
        unlike = (table["steer"] - actions[:, 1:].clamp(-1, 1)).abs()
        nearest = unlike.amin(dim=1, keepdim=True)
        best = plan.cost.argmin(dim=1, keepdim=True)
        planned = at_acceleration(plan.danger, plan.acceleration).gather(1, best)
        danger = at_acceleration(plan.danger, proposed).minimum(
            at_acceleration(plan.danger, proposed - config.shield_slack)
        )
        is_safe = (
            (unlike <= nearest + SAME_STEERING)
            & (proposed <= plan.ceiling.maximum(halting).clamp(min=-BRAKING) + ROUNDING)
            & ((plan.ceiling >= -BRAKING) | (plan.ceiling >= plan.ceiling.gather(1, best)))
            & (danger <= planned + config.shield_margin)
        ).any(dim=1)
        is_safe &= nearest[:, 0] <= config.shield_steering
        is_safe &= proposed[:, 0] >= halting[:, 0].clamp(max=0) - config.shield_reversing
        is_active = ego.any(dim=1)
        overruled = is_active & ~is_safe & actions.isfinite().all(dim=1)  # NaN is still reported
        self._counts = self._counts.to(ego.device) + torch.stack([overruled, is_active]).sum(dim=1)
        return torch.where(overruled[:, None], planner.actions(table, plan), actions)


class Shielded:
    """A driver from observations to actions [N, 2], behind the shield."""

    def __init__(
        self,
        driver: Callable[[Observation[Tensor]], Tensor],
        sim: SimConfig,
        config: LatticeConfig | None = None,
    ) -> None:
        self.driver, self.shield = driver, Shield(sim, config)
        self.sim = self.shield.sim

    def __call__(self, obs: Observation[Tensor]) -> Tensor:
        return self.shield(obs.manoeuvres, obs.ego, self.driver(obs))


class ShieldedDriver:
    """A `Driver`, which also gets the simulator and may answer in any form, behind the shield."""

    def __init__(self, driver: Driver, sim: SimConfig, config: LatticeConfig | None = None) -> None:
        self._driver, self.shield = driver, Shield(sim, config)

    def reset(self, sim: Simulator) -> None:
        if reset := getattr(self._driver, "reset", None):
            reset(sim)

    def __call__(self, sim: Simulator, obs: Observation[Tensor]) -> Tensor:
        return self.shield(obs.manoeuvres, obs.ego, sim.continuous(self._driver(sim, obs)))
