"""The rules by which a policy takes the champion's place. Each returns why not, or None."""

from collections.abc import Mapping

from milemark.base.errors import MilemarkError
from milemark.metrics.comparison import WORSE, Evaluation, compare
from milemark.metrics.rows import LOG_REPLAY
from milemark.settings.promotion import PromoteConfig


def misses_threshold(metrics: Mapping[str, float], config: PromoteConfig) -> str | None:
    """`metrics` are the evaluate stage's."""
    if not metrics.get("held_out"):
        return "its scores are not held out"
    if metrics["agents"] < config.min_agents:
        agents = f"{metrics['agents']:,.0f} agents"
        return f"it was scored on {agents}, and promote.min_agents is {config.min_agents:,}"
    success = metrics[f"{LOG_REPLAY}.success"]
    if success < config.min_success:
        limit = f"promote.min_success is {config.min_success:g}"
        return f"its success in log replay is {success:.3f}, and {limit}"
    at_fault = metrics[f"{LOG_REPLAY}.at_fault_collision"]
    if at_fault > config.max_at_fault_collision:
        limit = f"promote.max_at_fault_collision is {config.max_at_fault_collision:g}"
        return f"it is at fault for {at_fault:.3f} of the agents in log replay, and {limit}"
    return None


def falls_behind(champion: Evaluation, candidate: Evaluation, config: PromoteConfig) -> str | None:
    """Success in log replay must be no lower, and no mode clearly worse in success or at fault."""
    try:
        comparison = compare(champion, candidate)
    except MilemarkError as error:
        return f"it cannot be compared: {str(error).rstrip('.')}"
    if comparison["agents"] < config.min_agents:
        shared = f"{comparison['agents']:,} agents with {champion.label}"
        return f"it shares {shared}, and promote.min_agents is {config.min_agents:,}"
    for mode, figures in comparison["modes"].items():
        for name in ("success", "at_fault_collision"):
            own = figures[name]
            is_lower = (mode, name) == (LOG_REPLAY, "success") and own["difference"] < 0
            if is_lower or own["verdict"] == WORSE:
                return (
                    f"its {mode}.{name} is {own['b']:.3f} on the {own['agents']:,} agents that it "
                    f"shares with {champion.label}, which has {own['a']:.3f}"
                )
    return None
