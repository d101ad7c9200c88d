"""Settings of the filter stage."""

from dataclasses import dataclass, field
from typing import Literal

from milemark.base.errors import check_range
from milemark.filters.tags import check_tags


@dataclass(frozen=True, kw_only=True)
class SceneChoice:
    """Which scenes go on. An empty list chooses all."""

    min_future_steps: int = 1  # logged after the scene's present
    tags: tuple[str, ...] = ()  # any one of them
    locations: tuple[str, ...] = ()
    ids: tuple[str, ...] = ()
    min_ego_displacement: float = 0.0  # metres from its first position to its last
    lights: Literal["any", "with", "without"] = "any"
    count: int = 0  # at most this many of those; 0 for all
    share: float = 1.0  # of those

    def __post_init__(self) -> None:
        check_range("filter.scenes.min_ego_displacement", self.min_ego_displacement, 0, 10**9)
        check_range("filter.scenes.min_future_steps", self.min_future_steps, 0, 10**9)
        check_range("filter.scenes.count", self.count, 0, 10**12)
        check_range("filter.scenes.share", self.share, 0, 1)


@dataclass(frozen=True, kw_only=True)
class FilterConfig:
    """The choice of scenes, the limits on demonstrations and the split.

    The limits are inclusive. They never change who is evaluated.
    """

    scenes: SceneChoice = field(default_factory=SceneChoice)
    # Besides controlled agents: vehicles that appear late or wait at a light, and bare maps.
    also_learn_from: tuple[Literal["late", "waiting", "maps"], ...] = ()
    track_tags: tuple[str, ...] = ()  # learn only from tracks with one of these; empty for all
    min_steps: int = 3  # valid steps
    max_gap: int = 5  # invalid steps in a row, between valid ones
    max_speed: float = 60.0  # m/s, from successive positions
    max_acceleration: float = 10.0  # m/s2, from positions 0.5 s apart
    max_heading_jump: float = 90.0  # degrees between successive valid steps
    validation_share: float = 0.2  # of groups, where no validation source is given

    def __post_init__(self) -> None:
        check_tags("filter.track_tags", self.track_tags)
        check_range("filter.min_steps", self.min_steps, 1, 10**9)
        check_range("filter.max_gap", self.max_gap, 0, 10**9)
        check_range("filter.max_speed", self.max_speed, 0, 10**9)
        check_range("filter.max_acceleration", self.max_acceleration, 0, 10**9)
        check_range("filter.max_heading_jump", self.max_heading_jump, 0, 180)
        check_range("filter.validation_share", self.validation_share, 0, 1)
