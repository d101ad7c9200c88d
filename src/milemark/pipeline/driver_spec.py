"""What is driven in closed loop: a policy file, a planner of the user's own, or a built-in
driver.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from milemark.base.errors import MilemarkError
from milemark.drivers.built_in import BUILT_IN, Driver, drive
from milemark.drivers.planners import PlannerDriver
from milemark.features.config import FeatureConfig
from milemark.learn.policy import Policy, load_policy
from milemark.learn.policy_file import read_policy_file
from milemark.learn.training_groups import TrainingGroups
from milemark.metrics.outcomes import outcomes_of
from milemark.sim.config import SimConfig
from milemark.sim.simulator import Simulator
from milemark.sim.spec import WorldSpec
from milemark.viz.drawing import draw_scene
from milemark.viz.page import Picture

TRAINED = "policy"  # the driver's name for a policy file


class DriverSpec(NamedTuple):
    name: str
    sim: SimConfig
    file: Path | None = None
    features: FeatureConfig | None = None  # for a planner, with the builders that it names

    @classmethod
    def trained(cls, file: Path) -> "DriverSpec":
        if not isinstance(policy := load_policy(file), Policy):
            raise MilemarkError(f"{file} was trained on traces, and cannot drive.")
        return cls(TRAINED, policy.sim, file)

    @classmethod
    def named(cls, name: str, sim: SimConfig, features: FeatureConfig) -> "DriverSpec":
        if name in BUILT_IN:
            return cls(name, sim)
        if Path(name).is_file():
            return cls.trained(Path(name))
        if ":" not in name:
            raise MilemarkError(
                f"The policy {name} is neither a file nor one of {', '.join(BUILT_IN)}, nor "
                "module:object."
            )
        planner = PlannerDriver.load(name, features)  # a wrong one fails before any log is read
        return cls(name, sim, features=planner.config)

    def training_groups(self) -> TrainingGroups | None:
        """Return what the driver was trained on, or None if that is unknown."""
        return read_policy_file(self.file).training_groups if self.file else None

    def driver(self, device: str = "cpu") -> Driver:
        if self.file:
            policy = load_policy(self.file).to(device)
            return lambda _, obs: policy(obs)
        return (
            PlannerDriver.load(self.name, self.features) if self.features else BUILT_IN[self.name]
        )

    def picture(self, world: WorldSpec, still: int | None = None) -> Picture:
        """The world in self-play."""
        scene, agents = world
        sim = Simulator([scene], self.sim, agents=[agents], record=True)
        drive(sim, self.driver())
        failures = {
            a: end
            for a, end in zip(agents.tolist(), outcomes_of(sim), strict=True)
            if end.outcome != "success"
        }
        told = [
            f"agent {scene.agents.id[agent]}: {end.describe()}" for agent, end in failures.items()
        ]
        caption = "; ".join([f"{len(agents) - len(failures)} of {len(agents)} succeed", *told[:2]])
        played = sim.played(0)
        for agent, last in zip(agents, sim.events().last_step, strict=True):
            played.agents.valid[agent, last + 1 :] = (
                False  # the world may have ended before its log
            )
        return Picture(
            scene.id,
            caption,
            draw_scene(scene, played, np.asarray(agents).tolist(), failures, still),
        )
