"""Settings of the train stage."""

import math
from dataclasses import dataclass, field, replace

from milemark.base.config import Section, ranged
from milemark.base.errors import SettingError
from milemark.scenarios.config import TrafficConfig
from milemark.sim.config import SimConfig
from milemark.sim.observation import observation_groups

BUILT_IN_NETWORKS = ("mlp", "sets", "table")


@dataclass(frozen=True, kw_only=True)
class MlpConfig(Section):
    prefix = "train.network."

    width: int = ranged(128, 1, 8192)  # units in a hidden layer
    depth: int = ranged(2, 1, 32)  # hidden layers


@dataclass(frozen=True, kw_only=True)
class NetworkConfig(MlpConfig):
    kind: str = "table"  # mlp, sets, table, or module:Class
    inputs: tuple[str, ...] = ("ego", "route", "stops", "hazards", "manoeuvres")  # groups read

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.kind not in BUILT_IN_NETWORKS and ":" not in self.kind:
            raise SettingError(
                f"train.network.kind is {self.kind!r}, but must be "
                f"{', '.join(BUILT_IN_NETWORKS)} or module:Class."
            )
        if self.kind == "table" and "manoeuvres" not in self.inputs:
            raise SettingError("train.network.kind table needs manoeuvres in train.network.inputs.")
        if "ego" not in self.inputs or len(set(self.inputs)) < len(self.inputs):
            raise SettingError("train.network.inputs must include ego, and nothing twice.")


@dataclass(frozen=True, kw_only=True)
class CloningConfig(Section):
    prefix = "train.cloning."

    updates: int = ranged(1500, 1, 10**9)  # gradient steps, and at least one pass over the data
    batch_size: int = ranged(512, 1, 10**6)  # steps in an update
    learning_rate: float = ranged(0.003, 1e-9, 1)  # at its peak


@dataclass(frozen=True, kw_only=True)
class DaggerConfig(Section):
    prefix = "train.dagger."

    rounds: int = ranged(0, 0, 1000)
    updates: int = ranged(1000, 1, 10**9)  # in each


@dataclass(frozen=True, kw_only=True)
class PpoConfig(Section):
    prefix = "train.ppo."

    steps: int = ranged(1_500_000, 0, 10**13)  # decisions of active agents; 0 turns PPO off
    scenes: int = ranged(32, 1, 10**6)  # worlds in self-play at a time
    replay_worlds: int = ranged(400, 0, 10**6)  # and worlds with one driven agent
    generated_worlds: int = ranged(24, 0, 10**6)  # and worlds of generated traffic, on a route
    scenario_worlds: int = ranged(400, 0, 10**6)  # and worlds of failures and authored scenarios
    cohorts: int = ranged(1, 1, 1024)  # rounds for which each world is played
    turning_weight: float = ranged(4.0, 1e-3, 1000)  # odds of a replay world for a turning agent
    late_starts: float = ranged(0.5, 0, 1)  # share of episodes that start mid-scene
    stretch: float = ranged(0.0, 0, 0.5)  # most by which a scene, and each box, is scaled at random
    horizon: int = ranged(24, 1, 10**6)  # decisions between updates
    batch_size: int = ranged(2048, 1, 10**6)
    epochs: int = ranged(1, 1, 10**6)
    learning_rate: float = ranged(0.003, 1e-9, 1)  # at its peak
    weight_decay: float = ranged(0.1, 0, 1)  # of the policy
    exploration: float = ranged(0.3, 1e-9, 1)  # the action noise's standard deviation at the start
    final_exploration: float = ranged(0.06, 0, 1)  # and at the end; with 0, PPO learns it
    input_noise: float = ranged(0.0, 0, 1)  # of each row's normalised inputs, fixed for a rollout
    clip: float = ranged(0.2, 0, 1)
    gamma: float = ranged(0.98, 0, 1)
    gae_lambda: float = ranged(0.7, 0, 1)
    cloning_weight: float = ranged(1.0, 0, 10**6)
    choice_weight: float = ranged(0.3, 0, 10**6)  # of imitating the teacher's offset
    teacher_weight: float = ranged(0.3, 0, 10**6)  # of imitating its acceleration in traffic
    ceiling_weight: float = ranged(3.0, 0, 10**6)  # of accelerating by more than it would allow
    rewards: tuple[str, ...] = ()  # further terms, each as module:function
    muon: bool = True  # train the hidden layers' weights with Muon, and not with AdamW
    bf16: bool = True  # for the built-in networks' hidden layers, on a processor that has it
    compile: bool = False  # fuse PPO's operations with torch.compile, which needs a C++ compiler
    shards: int = ranged(2, 1, 1024)  # parts of the worlds, one for each core or GPU


@dataclass(frozen=True, kw_only=True)
class FineTuningConfig(Section):
    """What takes the place of PPO's own settings when training starts from a policy."""

    prefix = "train.fine_tuning."

    budget: float = ranged(0.1, 1e-9, 1000)  # share of train.ppo.steps
    learning_rate: float = ranged(0.001, 1e-9, 1)  # at its peak
    exploration: float = ranged(0.15, 1e-9, 1)  # the action noise's standard deviation at the start


@dataclass(frozen=True, kw_only=True)
class TrainConfig(Section):
    prefix = "train."

    start_from: str = ""  # a policy file or models:/NAME@ALIAS; empty trains from nothing
    fine_tuning: FineTuningConfig = field(default_factory=FineTuningConfig)
    mirror: bool = True  # swap left and right in half of each batch
    network: NetworkConfig = field(default_factory=NetworkConfig)
    cloning: CloningConfig = field(default_factory=CloningConfig)
    dagger: DaggerConfig = field(default_factory=DaggerConfig)
    ppo: PpoConfig = field(default_factory=PpoConfig)
    traffic: TrafficConfig = field(
        default=TrafficConfig(lane_per_car=36.0, cyclists=1, obstacles=4)
    )

    def fine_tuned(self) -> "TrainConfig":
        """Return the settings with which training goes on from a policy: PPO alone."""
        own = self.fine_tuning
        ppo = replace(
            self.ppo,
            steps=math.ceil(self.ppo.steps * own.budget),
            learning_rate=own.learning_rate,
            exploration=own.exploration,
        )
        return replace(self, dagger=DaggerConfig(), ppo=ppo)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.start_from and not self.ppo.steps:
            raise SettingError("train.start_from goes on by PPO, so train.ppo.steps must not be 0.")
        groups = [name for name in observation_groups(SimConfig()) if name != "extra"]
        for name in self.network.inputs:
            if name not in groups:
                raise SettingError(
                    f"train.network.inputs lists {name!r}, but each item must be one of "
                    f"{', '.join(groups)}."
                )
