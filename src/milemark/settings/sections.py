"""The sections of params.yaml: those of every template, and those of driving.

The defaults of these classes are what a new workspace starts with, and what a key that params.yaml
lacks means. To change one for new workspaces alone, add a migration.
"""

from dataclasses import dataclass, field
from typing import Any

from milemark.base.config import Section, ranged
from milemark.base.errors import SettingError
from milemark.filters.config import FilterConfig
from milemark.learn.config import TrainConfig
from milemark.pipeline.cache.config import CacheConfig
from milemark.pipeline.config import EvaluateConfig, RolloutConfig
from milemark.readers.storage.urls import parse_source
from milemark.scenarios.demo.config import DemoConfig
from milemark.sim.config import SimConfig
from milemark.sim.observation import observation_groups


@dataclass(frozen=True, kw_only=True)
class ImproveConfig(Section):
    prefix = "improve."

    agents: int = ranged(800, 1, 10**6)  # of the training side, searched in each round
    rollouts: int = ranged(256, 1, 10**6)  # for each agent, there and in the trial
    trial_agents: int = ranged(200, 1, 10**6)  # of the validation side, searched for the verdict
    patience: int = ranged(2, 1, 10**6)  # rounds in a row without a promotion, after which it stops


@dataclass(frozen=True, kw_only=True)
class PromoteConfig(Section):
    """The scores are those of log replay."""

    prefix = "promote."

    min_agents: int = ranged(100, 1, 10**12)  # scored, and shared with the champion's evaluation
    min_success: float = ranged(0.8, 0, 1)
    max_at_fault_collision: float = ranged(0.05, 0, 1)


VERSION = 2  # of params.yaml


@dataclass(frozen=True, kw_only=True)
class CommonSettings(Section):
    version: int = ranged(VERSION, VERSION, VERSION)
    sources: tuple[str, ...] = ()
    validation: tuple[str, ...] = ()
    seed: int = ranged(0, 0, 2**63 - 1)
    demo: Any = None  # the settings of the template's generator

    @property
    def training_sources(self) -> tuple[str, ...]:
        return self.sources

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.validation and not self.sources:
            raise SettingError("A validation source needs a source to train on as well.")
        if "" in (*self.training_sources, *self.validation):
            raise SettingError("A source is the empty text. Give a file or a folder.")
        for name in (*self.training_sources, *self.validation):
            parse_source(name)  # refuses an address that holds credentials


@dataclass(frozen=True, kw_only=True)
class Settings(CommonSettings):
    failures: tuple[str, ...] = ()  # further sources, which `improve` has found
    demo: DemoConfig = field(default_factory=DemoConfig)
    cache: CacheConfig = field(default_factory=CacheConfig)
    filter: FilterConfig = field(default_factory=FilterConfig)
    sim: SimConfig = field(default=SimConfig(task="route", rays=16, manoeuvres=True))
    rollout: RolloutConfig = field(default_factory=RolloutConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    evaluate: EvaluateConfig = field(default_factory=EvaluateConfig)
    promote: PromoteConfig = field(default_factory=PromoteConfig)
    improve: ImproveConfig = field(default_factory=ImproveConfig)

    @property
    def training_sources(self) -> tuple[str, ...]:
        return *self.sources, *self.failures

    def __post_init__(self) -> None:
        super().__post_init__()
        groups = observation_groups(self.sim)
        for name in self.train.network.inputs:
            if self.sim.task == "goal" and groups[name].switch == "task":
                raise SettingError(
                    f"train.network.inputs lists {name}, which the goal task lacks. To change the "
                    "recipe with the task, use: milemark run --set sim.task=goal"
                )
