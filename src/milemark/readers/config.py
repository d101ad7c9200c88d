"""Settings of the readers."""

from dataclasses import dataclass, field
from typing import Literal

from milemark.base.errors import check_range

HeadingUnit = Literal["auto", "radians", "degrees"]
Size = tuple[float, float, float]  # length, width, height


@dataclass(frozen=True, kw_only=True)
class AssumedSizes:
    """For Argoverse 2, which logs none."""

    vehicle: Size = (4.5, 1.9, 1.6)
    bus: Size = (11.5, 2.6, 3.2)
    cyclist: Size = (1.9, 0.7, 1.6)  # motorcycles and riderless bicycles too
    pedestrian: Size = (0.7, 0.7, 1.7)
    other: Size = (0.7, 0.7, 1.0)

    def __post_init__(self) -> None:
        for kind, size in vars(self).items():
            for metres in size:
                check_range(f"cache.assumed_sizes.{kind}", metres, 0.01, 100)


@dataclass(frozen=True, kw_only=True)
class NuplanConfig:
    windows: Literal["stride", "tags"] = "stride"  # one after another, or around tagged frames
    seconds: float = 15.0  # of a window
    stride: float = 15.0  # seconds between windows; by tags, the least between two of one tag
    lead: float = 3.0  # seconds of a window before its tagged frame
    map_margin: float = 120.0  # metres of map around the ego's path
    tokens: tuple[str, ...] = ()  # if any, the frames to cut windows around, in place of `windows`

    @property
    def is_anchored(self) -> bool:
        """Whether each window is cut around a chosen frame."""
        return self.windows == "tags" or bool(self.tokens)

    def __post_init__(self) -> None:
        check_range("cache.nuplan.seconds", self.seconds, 0.1, 600)
        check_range("cache.nuplan.stride", self.stride, 0.1, 10**6)
        check_range("cache.nuplan.lead", self.lead, 0, self.seconds if self.is_anchored else 600)
        check_range("cache.nuplan.map_margin", self.map_margin, 1, 2000)


@dataclass(frozen=True, kw_only=True)
class ReadConfig:
    readers: tuple[str, ...] = ()  # import paths of the user's own, which are asked first
    json_headings: HeadingUnit = "auto"  # GPUDrive JSON does not say which unit it uses
    assumed_sizes: AssumedSizes = field(default_factory=AssumedSizes)
    nuplan: NuplanConfig = field(default_factory=NuplanConfig)
