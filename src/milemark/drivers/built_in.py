"""Drivers: whatever chooses the actions. Each task has the expert and baselines built in."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from milemark.drivers.lattice import Lattice
from milemark.sim.agent_selection import require_vehicles
from milemark.sim.config import SimConfig, Task
from milemark.sim.observation import Observation
from milemark.sim.simulator import Simulator

Driver = Callable[[Simulator, Observation[Tensor]], Tensor]

BUILT_IN: dict[str, Driver] = {
    "expert": lambda sim, _: sim.expert_actions(),
    "pursuit": lambda sim, _: sim.pursuit_actions(),
    "constant-velocity": lambda sim, _: torch.zeros(len(sim), 2),
    "idm": lambda sim, _: sim.idm_actions(),
    "lattice": lambda sim, obs: Lattice(sim.config)(obs),
    "blind": lambda sim, _: sim.idm_actions(blind=True),
}
# The task of those that make sense on only one.
TASK_OF: dict[str, Task] = {"pursuit": "goal", "idm": "route", "blind": "route", "lattice": "route"}
# The drivers that every score of a task stands beside.
BASELINES = {
    "goal": ("expert", "pursuit", "constant-velocity"),
    "route": ("lattice", "idm", "blind", "expert"),
}
IMPAIRMENTS = ("action_delay", "perception_noise", "occlusion")  # settings of `sim`


def unimpaired(sim: SimConfig) -> SimConfig:
    """Return the settings without delay, noise or occlusion, as the expert is always driven.

    It stands for the human, and is the reference for how smooth a drive must be.
    """
    return replace(sim, **{name: getattr(SimConfig, name) for name in IMPAIRMENTS})


def start_drive(sim: Simulator, driver: Driver) -> Observation[Tensor]:
    """Reset the simulator, and the driver if it has a `reset(sim)`.

    The expert follows any agent's log. Every other driver is refused all but vehicles.
    """
    if driver is not BUILT_IN["expert"]:
        require_vehicles(sim.specs, "this driver")
    obs = sim.reset()
    if reset := getattr(driver, "reset", None):
        reset(sim)
    return obs


def drive(sim: Simulator, driver: Driver) -> None:
    """Run every episode to its end."""
    obs = start_drive(sim, driver)
    while sim.active.any():
        obs = sim.step(driver(sim, obs)).obs
