"""Settings of the train stage."""

import math
from dataclasses import dataclass, field, replace

from milemark.base.errors import SettingError, check_range
from milemark.scenarios.config import TrafficConfig
from milemark.sim.config import SimConfig
from milemark.sim.observation import observation_groups

BUILT_IN_NETWORKS = ("mlp", "sets", "table")


@dataclass(frozen=True, kw_only=True)
class MlpConfig:
    width: int = 128  # units in a hidden layer
    depth: int = 2  # hidden layers

    def __post_init__(self) -> None:
        check_range("train.network.width", self.width, 1, 8192)
        check_range("train.network.depth", self.depth, 1, 32)


@dataclass(frozen=True, kw_only=True)
class NetworkConfig(MlpConfig):
    kind: str = "mlp"  # mlp, sets, table, or module:Class
    inputs: tuple[str, ...] = ("ego", "rays", "conflicts")  # the observation groups read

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
class CloningConfig:
    updates: int = 6000  # gradient steps; raised if one pass over the episodes needs more
    batch_size: int = 512  # steps in an update; the last batch of a pass may be smaller
    learning_rate: float = 0.003  # at its peak

    def __post_init__(self) -> None:
        check_range("train.cloning.updates", self.updates, 1, 10**9)
        check_range("train.cloning.batch_size", self.batch_size, 1, 10**6)
        check_range("train.cloning.learning_rate", self.learning_rate, 1e-9, 1)


@dataclass(frozen=True, kw_only=True)
class DaggerConfig:
    rounds: int = 0
    updates: int = 1000  # in each

    def __post_init__(self) -> None:
        check_range("train.dagger.rounds", self.rounds, 0, 1000)
        check_range("train.dagger.updates", self.updates, 1, 10**9)


@dataclass(frozen=True, kw_only=True)
class PpoConfig:
    steps: int = 1_000_000  # decisions of active agents; 0 turns PPO off
    scenes: int = 128  # worlds in self-play at a time
    replay_worlds: int = 512  # and worlds with one driven agent
    generated_worlds: int = 0  # and worlds of generated traffic, on the route task
    scenario_worlds: int = 400  # and worlds of found failures and authored scenarios, if any
    cohorts: int = 1  # rounds for which each world is played
    turning_weight: float = 1.0  # how much likelier an agent that turns is to get a replay world
    late_starts: float = 0.7  # share of episodes that start part-way through their scene
    stretch: float = 0.2  # most by which a scene, and each box, is scaled at random
    horizon: int = 16  # decisions between updates
    batch_size: int = 2048
    epochs: int = 1
    learning_rate: float = 0.001  # at its peak
    weight_decay: float = 0.2  # of the policy
    exploration: float = 0.35  # the action noise's standard deviation at the start
    final_exploration: float = 0.0  # and at the end; with 0, PPO learns it
    input_noise: float = 0.0  # of each row's normalised inputs, fixed for a rollout
    clip: float = 0.2
    gamma: float = 0.99
    gae_lambda: float = 0.9
    cloning_weight: float = 0.6
    acceleration_cost: float = 0.01  # per decision, times the action's square
    red_light_cost: float = 0.0
    choice_weight: float = 0.0  # of imitating the teacher's offset
    teacher_weight: float = 0.0  # of imitating its acceleration, in generated traffic
    ceiling_weight: float = 0.0  # of accelerating by more than it would allow
    rewards: tuple[str, ...] = ()  # further terms, each as module:function
    muon: bool = False  # train the hidden layers' weights with Muon, and not with AdamW
    bf16: bool = False  # for the built-in networks' hidden layers, on a processor that has it
    compile: bool = False  # fuse PPO's operations with torch.compile, which needs a C++ compiler
    shards: int = 1  # parts into which the worlds are cut, for up to as many cores or GPUs

    def __post_init__(self) -> None:
        ranges = {
            ("steps",): (0, 10**13),
            ("shards", "cohorts"): (1, 1024),
            ("generated_worlds", "choice_weight", "teacher_weight", "ceiling_weight"): (0, 10**6),
            ("scenario_worlds",): (0, 10**6),
            ("turning_weight",): (1e-3, 1000),
            ("scenes", "horizon", "batch_size", "epochs"): (1, 10**6),
            ("replay_worlds", "cloning_weight", "acceleration_cost", "red_light_cost"): (0, 10**6),
            ("final_exploration", "input_noise"): (0, 1),
            ("late_starts", "weight_decay", "clip", "gamma", "gae_lambda"): (0, 1),
            ("stretch",): (0, 0.5),
            ("learning_rate", "exploration"): (1e-9, 1),
        }
        for names, limits in ranges.items():
            for name in names:
                check_range(f"train.ppo.{name}", getattr(self, name), *limits)


@dataclass(frozen=True, kw_only=True)
class FineTuningConfig:
    """What takes the place of PPO's own settings when training starts from a policy."""

    budget: float = 0.1  # share of train.ppo.steps
    learning_rate: float = 0.001  # at its peak
    exploration: float = 0.15  # the action noise's standard deviation at the start

    def __post_init__(self) -> None:
        check_range("train.fine_tuning.budget", self.budget, 1e-9, 1000)
        check_range("train.fine_tuning.learning_rate", self.learning_rate, 1e-9, 1)
        check_range("train.fine_tuning.exploration", self.exploration, 1e-9, 1)


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    start_from: str = ""  # a policy file or models:/NAME@ALIAS; empty trains from nothing
    fine_tuning: FineTuningConfig = field(default_factory=FineTuningConfig)
    mirror: bool = True  # swap left and right in half of each batch
    network: NetworkConfig = field(default_factory=NetworkConfig)
    cloning: CloningConfig = field(default_factory=CloningConfig)
    dagger: DaggerConfig = field(default_factory=DaggerConfig)
    ppo: PpoConfig = field(default_factory=PpoConfig)
    traffic: TrafficConfig = field(default_factory=TrafficConfig)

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
        if self.start_from and not self.ppo.steps:
            raise SettingError("train.start_from goes on by PPO, so train.ppo.steps must not be 0.")
        groups = [name for name in observation_groups(SimConfig()) if name != "extra"]
        for name in self.network.inputs:
            if name not in groups:
                raise SettingError(
                    f"train.network.inputs lists {name!r}, but each item must be one of "
                    f"{', '.join(groups)}."
                )
