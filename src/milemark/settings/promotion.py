"""The settings by which a trained policy becomes the champion in MLflow's registry."""

from dataclasses import dataclass

from milemark.base.config import Section, ranged


@dataclass(frozen=True, kw_only=True)
class PromoteConfig(Section):
    """The scores are those of log replay."""

    prefix = "promote."

    min_agents: int = ranged(100, 1, 10**12)  # scored, and shared with the champion's evaluation
    min_success: float = ranged(0.8, 0, 1)
    max_at_fault_collision: float = ranged(0.05, 0, 1)
