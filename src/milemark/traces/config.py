"""Settings of the stages for traces."""

from dataclasses import dataclass, field

from milemark.base.errors import check_range
from milemark.learn.config import CloningConfig, MlpConfig


@dataclass(frozen=True, kw_only=True)
class TraceDemoConfig:
    episodes: int = 3000
    seed: int = 0

    def __post_init__(self) -> None:
        check_range("demo.episodes", self.episodes, 1, 10**8)
        check_range("demo.seed", self.seed, 0, 2**63 - 1)


@dataclass(frozen=True, kw_only=True)
class TraceKeys:
    action: str = "auto"  # inlining_decision, index_to_evict, action or priority: the first there
    reward: str = "auto"  # reward, if it is there
    mask: str = "auto"  # mask, if it has a value for each action; empty for none
    # These give the action away.
    ignore: tuple[str, ...] = (
        "inlining_default",
        "CategoricalProjectionNetwork_logits",
        "NormalProjectionNetwork_loc",
        "NormalProjectionNetwork_scale",
    )
    # These are known only after the decision: MLGO's labels and outcomes of whole episodes, and
    # further records of the action. The one that `action` names is still learned.
    hindsight: tuple[str, ...] = (
        "label",
        "policy_label",
        "loss",
        "regret",
        "horizon",
        "action",
        "executed_action",
    )


@dataclass(frozen=True, kw_only=True)
class TraceCacheConfig:
    max_failed_share: float = 0.1

    def __post_init__(self) -> None:
        check_range("cache.max_failed_share", self.max_failed_share, 0, 1)


@dataclass(frozen=True, kw_only=True)
class TraceFilterConfig:
    min_steps: int = 1
    validation_share: float = 0.2

    def __post_init__(self) -> None:
        check_range("filter.min_steps", self.min_steps, 1, 10**9)
        check_range("filter.validation_share", self.validation_share, 0, 1)


@dataclass(frozen=True, kw_only=True)
class TraceTrainConfig:
    network: MlpConfig = field(default_factory=MlpConfig)
    cloning: CloningConfig = field(default_factory=CloningConfig)
    input_penalty: float = 0.0  # of the group lasso that makes the network read few inputs

    def __post_init__(self) -> None:
        check_range("train.input_penalty", self.input_penalty, 0, 1)
