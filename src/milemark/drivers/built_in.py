"""Drivers: whatever chooses the actions. The built-in ones are the expert and two baselines."""

from collections.abc import Callable

import torch
from torch import Tensor

from milemark.sim.observation import Observation
from milemark.sim.simulator import Simulator

Driver = Callable[[Simulator, Observation], Tensor]

BUILT_IN: dict[str, Driver] = {
    "expert": lambda sim, _: sim.expert_actions(),
    "pursuit": lambda sim, _: sim.pursuit_actions(),
    "constant-velocity": lambda sim, _: torch.zeros(len(sim), 2),
}


def drive(sim: Simulator, driver: Driver) -> None:
    """Run every episode to its end."""
    obs = sim.reset()
    while sim.active.any():
        obs = sim.step(driver(sim, obs)).obs
