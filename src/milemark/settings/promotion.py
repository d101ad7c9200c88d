"""The settings by which a trained policy becomes the champion in MLflow's registry."""

from dataclasses import dataclass

from milemark.base.errors import check_range


@dataclass(frozen=True, kw_only=True)
class PromoteConfig:
    """The scores are those of log replay."""

    min_agents: int = 100  # that were scored, and that it shares with the champion's evaluation
    min_success: float = 0.8
    max_at_fault_collision: float = 0.05

    def __post_init__(self) -> None:
        check_range("promote.min_agents", self.min_agents, 1, 10**12)
        check_range("promote.min_success", self.min_success, 0, 1)
        check_range("promote.max_at_fault_collision", self.max_at_fault_collision, 0, 1)
