"""Settings of the failure search."""

from dataclasses import dataclass
from typing import Literal, get_args

from milemark.base.errors import SettingError, check_range

Method = Literal["guided", "random"]


@dataclass(frozen=True, kw_only=True)
class SearchConfig:
    rollouts: int = 512  # edited drives of each agent, at most
    method: Method = "guided"  # random draws the same edits without screening or mutating them
    seed: int = 0
    near_misses: bool = False  # also keep the nearest misses of agents without a failure

    def __post_init__(self) -> None:
        check_range("rollouts", self.rollouts, 1, 10**6)
        if self.method not in get_args(Method):
            raise SettingError(f"The method is {self.method!r}, but must be guided or random.")
