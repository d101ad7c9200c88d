"""Settings of the train stage."""

from dataclasses import dataclass, field
from typing import Literal

from milemark.errors import SettingError, check_range

Input = Literal["ego", "partners", "road", "lights", "rays"]


@dataclass(frozen=True, kw_only=True)
class NetworkConfig:
    inputs: tuple[Input, ...] = ("ego", "rays")  # the observation groups that the network reads
    width: int = 128  # units in a hidden layer
    depth: int = 2  # hidden layers

    def __post_init__(self) -> None:
        if "ego" not in self.inputs:
            raise SettingError("train.network.inputs must include ego, which holds the goal.")
        check_range("train.network.width", self.width, 1, 8192)
        check_range("train.network.depth", self.depth, 1, 32)


@dataclass(frozen=True, kw_only=True)
class CloningConfig:
    updates: int = 6000  # gradient steps; raised if one pass over the episodes needs more
    batch_size: int = 512  # steps in an update; the last batch of a pass may be smaller
    learning_rate: float = 0.003  # at its peak
    mirror: bool = True  # swap left and right in half of each batch

    def __post_init__(self) -> None:
        check_range("train.cloning.updates", self.updates, 1, 10**9)
        check_range("train.cloning.batch_size", self.batch_size, 1, 10**6)
        check_range("train.cloning.learning_rate", self.learning_rate, 1e-9, 1)


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    network: NetworkConfig = field(default_factory=NetworkConfig)
    cloning: CloningConfig = field(default_factory=CloningConfig)
