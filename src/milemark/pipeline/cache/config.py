"""Settings of the cache stage."""

from dataclasses import dataclass

from milemark.base.errors import check_range
from milemark.features.config import FeatureConfig
from milemark.readers.config import ReadConfig


@dataclass(frozen=True, kw_only=True)
class CacheConfig(ReadConfig, FeatureConfig):
    max_failed_share: float = 0.1  # of scenes; a single failure is always tolerated
    limit: int = 0  # scenes to read of the sources, and as many of the validation; 0 for all

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("cache.max_failed_share", self.max_failed_share, 0, 1)
        check_range("cache.limit", self.limit, 0, 10**12)
