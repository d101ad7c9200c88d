"""Settings of the synthetic demo logs."""

from dataclasses import dataclass

from milemark.base.config import Section, ranged


@dataclass(frozen=True, kw_only=True)
class DemoConfig(Section):
    prefix = "demo."

    scenes: int = ranged(120, 1, 1_000_000)  # ordinary ones; a few awkward ones come on top
    seed: int = ranged(0, 0, 2**63 - 1)
