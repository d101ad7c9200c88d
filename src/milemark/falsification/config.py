"""Settings of the failure search."""

from dataclasses import dataclass
from typing import Literal

from milemark.base.config import Section, ranged

Method = Literal["guided", "random"]


@dataclass(frozen=True, kw_only=True)
class SearchConfig(Section):
    rollouts: int = ranged(512, 1, 10**6)  # edited drives of each agent, at most
    method: Method = "guided"  # random draws the same edits without screening or mutating them
    seed: int = 0
    near_misses: bool = False  # also keep the nearest misses of agents without a failure
