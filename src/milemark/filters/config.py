"""Settings of the filter stage."""

from dataclasses import dataclass, field
from typing import Literal

from milemark.base.config import Section, ranged
from milemark.filters.tags import check_tags


@dataclass(frozen=True, kw_only=True)
class SceneChoice(Section):
    """Which scenes go on. An empty list chooses all."""

    prefix = "filter.scenes."

    min_future_steps: int = ranged(1, 0, 10**9)  # logged after the scene's present
    tags: tuple[str, ...] = ()  # any one of them
    locations: tuple[str, ...] = ()
    ids: tuple[str, ...] = ()
    min_ego_displacement: float = ranged(0.0, 0, 10**9)  # metres, from first to last position
    lights: Literal["any", "with", "without"] = "any"
    count: int = ranged(0, 0, 10**12)  # at most this many of those; 0 for all
    share: float = ranged(1.0, 0, 1)  # of those


@dataclass(frozen=True, kw_only=True)
class FilterConfig(Section):
    """The choice of scenes, the limits on demonstrations and the split.

    The limits are inclusive. They never change who is evaluated.
    """

    prefix = "filter."

    scenes: SceneChoice = field(default_factory=SceneChoice)
    # Besides controlled agents: vehicles that appear late or wait at a light, and bare maps.
    also_learn_from: tuple[Literal["late", "waiting", "maps"], ...] = ("late", "waiting", "maps")
    track_tags: tuple[str, ...] = ()  # learn only from tracks with one of these; empty for all
    min_steps: int = ranged(3, 1, 10**9)  # valid steps
    max_gap: int = ranged(5, 0, 10**9)  # invalid steps in a row, between valid ones
    max_speed: float = ranged(60.0, 0, 10**9)  # m/s, from successive positions
    max_acceleration: float = ranged(10.0, 0, 10**9)  # m/s2, from positions 0.5 s apart
    max_heading_jump: float = ranged(90.0, 0, 180)  # degrees between successive valid steps
    validation_share: float = ranged(0.2, 0, 1)  # of groups, where no validation source is given

    def __post_init__(self) -> None:
        super().__post_init__()
        check_tags("filter.track_tags", self.track_tags)
