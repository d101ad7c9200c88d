"""Settings of the cache stage."""

from dataclasses import dataclass

from milemark.base.config import ranged
from milemark.features.config import FeatureConfig
from milemark.readers.config import ReadConfig


@dataclass(frozen=True, kw_only=True)
class CacheConfig(ReadConfig, FeatureConfig):
    max_failed_share: float = ranged(0.1, 0, 1)  # of scenes; a single failure is always tolerated
    limit: int = ranged(0, 0, 10**12)  # scenes to read of each side's sources; 0 for all
