"""Settings of the filter stage."""

from dataclasses import dataclass

from milemark.errors import check_range


@dataclass(frozen=True, kw_only=True)
class FilterConfig:
    """Every limit is inclusive. They choose demonstrations, and never who is evaluated."""

    min_steps: int = 3  # valid steps
    max_gap: int = 5  # invalid steps in a row, between valid ones
    max_speed: float = 60.0  # m/s, from successive positions
    max_acceleration: float = 10.0  # m/s2, from positions 0.5 s apart
    max_heading_jump: float = 90.0  # degrees between successive valid steps
    validation_share: float = 0.2  # of groups, where no validation source is given

    def __post_init__(self) -> None:
        check_range("filter.min_steps", self.min_steps, 1, 10**9)
        check_range("filter.max_gap", self.max_gap, 0, 10**9)
        check_range("filter.max_speed", self.max_speed, 0, 10**9)
        check_range("filter.max_acceleration", self.max_acceleration, 0, 10**9)
        check_range("filter.max_heading_jump", self.max_heading_jump, 0, 180)
        check_range("filter.validation_share", self.validation_share, 0, 1)
