"""Settings of the rollout and evaluate stages."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from milemark.base.errors import SettingError, check_range
from milemark.drivers.lattice_config import LatticeConfig
from milemark.filters.tags import check_tags
from milemark.ledger.reasons import Reason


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


class Slice(NamedTuple):
    """The settings of `evaluate` that choose only some agents. An empty one chooses all."""

    track_tags: tuple[str, ...] = ()
    tracks: tuple[str, ...] = ()

    def loss(self, track: str, tags: Collection[str]) -> tuple[Reason, str] | None:
        """Return why a track with these tags is left out, if it is."""
        if self.tracks and track not in self.tracks:
            return Reason.ID_NOT_CHOSEN, "it is not among evaluate.tracks"
        if self.track_tags and set(self.track_tags).isdisjoint(tags):
            return Reason.TAG_NOT_CHOSEN, "it has none of evaluate.track_tags"
        return None

    def settings(self) -> dict[str, list[str]]:
        """Return those that are set, by their names in params.yaml."""
        return {f"evaluate.{name}": sorted(own) for name, own in self._asdict().items() if own}

    def check_driven(self, driven: Collection[str]) -> None:
        """Refuse a track that was asked for by its id and was not driven."""
        for track in self.tracks:
            if track not in driven:
                raise SettingError(
                    f"evaluate.tracks names {track!r}, which is not among the agents to drive. "
                    "Give the SCENE/AGENT of a controlled agent in an evaluated scene."
                )


@dataclass(frozen=True, kw_only=True)
class EvaluateConfig:
    max_scenes: int = 2000  # scenes beyond this are counted as not_sampled
    agents: Literal["controlled", "ego"] = "controlled"
    endurance_worlds: int = 100  # of generated traffic, on the route task; 0 leaves endurance out
    track_tags: tuple[str, ...] = ()  # drive only the agents with one of these; empty for all
    tracks: tuple[str, ...] = ()  # drive only these, each as SCENE/AGENT; empty for all
    report_failures: int = 40  # that the report can play, the worst first
    search_agents: int = 0  # that a run searches for avoidable crashes, for its report
    lattice: LatticeConfig = field(default_factory=LatticeConfig)  # also of the shield

    def __post_init__(self) -> None:
        check_tags("evaluate.track_tags", self.track_tags)
        check_range("evaluate.report_failures", self.report_failures, 0, 1000)
        check_range("evaluate.search_agents", self.search_agents, 0, 1000)
        check_range("evaluate.endurance_worlds", self.endurance_worlds, 0, 10**5)
        check_range("evaluate.max_scenes", self.max_scenes, 1, 10**9)

    @property
    def slice(self) -> Slice:
        return Slice(self.track_tags, self.tracks)
