"""The rules for which episodes of traces are fit to learn from."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from milemark.base.arrays import Array, owners, starts
from milemark.filters.verdict import Loss, Verdict
from milemark.ledger.reasons import Reason
from milemark.store.episodes import Episodes
from milemark.traces.schema import Shapes, TraceSchema

MAX_CLASSES = 4096


def by_length(index: pa.Table, min_steps: int) -> list[Verdict]:
    """Judge the rows of the cache's index, which needs no shard."""
    steps = index["steps"].to_numpy()
    ragged = index["ragged"]
    return [
        Verdict(steps > 0, Reason.EMPTY_RECORD, lambda _: "it has no steps"),
        Verdict(pc.equal(ragged, "").to_numpy(), Reason.RAGGED, lambda row: ragged[row].as_py()),
        Verdict(
            steps >= min_steps,
            Reason.TOO_SHORT,
            lambda row: f"it has {steps[row]} steps and filter.min_steps is {min_steps}",
        ),
    ]


def missing_key(signature: Shapes, needed: Shapes) -> Loss | None:
    """Return why the episodes of a shard with this signature do not fit, if they do not."""
    for key, shape in needed.items():
        if key not in signature:
            return Loss(Reason.MISSING_KEY, f"it lacks {key}")
        if tuple(signature[key]) != shape:
            return Loss(Reason.MISSING_KEY, f"its {key} is {signature[key]}, not {list(shape)}")
    return None


def by_value(shard: Episodes, schema: TraceSchema) -> Iterator[Verdict]:
    """Judge the rewards and actions of a shard's episodes."""
    episode_of = owners(starts(shard.steps))
    action = shard.columns[schema.action]

    def verdict(good: Array, reason: Reason, detail: str) -> Verdict:
        is_bad_step = ~good.reshape(len(episode_of), -1).all(axis=1)
        bad = np.bincount(episode_of[is_bad_step], minlength=len(shard.ids))
        return Verdict(bad == 0, reason, lambda episode: f"{detail} in {bad[episode]} of its steps")

    if schema.reward:
        finite = np.isfinite(shard.columns[schema.reward])
        yield verdict(finite, Reason.NON_FINITE_REWARD, f"{schema.reward} is not finite")
    if not schema.is_discrete:
        yield verdict(np.isfinite(action), Reason.BAD_ACTION, f"{schema.action} is not finite")
        return
    last_class = (schema.classes or MAX_CLASSES) - 1
    in_range = (action >= 0) & (action <= last_class)
    yield verdict(in_range, Reason.BAD_ACTION, f"{schema.action} is outside 0 to {last_class}")
    if schema.mask:
        allowed = shard.columns[schema.mask][np.arange(len(action)), action.clip(0, last_class)]
        yield verdict(allowed != 0, Reason.BAD_ACTION, f"{schema.mask} forbids the action")
