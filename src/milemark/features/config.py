"""Settings of the feature builders."""

from dataclasses import dataclass, fields
from typing import Literal

from milemark.base.config import Section, ranged
from milemark.base.errors import SettingError

DEFAULT = ("ego_history", "agents", "vector_map", "signals", "ego_future")
BUILT_IN = (*DEFAULT, "route", "lanes", "drivable_area", "agents_future")
TARGETS = ("ego_future", "agents_future")  # the built-in builders that read the future


@dataclass(frozen=True, kw_only=True)
class FeatureConfig(Section):
    """Which features are built, and their sizes. In params.yaml, they are keys of `cache`.

    Example::

        config = milemark.FeatureConfig(features=("ego_history", "agents"), max_agents=16)
    """

    prefix = "cache."

    features: tuple[str, ...] = DEFAULT  # of BUILT_IN, or module:function
    samples: Literal["ego", "demonstrations"] = "ego"  # the agents that features are built around
    anchor_step: int = ranged(10, 0, 10**6)  # the first step that is "now"
    anchor_stride: int = ranged(0, 0, 10**6)  # steps to each further anchor; 0 for none
    history_steps: int = ranged(10, 0, 1000)  # before the anchor
    future_steps: int = ranged(80, 1, 1000)  # after the anchor
    max_agents: int = ranged(32, 1, 1024)
    max_segments: int = ranged(1024, 1, 16384)
    segment_length: float = ranged(40.0, 0.5, 1000)  # metres, at most
    segment_tolerance: float = ranged(0.2, 0, 10)  # metres between a segment and its line
    max_signals: int = ranged(16, 1, 1024)
    max_lanes: int = ranged(64, 1, 1024)
    radius: float = ranged(80.0, 1, 2000)  # metres
    area_cells: int = ranged(64, 1, 512)  # along each side of the raster `drivable_area`
    area_cell_size: float = ranged(1.0, 0.05, 10)  # metres

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in self.features:
            if name not in BUILT_IN and ":" not in name:
                raise SettingError(
                    f"cache.features names {name}, which is neither module:function nor one of "
                    f"{', '.join(BUILT_IN)}."
                )
        if len(set(self.features)) < len(self.features):
            raise SettingError("cache.features names a builder twice.")

    def only_features(self) -> "FeatureConfig":
        """Return these settings without those that a subclass adds."""
        return FeatureConfig(**{f.name: getattr(self, f.name) for f in fields(FeatureConfig)})

    def anchors(self, steps: int) -> range:
        """Return the steps that are "now" in a scene of so many steps.

        There is always one, so that a scene that ends before it is still accounted for.
        """
        stop = max(steps, self.anchor_step + 1) if self.anchor_stride else self.anchor_step + 1
        return range(self.anchor_step, stop, self.anchor_stride or 1)
