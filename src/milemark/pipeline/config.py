"""Settings of the rollout and evaluate stages."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from milemark.base.config import Section, ranged
from milemark.base.errors import SettingError
from milemark.drivers.lattice_config import LatticeConfig
from milemark.filters.tags import check_tags
from milemark.ledger.reasons import Reason


@dataclass(frozen=True, kw_only=True)
class RolloutConfig(Section):
    prefix = "rollout."

    episodes_per_track: int = ranged(2, 1, 256)
    noise: float = ranged(0.15, 0, 2)  # standard deviation added to the expert's actions
    max_episodes: int = ranged(40_000, 1, 10**9)  # tracks beyond this are counted as not_sampled
    max_maps: int = ranged(2000, 0, 10**9)  # on which the route task generates traffic; likewise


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
class EvaluateConfig(Section):
    """Which agents an evaluation drives, and how. They are the keys `evaluate.*` of params.yaml.

    Example::

        settings = milemark.EvaluateConfig(track_tags=("left",), endurance_worlds=0)
        scores = milemark.evaluate(scenes, "idm", settings=settings)
    """

    prefix = "evaluate."

    max_scenes: int = ranged(2000, 1, 10**9)  # scenes beyond this are counted as not_sampled
    agents: Literal["controlled", "ego"] = "controlled"
    endurance_worlds: int = ranged(100, 0, 10**5)  # of generated traffic; 0 skips endurance
    track_tags: tuple[str, ...] = ()  # drive only the agents with one of these; empty for all
    tracks: tuple[str, ...] = ()  # drive only these, each as SCENE/AGENT; empty for all
    report_failures: int = ranged(40, 0, 1000)  # that the report can play, the worst first
    search_agents: int = ranged(16, 0, 1000)  # agents searched for avoidable crashes
    lattice: LatticeConfig = field(default_factory=LatticeConfig)  # also of the shield

    def __post_init__(self) -> None:
        super().__post_init__()
        check_tags("evaluate.track_tags", self.track_tags)

    @property
    def slice(self) -> Slice:
        return Slice(self.track_tags, self.tracks)
