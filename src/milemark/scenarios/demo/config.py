"""Settings of the synthetic demo logs."""

from dataclasses import dataclass

from milemark.base.errors import check_range


@dataclass(frozen=True, kw_only=True)
class DemoConfig:
    scenes: int = 120  # ordinary ones; a few awkward ones come on top
    seed: int = 0

    def __post_init__(self) -> None:
        check_range("demo.scenes", self.scenes, 1, 1_000_000)
        check_range("demo.seed", self.seed, 0, 2**63 - 1)
