"""The settings of `milemark improve`."""

from dataclasses import dataclass

from milemark.base.errors import check_range


@dataclass(frozen=True, kw_only=True)
class ImproveConfig:
    agents: int = 800  # of the training side, that a round searches for failures to learn from
    rollouts: int = 256  # for each agent, there and in the trial
    trial_agents: int = 200  # of the validation side, whose search is part of the verdict
    patience: int = 2  # rounds in a row without a promotion, after which it stops

    def __post_init__(self) -> None:
        for name in ("agents", "rollouts", "trial_agents", "patience"):
            check_range(f"improve.{name}", getattr(self, name), 1, 10**6)
