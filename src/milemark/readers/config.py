"""Settings of the readers."""

from dataclasses import dataclass
from typing import Literal

HeadingUnit = Literal["auto", "radians", "degrees"]


@dataclass(frozen=True, kw_only=True)
class ReadConfig:
    json_headings: HeadingUnit = "auto"  # GPUDrive JSON does not say which unit it uses
