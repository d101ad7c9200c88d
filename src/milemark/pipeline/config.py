"""Settings of the rollout and evaluate stages."""

from dataclasses import dataclass
from typing import Literal

from milemark.base.errors import check_range
from milemark.filters.tags import check_tags


@dataclass(frozen=True, kw_only=True)
class RolloutConfig:
    episodes_per_track: int = 4
    noise: float = 0.3  # standard deviation added to the expert's actions, which span +-1
    max_episodes: int = 40_000  # tracks beyond this are counted as not_sampled
    max_maps: int = 2000  # on which the route task generates traffic; likewise

    def __post_init__(self) -> None:
        check_range("rollout.max_maps", self.max_maps, 0, 10**9)
        check_range("rollout.episodes_per_track", self.episodes_per_track, 1, 256)
        check_range("rollout.noise", self.noise, 0, 2)
        check_range("rollout.max_episodes", self.max_episodes, 1, 10**9)


@dataclass(frozen=True, kw_only=True)
class EvaluateConfig:
    max_scenes: int = 2000  # scenes beyond this are counted as not_sampled
    agents: Literal["controlled", "ego"] = "controlled"
    endurance_worlds: int = 100  # of generated traffic, on the route task; 0 leaves endurance out
    track_tags: tuple[str, ...] = ()  # drive only the agents with one of these; empty for all
    report_failures: int = 40  # that the report can play, the worst first

    def __post_init__(self) -> None:
        check_tags("evaluate.track_tags", self.track_tags)
        check_range("evaluate.report_failures", self.report_failures, 0, 1000)
        check_range("evaluate.endurance_worlds", self.endurance_worlds, 0, 10**5)
        check_range("evaluate.max_scenes", self.max_scenes, 1, 10**9)
