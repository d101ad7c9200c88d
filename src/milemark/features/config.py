"""Settings of the feature builders."""

from dataclasses import dataclass, fields
from typing import Literal

from milemark.base.errors import SettingError, check_range

DEFAULT = ("ego_history", "agents", "vector_map", "signals", "ego_future")
BUILT_IN = (*DEFAULT, "route", "lanes", "drivable_area", "agents_future")
TARGETS = ("ego_future", "agents_future")  # the built-in builders that read the future


@dataclass(frozen=True, kw_only=True)
class FeatureConfig:
    features: tuple[str, ...] = DEFAULT  # of BUILT_IN, or module:function
    samples: Literal["ego", "demonstrations"] = "ego"  # the agents that features are built around
    anchor_step: int = 10  # the first step that is "now"
    anchor_stride: int = 0  # steps to each further anchor; 0 for none
    history_steps: int = 10  # before the anchor
    future_steps: int = 80  # after the anchor
    max_agents: int = 32
    max_segments: int = 256
    segment_length: float = 10.0  # metres, at most
    segment_tolerance: float = 0.1  # metres between a segment and the line that it stands for
    max_signals: int = 16
    max_lanes: int = 64
    radius: float = 80.0  # metres
    area_cells: int = 64  # along each side of the raster `drivable_area`
    area_cell_size: float = 1.0  # metres

    def __post_init__(self) -> None:
        for name in self.features:
            if name not in BUILT_IN and ":" not in name:
                raise SettingError(
                    f"cache.features names {name}, which is neither module:function nor one of "
                    f"{', '.join(BUILT_IN)}."
                )
        if len(set(self.features)) < len(self.features):
            raise SettingError("cache.features names a builder twice.")
        check_range("cache.anchor_step", self.anchor_step, 0, 10**6)
        check_range("cache.anchor_stride", self.anchor_stride, 0, 10**6)
        check_range("cache.history_steps", self.history_steps, 0, 1000)
        check_range("cache.future_steps", self.future_steps, 1, 1000)
        check_range("cache.max_agents", self.max_agents, 1, 1024)
        check_range("cache.max_segments", self.max_segments, 1, 16384)
        check_range("cache.max_signals", self.max_signals, 1, 1024)
        check_range("cache.max_lanes", self.max_lanes, 1, 1024)
        check_range("cache.radius", self.radius, 1, 2000)
        check_range("cache.segment_length", self.segment_length, 0.5, 1000)
        check_range("cache.segment_tolerance", self.segment_tolerance, 0, 10)
        check_range("cache.area_cells", self.area_cells, 1, 512)
        check_range("cache.area_cell_size", self.area_cell_size, 0.05, 10)

    def only_features(self) -> "FeatureConfig":
        """Return these settings without those that a subclass adds."""
        return FeatureConfig(**{f.name: getattr(self, f.name) for f in fields(FeatureConfig)})

    def anchors(self, steps: int) -> range:
        """Return the steps that are "now" in a scene of so many steps.

        There is always one, so that a scene that ends before it is still accounted for.
        """
        stop = max(steps, self.anchor_step + 1) if self.anchor_stride else self.anchor_step + 1
        return range(self.anchor_step, stop, self.anchor_stride or 1)
