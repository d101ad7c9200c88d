"""What is driven in closed loop: a policy file, a user's planner, or a built-in driver."""

import os
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch

from milemark.base.errors import MilemarkError
from milemark.base.hashing import file_hash
from milemark.drivers.built_in import BASELINES, BUILT_IN, TASK_OF, Driver, unimpaired
from milemark.drivers.lattice import Lattice
from milemark.drivers.lattice_config import LatticeConfig
from milemark.drivers.planners import (
    Planner,
    PlannerDriver,
    PlannerTraffic,
    can_restart_rows,
    features_of,
    import_planner,
    sim_of,
)
from milemark.drivers.shield import Shield, Shielded, ShieldedDriver
from milemark.features.config import FeatureConfig
from milemark.learn.policy import Policy, load_policy
from milemark.learn.policy_file import TrainingGroups, read_policy_file
from milemark.metrics.record import SIM_CONDITIONS
from milemark.metrics.rows import UNSHIELDED
from milemark.pipeline.planner_file import SavedPlanner, load_planner
from milemark.sim.backends.devices import torch_device
from milemark.sim.config import GoalReward, RouteReward, SimConfig
from milemark.sim.launcher import TrafficPolicy
from milemark.sim.observation import only_read

TRAINED = "policy"  # the driver's name for a policy file
LATTICE = "lattice"


def driving_policy(file: Path) -> Policy:
    if not isinstance(policy := load_policy(file), Policy):
        raise MilemarkError(f"{file} was trained on traces, and cannot drive.")
    return policy


def load_driver(
    driver: str | os.PathLike[str],
    shield: bool | None = None,
    lattice: LatticeConfig | None = None,
) -> Lattice | Shielded | Policy:
    """Load the built-in planner or a trained policy, ready to drive.

    Args:
        driver: "lattice", or a policy file.
        shield: Whether to put it behind the shield. By default a policy file decides.
        lattice: The settings of the planner and of the shield.

    Returns:
        A callable from an `Observation` to actions [N, 2]. Its attribute `sim` is the `SimConfig`
        that its simulator must have.

    Example::

        driver = milemark.load_driver("lattice")
        sim = milemark.Simulator(scenes, driver.sim)
        obs = sim.step(driver(sim.reset())).obs
    """
    if driver == LATTICE:
        planner = Lattice(config=lattice)
        return Shielded(planner, planner.sim, lattice) if shield else planner
    if not Path(driver).is_file():
        raise MilemarkError(f"The driver {driver} is neither {LATTICE} nor a policy file.")
    policy = driving_policy(Path(driver))
    if shield is not None:
        policy.shielded = shield
    return Shielded(policy, policy.sim, lattice) if policy.shielded else policy


class DriverSpec(NamedTuple):
    name: str
    sim: SimConfig
    file: Path | None = None  # of a policy, or of a planner
    features: FeatureConfig | None = None  # for a planner, with the builders that it names
    traffic: "DriverSpec | None" = None  # drives the others, in a mode of its own
    given: Callable[..., Any] | None = None  # a policy or a planner that is in memory
    seed: int = 0  # of a planner's `reset`
    shield: bool = False
    lattice: LatticeConfig = LatticeConfig()  # for that planner, and for the shield

    @classmethod
    def trained(cls, file: Path) -> "DriverSpec":
        if saved := SavedPlanner.in_file(file):
            return cls(saved.name, saved.sim, file, saved.features, shield=saved.shielded)
        policy = driving_policy(file)
        return cls(TRAINED, policy.sim, file, shield=policy.shielded)

    @classmethod
    def named(cls, name: str, sim: SimConfig, features: FeatureConfig) -> "DriverSpec":
        if name in BUILT_IN:
            return cls(name, replace(sim, task=TASK_OF.get(name, sim.task)))
        if Path(name).is_file():
            return cls.trained(Path(name))
        if ":" not in name:
            raise MilemarkError(
                f"The policy {name} is neither a file nor one of {', '.join(BUILT_IN)}, nor "
                "module:object."
            )
        planner = import_planner(name)  # fails before any log is read
        return cls(name, sim_of(planner, sim), features=features_of(planner, features))

    @classmethod
    def of(
        cls,
        driver: str | os.PathLike[str] | Callable[..., Any],
        sim: SimConfig | None,
        features: FeatureConfig,
        lattice: LatticeConfig | None = None,
    ) -> "DriverSpec":
        """From a policy, a planner or a name. A policy keeps its task and its observation.

        What `load_driver` returned keeps its own `lattice`, and its shield or the lack of one.
        """
        if isinstance(driver, Shielded):
            inner = cls.of(driver.driver, sim or driver.sim, features, driver.shield.config)
            return inner._replace(shield=True)
        if isinstance(driver, Lattice):
            spec, lattice = cls(LATTICE, replace(sim or driver.sim, task="route")), driver.config
        elif isinstance(driver, Policy):
            spec = cls(TRAINED, driver.sim, given=driver, shield=driver.shielded)
        elif callable(driver):
            planner = driver() if isinstance(driver, type) else driver
            name = getattr(driver, "__name__", type(driver).__name__)
            name = f"{getattr(driver, '__module__', 'planner')}:{name}"
            own = sim_of(planner, sim or SimConfig())
            spec = cls(name, own, features=features_of(planner, features), given=planner)
        else:
            spec = cls.named(os.fspath(driver), sim or SimConfig(), features)
        if sim and sim.task != spec.sim.task:
            raise MilemarkError(f"This driver is for the {spec.sim.task} task, not for {sim.task}.")
        if sim and (spec.name == TRAINED or spec.file):
            own = replace(spec.sim, **{name: getattr(sim, name) for name in SIM_CONDITIONS})
            spec = spec._replace(sim=own)
        return spec._replace(lattice=lattice or LatticeConfig())

    def with_shield(self, shield: bool | None) -> "DriverSpec":
        """Return it behind the shield, or without. None leaves the choice to a policy file."""
        return self if shield is None else self._replace(shield=shield)

    def check_shield(self) -> None:
        if self.shield and self.sim.task != "route":
            is_bound = self.file or self.name == TRAINED or self.name in TASK_OF
            advice = f"{self.name} drives the goal task" if is_bound else "set sim.task=route"
            raise MilemarkError(f"The shield needs a route to follow: {advice}.")

    @property
    def label(self) -> str:
        """Its name in results, where a shielded built-in driver must differ from the baseline."""
        return f"{self.name}+shield" if self.shield and self.name in BUILT_IN else self.name

    def baselines(self) -> dict[str, "DriverSpec"]:
        """Return the task's baselines under its conditions. Any subject shares their settings."""
        sim = only_read(SimConfig(**asdict(self.sim)), ())
        sim = replace(sim, goal_reward=GoalReward(), route_reward=RouteReward())
        return {name: DriverSpec(name, sim, lattice=self.lattice) for name in BASELINES[sim.task]}

    def versions(self) -> dict[str, "DriverSpec"]:
        """Return itself by its label and, if it is shielded, itself without the shield."""
        return {self.label: self} | ({UNSHIELDED: self.with_shield(False)} if self.shield else {})

    @property
    def has_builders(self) -> bool:
        """Whether it is a planner with features, which need a simulator that records."""
        return bool(self.features and self.features.features)

    def _planner(self) -> Planner:
        if self.file:
            return load_planner(self.file)
        return import_planner(self.name) if self.given is None else self.given

    def can_endure(self) -> bool:
        """Tell whether it can drive generated traffic, where a row holds one car after another."""
        return self.features is None or can_restart_rows(self._planner())

    def _policy(self) -> Policy | None:
        if self.file and self.features is None:
            return driving_policy(self.file)
        return self.given if isinstance(self.given, Policy) else None

    def inputs(self) -> tuple[str, ...]:
        """Return the observation groups that a policy reads, or a planner's builders."""
        if policy := self._policy():
            return policy.config.inputs
        return self.features.features if self.features else ()

    def weights(self) -> int:
        """Return the size of a policy's network, and 0 for any other driver."""
        policy = self._policy()
        return sum(values.numel() for values in policy.parameters()) if policy else 0

    def training_groups(self) -> TrainingGroups | None:
        """Return what the driver was trained on, or None if that is unknown."""
        if self.file:
            return read_policy_file(self.file).training_groups
        return self.given.training_groups if isinstance(self.given, Policy) else None

    def driver(self, device: str = "cpu") -> Driver:
        own = self._unshielded(device)
        return ShieldedDriver(own, self.sim, self.lattice) if self.shield else own

    def _unshielded(self, device: str) -> Driver:
        if self.name == LATTICE:
            planner = Lattice(self.sim, self.lattice)
            return lambda _, obs: planner(obs)
        if policy := self._policy():
            network = torch.no_grad()(policy.to(torch_device(device)).forward)
            return lambda _, obs: network(obs)
        if self.features is None:
            return BUILT_IN[self.name]
        return PlannerDriver(self._planner(), self.features, self.seed)

    def traffic_policy(self, device: str = "cpu") -> TrafficPolicy | None:
        """Return what drives the others in the mode with learned traffic, if there is that."""
        if not (traffic := self.traffic):
            return None
        if policy := traffic._policy():
            policy = policy.to(torch_device(device))
            return Shielded(policy, policy.sim, self.lattice) if traffic.shield else policy
        shield = Shield(traffic.sim, self.lattice) if traffic.shield else None
        return PlannerTraffic(traffic._planner(), traffic.sim, traffic.features, self.seed, shield)

    def identity(self) -> str:
        """Return the start of its file's hash, or else its name."""
        return file_hash(self.file)[:12] if self.file else self.name

    def needed_sim(self) -> SimConfig:
        """The settings, with the observation groups that the driver does not read switched off."""
        sim = self.sim
        if policy := self._policy():
            sim = only_read(sim, policy.fields)
        elif not self.features:  # `sim` may be a policy's, with an extension
            sim = only_read(SimConfig(**asdict(sim)), ())
        if self.name == "expert":
            sim = unimpaired(sim)
        return replace(sim, manoeuvres=True) if self.shield or self.name == LATTICE else sim
