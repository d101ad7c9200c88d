"""Settings of the stages for traces."""

from dataclasses import dataclass, field

from milemark.base.config import Section, ranged
from milemark.learn.config import CloningConfig, MlpConfig


@dataclass(frozen=True, kw_only=True)
class TraceDemoConfig(Section):
    prefix = "demo."

    episodes: int = ranged(3000, 1, 10**8)
    seed: int = ranged(0, 0, 2**63 - 1)


@dataclass(frozen=True, kw_only=True)
class TraceKeys(Section):
    prefix = "traces."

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
class TraceCacheConfig(Section):
    prefix = "cache."

    max_failed_share: float = ranged(0.1, 0, 1)


@dataclass(frozen=True, kw_only=True)
class TraceFilterConfig(Section):
    prefix = "filter."

    min_steps: int = ranged(1, 1, 10**9)
    validation_share: float = ranged(0.2, 0, 1)


@dataclass(frozen=True, kw_only=True)
class TraceTrainConfig(Section):
    prefix = "train."

    network: MlpConfig = field(default_factory=MlpConfig)
    cloning: CloningConfig = field(default=CloningConfig(updates=6000))
    input_penalty: float = ranged(0.01, 0, 1)  # weight of a group lasso on the inputs
