"""Filter: infer the schema, apply the rules to each episode, and assign splits."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import asdict, replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from milemark.base.arrays import Array, owners, starts
from milemark.base.errors import MilemarkError
from milemark.base.files import write_json
from milemark.base.tables import write_table
from milemark.filters.splits import Split, assign_splits
from milemark.filters.verdict import Loss, Verdict, first_losses, survivors
from milemark.ledger.accounting import Contents, kept_rows, total_children
from milemark.ledger.reasons import Reason, Unit
from milemark.pipeline.output import Output
from milemark.store.episodes import Episodes, EpisodeStore
from milemark.store.selection import SELECTION_FILE
from milemark.store.traces import SELECTION, read_index, read_selection
from milemark.traces.config import TraceFilterConfig, TraceKeys
from milemark.traces.inference import describe_schema, infer_schema, usual_shapes
from milemark.traces.rows import episode_row
from milemark.traces.schema import Shapes, TraceSchema

# Split groups of traces: episodes with the same inputs and actions, which stay on one side. They
# are told by value. The bytes of two such records may differ, in the order of their keys, in their
# context or in their rewards.


def group_keys(shard: Episodes, schema: TraceSchema) -> Array:
    """Return int64 [episodes]: a hash of each one's inputs and actions."""
    columns = [shard.columns[key] for key in (*schema.inputs, schema.action)]
    words = [column.reshape(len(column), -1).view(np.uint32) for column in columns]
    table = np.concatenate(words, axis=1)
    digests = [
        hashlib.sha256(table[first:stop].data).digest()[:8]
        for first, stop in pairwise(starts(shard.steps).tolist())
    ]
    return np.frombuffer(b"".join(digests), "<i8")


def split_by_share(groups: Array, record_hashes: list[str], validation_share: float) -> list[Split]:
    """Return each episode's side. A group's name, which decides it, is its lowest record hash."""
    keys = groups.tolist()
    name_of: dict[int, str] = {}
    for key, record_hash in zip(keys, record_hashes, strict=True):
        name_of[key] = min(record_hash, name_of.get(key, record_hash))
    names = set(name_of.values())
    split_of = assign_splits(names, names, names, validation_share)
    return [split_of[name_of[key]] for key in keys]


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


SCHEMA_FILE = "schema.json"


class _Judged(NamedTuple):
    schema: TraceSchema
    losses: dict[int, Loss]  # by row of the index
    groups: Array  # int64 [rows]; it means nothing for an episode that is lost


def _judge_content(
    store: EpisodeStore, index: pa.Table, alive: Array, keys: TraceKeys, out: Output
) -> _Judged:
    """Infer the schema from the `alive` rows of the index, and hold their shards against it."""
    shard_of = index["shard"].to_numpy()
    signatures = store.about["signatures"]
    shapes = usual_shapes(signatures, np.bincount(shard_of[alive], minlength=len(signatures)))
    schema = infer_schema(shapes, keys)
    out.notes.append(describe_schema(schema, shapes))
    needed = {key: shapes[key] for key in (*schema.inputs, schema.action, schema.reward) if key}

    losses: dict[int, Loss] = {}
    groups = np.zeros(len(index), np.int64)
    actions: set[int] = set()  # the discrete ones that are taken
    order = np.argsort(shard_of, kind="stable")
    bounds = np.searchsorted(shard_of[order], np.arange(len(signatures) + 1))
    for number, signature in enumerate(signatures):
        rows = order[bounds[number] : bounds[number + 1]]
        if misfit := missing_key(signature, needed):
            losses |= dict.fromkeys(rows[alive[rows]].tolist(), misfit)
            continue
        shard = store.shard(number, needed)
        groups[rows] = group_keys(shard, schema)
        found = first_losses(by_value(shard, schema), alive[rows])
        losses |= {int(rows[episode]): loss for episode, loss in found.items()}
        if schema.is_discrete:
            kept_steps = np.repeat(survivors(found, len(rows)) & alive[rows], shard.steps)
            actions.update(np.unique(shard.columns[schema.action][kept_steps]).tolist())
    if len(actions) == 1:
        out.notes.append(
            f"{schema.action} is {min(actions)} in every step. There is nothing to learn, and a "
            "perfect accuracy means nothing."
        )
    if schema.is_discrete and not schema.classes:
        schema = replace(schema, classes=max({1, *actions}) + 1)
    return _Judged(schema, losses, groups)


def _overlaps(groups: Array, is_validation: Array, alive: Array) -> dict[int, Loss]:
    """Return a loss for each training episode that is in a validation episode's group."""
    overlaps = np.isin(groups, groups[alive & is_validation]) & alive & ~is_validation
    loss = Loss(Reason.OVERLAPS_VALIDATION, "a validation episode has the same inputs and actions")
    return dict.fromkeys(np.flatnonzero(overlaps).tolist(), loss)


def _advice(index: pa.Table, losses: dict[int, Loss], side: Array, min_steps: int) -> str:
    """Say what to change, when all the episodes in the mask `side` are lost."""
    reasons = {row: loss.reason for row, loss in losses.items() if side[row]}
    if not reasons or Reason.OVERLAPS_VALIDATION in reasons.values():
        return "What is in a validation source is never trained on. Give other sources."
    too_short = [row for row, reason in reasons.items() if reason is Reason.TOO_SHORT]
    if not too_short:
        return "Check the traces, and the keys under `traces`."
    longest = index["steps"].to_numpy()[too_short].max()
    return (
        f"The longest has {longest} steps and filter.min_steps is {min_steps}. Lower it with: "
        f"milemark run --set filter.min_steps={longest}"
    )


def _require_both_sides(
    index: pa.Table, losses: dict[int, Loss], min_steps: int, out: Output
) -> None:
    kept = survivors(losses, len(index))
    if not kept.any():
        raise out.nothing_left(Unit.EPISODE, _advice(index, losses, ~kept, min_steps))
    is_validation = index["validation"].to_numpy()
    if not is_validation.any():
        return
    for purpose, side in (("train on", ~is_validation), ("score on", is_validation)):
        if not kept[side].any():
            lines = [
                f"filter kept no episode to {purpose}.",
                *out.ledger.describe_losses(Unit.EPISODE),
                _advice(index, losses, side, min_steps),
            ]
            raise MilemarkError("\n".join(lines))


def _length_histogram(steps: Array) -> list[tuple[int, float]]:
    """Count episodes by length: exactly up to 16 steps, and then by the power of two below."""
    binned = np.where(steps <= 16, steps, 2 ** np.log2(np.maximum(steps, 1)).astype(int))
    lengths, counts = np.unique(binned, return_counts=True)
    return list(zip(lengths.tolist(), counts.tolist(), strict=True))


def select(
    episodes_folder: Path,
    index_file: Path,
    cache_ledger: Path,
    keys: TraceKeys,
    config: TraceFilterConfig,
    out: Output,
) -> None:
    cached = kept_rows(cache_ledger, Unit.EPISODE)
    out.ledger.expect(Unit.EPISODE, len(cached))
    out.ledger.expect(Unit.STEP, total_children(cached))
    index = read_index(index_file)
    steps = index["steps"].to_numpy()
    is_validation = index["validation"].to_numpy()
    out.curves["episodes_by_length"] = _length_histogram(steps)

    losses = first_losses(by_length(index, config.min_steps), np.ones(len(index), bool))
    groups = np.zeros(len(index), np.int64)
    alive = survivors(losses, len(index))
    if alive.any():
        judged = _judge_content(EpisodeStore(episodes_folder), index, alive, keys, out)
        write_json(out.folder / SCHEMA_FILE, asdict(judged.schema))
        groups = judged.groups
        losses |= judged.losses
        losses |= _overlaps(groups, is_validation, survivors(losses, len(index)))
    for row, episode in enumerate(index["id"].to_pylist()):
        reason, detail = losses.get(row, (None, ""))
        out.ledger.add(episode_row(episode, int(steps[row]), reason, detail))
    _require_both_sides(index, losses, config.min_steps, out)

    keep = survivors(losses, len(index))
    kept = index.filter(keep)
    if is_validation.any():
        splits = [Split.VALIDATION if held else Split.TRAIN for held in is_validation[keep]]
    else:
        splits = split_by_share(groups[keep], kept["content"].to_pylist(), config.validation_share)
    columns = [kept["id"], splits, kept["shard"], kept["steps"], groups[keep]]
    write_table(out.folder / SELECTION_FILE, pa.table(columns, schema=SELECTION))


def read_schema(path: Path) -> TraceSchema:
    return TraceSchema.from_json(json.loads(path.read_bytes()))


def reopen(folder: Path) -> Contents:
    selection = read_selection(folder / SELECTION_FILE)
    return Contents({Unit.EPISODE: selection["id"]}, pc.sum(selection["steps"]).as_py())
