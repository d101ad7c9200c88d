"""The settings of `milemark improve`."""

from dataclasses import dataclass

from milemark.base.config import Section, ranged


@dataclass(frozen=True, kw_only=True)
class ImproveConfig(Section):
    prefix = "improve."

    agents: int = ranged(800, 1, 10**6)  # of the training side, searched in each round
    rollouts: int = ranged(256, 1, 10**6)  # for each agent, there and in the trial
    trial_agents: int = ranged(200, 1, 10**6)  # of the validation side, searched for the verdict
    patience: int = ranged(2, 1, 10**6)  # rounds in a row without a promotion, after which it stops
