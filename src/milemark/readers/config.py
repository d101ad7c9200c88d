"""Settings of the readers."""

from dataclasses import dataclass, field
from typing import Literal

from milemark.base.config import Section, ranged
from milemark.base.errors import check_range

HeadingUnit = Literal["auto", "radians", "degrees"]


@dataclass(frozen=True, kw_only=True)
class AssumedSizes(Section):
    """Length, width and height in metres, for Argoverse 2, which logs none."""

    prefix = "cache.assumed_sizes."

    vehicle: tuple[float, float, float] = ranged((4.5, 1.9, 1.6), 0.01, 100)
    bus: tuple[float, float, float] = ranged((11.5, 2.6, 3.2), 0.01, 100)
    cyclist: tuple[float, float, float] = ranged((1.9, 0.7, 1.6), 0.01, 100)  # motorcycles too
    pedestrian: tuple[float, float, float] = ranged((0.7, 0.7, 1.7), 0.01, 100)
    other: tuple[float, float, float] = ranged((0.7, 0.7, 1.0), 0.01, 100)


@dataclass(frozen=True, kw_only=True)
class NuplanConfig(Section):
    prefix = "cache.nuplan."

    windows: Literal["stride", "tags"] = "stride"  # one after another, or around tagged frames
    seconds: float = ranged(15.0, 0.1, 600)  # of a window
    stride: float = ranged(15.0, 0.1, 10**6)  # seconds between windows (by tags, the least)
    lead: float = ranged(3.0, 0, 600)  # seconds of a window before its tagged frame
    map_margin: float = ranged(120.0, 1, 2000)  # metres of map around the ego's path
    tokens: tuple[str, ...] = ()  # if any, the frames to cut windows around, in place of `windows`

    @property
    def is_anchored(self) -> bool:
        """Whether each window is cut around a chosen frame."""
        return self.windows == "tags" or bool(self.tokens)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.is_anchored:
            check_range("cache.nuplan.lead", self.lead, 0, self.seconds)


@dataclass(frozen=True, kw_only=True)
class ReadConfig(Section):
    """The readers' settings. In params.yaml, they are keys of `cache`.

    Example::

        scenes = milemark.read("csv-logs", ReadConfig(readers=("csv_reader",)))
    """

    prefix = "cache."

    readers: tuple[str, ...] = ()  # import paths of the user's own, which are asked first
    json_headings: HeadingUnit = "auto"  # GPUDrive JSON does not say which unit it uses
    assumed_sizes: AssumedSizes = field(default_factory=AssumedSizes)
    nuplan: NuplanConfig = field(default_factory=NuplanConfig)
