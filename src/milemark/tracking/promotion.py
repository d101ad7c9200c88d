"""The rules by which a policy takes the champion's place."""

from collections.abc import Mapping
from typing import Any

from milemark.base.errors import MilemarkError
from milemark.metrics.comparison import Evaluation, clearly_worse, compare
from milemark.metrics.rows import LOG_REPLAY
from milemark.settings.sections import PromoteConfig

_GUARDED = ("success", "at_fault_collision")


def misses_threshold(metrics: Mapping[str, float], config: PromoteConfig) -> str | None:
    """Return the threshold that the evaluate stage's `metrics` miss, if any."""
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


def meets_thresholds(metrics: Mapping[str, float]) -> str:
    """Say on which figures a policy without a rival is promoted."""
    success, at_fault = (metrics[f"{LOG_REPLAY}.{name}"] for name in _GUARDED)
    return (
        f"there was no champion, and in log replay on {metrics['agents']:,.0f} agents its success "
        f"is {success:.3f} and its at_fault_collision {at_fault:.3f}"
    )


def _figures(comparison: dict[str, Any]) -> str:
    shown = {f"{LOG_REPLAY}.{name}": comparison["modes"][LOG_REPLAY][name] for name in _GUARDED}
    return ", ".join(
        f"{name} {own['b']:.3f} against {own['a']:.3f}"
        for name, own in (shown | comparison["trials"]).items()
        if own["agents"]
    )


def challenge(
    champion: Evaluation, candidate: Evaluation, config: PromoteConfig
) -> tuple[bool, str]:
    """Return whether a candidate takes the champion's place, and on which figures or why not.

    Its success in log replay must be no lower. It must not be clearly worse in any mode's success
    or share at fault, in the braking test, or in endurance.
    """
    try:
        comparison = compare(champion, candidate)
    except MilemarkError as error:
        return False, incomparable(error)
    shared = f"{comparison['agents']:,} agents"
    if comparison["agents"] < config.min_agents:
        limit = f"promote.min_agents is {config.min_agents:,}"
        return False, f"it shares {shared} with {champion.label}, and {limit}"
    beside = f"beside {champion.label} on {shared}"
    success = comparison["modes"][LOG_REPLAY]["success"]
    if success["difference"] < 0:
        figures = f"{success['b']:.3f} against {success['a']:.3f}"
        return False, f"{beside}, its {LOG_REPLAY}.success is {figures}"
    if worse := clearly_worse(comparison, _GUARDED):
        return False, f"{beside}, it is clearly worse: {'; '.join(worse)}"
    return True, f"{beside}, it has {_figures(comparison)}"


def incomparable(error: MilemarkError) -> str:
    return (
        f"it cannot be compared with the champion. {error} To start anew, delete the alias "
        "champion in MLflow"
    )
