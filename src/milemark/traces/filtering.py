"""Filter: infer the schema, apply the rules to each episode, and assign splits."""

import difflib
import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from milemark.base.arrays import Array, owners, starts
from milemark.base.errors import MilemarkError
from milemark.base.files import write_json
from milemark.base.tables import read_table, write_table
from milemark.filters.splits import Split, assign_splits
from milemark.filters.verdict import Loss, Verdict, first_losses, survivors
from milemark.ledger.accounting import Contents, Row, kept_rows, total_children
from milemark.ledger.reasons import Reason, Unit
from milemark.pipeline.output import Output
from milemark.store.episodes import Episodes, EpisodeStore
from milemark.store.selection import SELECTION_FILE
from milemark.store.traces import TRACE_SELECTION, VERSION
from milemark.traces.config import TraceFilterConfig, TraceKeys
from milemark.traces.schema import TraceSchema

SCHEMA_FILE = "schema.json"
ACTIONS = ("inlining_decision", "index_to_evict", "action")
MAX_CLASSES = 4096

Shapes = dict[str, tuple[str, int]]


def usual_shapes(signatures: list[Shapes], episodes: Array) -> Shapes:
    """The keys that half of the episodes or more have, each in its most common form."""
    forms: dict[str, Counter[tuple[str, int]]] = {}
    for signature, count in zip(signatures, episodes.tolist(), strict=True):
        for key, (kind, width) in signature.items():
            forms.setdefault(key, Counter())[kind, width] += count
    return {
        key: seen.most_common(1)[0][0]
        for key, seen in sorted(forms.items())
        if 2 * seen.total() >= episodes.sum()
    }


def _named(
    setting: str, name: str, usual: tuple[str, ...], shapes: Shapes, *, required: bool = False
) -> str:
    found = next((key for key in (usual if name == "auto" else [name]) if key in shapes), "")
    if not found and (required or name not in ("auto", "")):
        near = "".join(
            f" Did you mean {key}?" for key in difflib.get_close_matches(name, shapes, 1)
        )
        raise MilemarkError(
            f"traces.{setting} is {name!r}, but most traces have no such numeric "
            f"key.{near} They have: "
            f"{', '.join(shapes)}. Name one with: milemark run --set traces.{setting}=KEY"
        )
    return found


def infer_schema(shapes: Shapes, keys: TraceKeys, out: Output) -> TraceSchema:
    """`classes` is known only if there is a mask."""
    numeric = {
        key: shape
        for key, shape in shapes.items()
        if shape[0] in ("int64", "float32") and shape[1] > 0
    }
    action, reward = (
        _named("action", keys.action, ACTIONS, numeric, required=True),
        _named("reward", keys.reward, ("reward",), numeric),
    )
    discrete, mask = numeric[action][0] == "int64", _named("mask", keys.mask, ("mask",), numeric)
    if discrete and numeric[action][1] != 1:
        raise MilemarkError(
            f"The action {action} has {numeric[action][1]} integers a step. A discrete one "
            "must have one."
        )
    mask = mask if discrete and mask and numeric[mask][1] > 1 else ""
    inputs = {
        key: shape
        for key, shape in numeric.items()
        if key == mask or key not in (action, reward, *keys.ignore)
    }
    if not inputs:
        raise MilemarkError(
            "The traces have nothing to learn from but the action and the reward. Check "
            "traces.ignore."
        )
    forms = Counter(f"{kind}[{width}]" if width > 1 else kind for kind, width in inputs.values())
    unused = [key for key in shapes if key not in (*inputs, action, reward)]
    out.notes.append(
        f"The action is {action} ({'discrete' if discrete else 'continuous'}), the reward "
        f"{reward or 'absent'}"
        f"{mask and f', the action mask {mask}'}. Inputs: "
        f"{', '.join(f'{n} {form}' for form, n in forms.items())}."
        + (f" Not read: {', '.join(unused)}." if unused else "")
    )
    return TraceSchema(
        inputs, action, numeric[action], reward, mask, numeric[mask][1] if mask else 0
    )


def _by_value(shard: Episodes, schema: TraceSchema) -> Iterator[Verdict]:
    owner, action = owners(starts(shard.steps)), shard.columns[schema.action]

    def verdict(good: Array, reason: Reason, detail: str) -> Verdict:
        bad = np.bincount(
            owner[~good.reshape(len(owner), -1).all(axis=1)], minlength=len(shard.ids)
        )
        return Verdict(bad == 0, reason, lambda episode: f"{detail} in {bad[episode]} of its steps")

    if schema.reward:
        yield verdict(
            np.isfinite(shard.columns[schema.reward]),
            Reason.NON_FINITE_REWARD,
            f"{schema.reward} is not finite",
        )
    if not schema.is_discrete:
        yield verdict(np.isfinite(action), Reason.BAD_ACTION, f"{schema.action} is not finite")
        return
    classes = schema.classes or MAX_CLASSES
    yield verdict(
        (action >= 0) & (action < classes),
        Reason.BAD_ACTION,
        f"{schema.action} is outside 0 to {classes - 1}",
    )
    if schema.mask:
        allowed = (
            shard.columns[schema.mask][np.arange(len(action)), action.clip(0, classes - 1)] != 0
        )
        yield verdict(allowed, Reason.BAD_ACTION, f"{schema.mask} forbids the action")


def _by_content(
    store: EpisodeStore, index: pa.Table, losses: dict[int, Loss], keys: TraceKeys, out: Output
) -> TraceSchema:
    """Add the losses that take the schema or the values to find."""
    shard_of, signatures = index["shard"].to_numpy(), store.about["signatures"]
    alive = survivors(losses, len(index))
    shapes = usual_shapes(signatures, np.bincount(shard_of[alive], minlength=len(signatures)))
    schema, largest = infer_schema(shapes, keys, out), 1
    needed = {key: shapes[key] for key in (*schema.inputs, schema.action, schema.reward) if key}
    order = np.argsort(shard_of, kind="stable")
    bounds = np.searchsorted(shard_of[order], np.arange(len(signatures) + 1))
    for number, signature in enumerate(signatures):
        rows = order[bounds[number] : bounds[number + 1]]
        if wrong := [
            key for key, shape in needed.items() if tuple(signature.get(key, ())) != shape
        ]:
            key = wrong[0]
            detail = (
                f"its {key} is {signature[key]}, not {list(needed[key])}"
                if key in signature
                else f"it lacks {key}"
            )
            losses |= dict.fromkeys(rows[alive[rows]].tolist(), Loss(Reason.MISSING_KEY, detail))
            continue
        shard = store.shard(number, [schema.action, schema.reward, schema.mask])
        found = first_losses(_by_value(shard, schema), alive[rows])
        losses |= {int(rows[episode]): loss for episode, loss in found.items()}
        kept = np.repeat(survivors(found, len(rows)) & alive[rows], shard.steps)
        largest = max(
            largest,
            int(shard.columns[schema.action][kept].max(initial=1)) if schema.is_discrete else 1,
        )
    return replace(schema, classes=(schema.classes or largest + 1) * schema.is_discrete)


def _splits(index: pa.Table, has_validation: bool, share: float) -> list[Split]:
    if not has_validation:
        groups = set(index["content"].to_pylist())
        split_of = assign_splits(groups, groups, groups, share)
        return [split_of[group] for group in index["content"].to_pylist()]
    splits = [Split.VALIDATION if held else Split.TRAIN for held in index["validation"].to_pylist()]
    for side in {Split.TRAIN, Split.VALIDATION} - set(splits):
        raise MilemarkError(
            f"filter kept no episode on the {side} side. `milemark ledger` says why."
        )
    return splits


def select(
    episodes_folder: Path,
    index_file: Path,
    cache_ledger: Path,
    keys: TraceKeys,
    config: TraceFilterConfig,
    out: Output,
) -> None:
    cached, index = kept_rows(cache_ledger, Unit.EPISODE), read_table(index_file, VERSION)
    out.ledger.expect(Unit.EPISODE, len(cached))
    out.ledger.expect(Unit.STEP, total_children(cached))
    steps, ragged, least = index["steps"].to_numpy(), index["ragged"], config.min_steps
    rules = [
        Verdict(steps > 0, Reason.EMPTY_RECORD, lambda _: "it has no steps"),
        Verdict(pc.equal(ragged, "").to_numpy(), Reason.RAGGED, lambda e: ragged[e].as_py()),
        Verdict(
            steps >= least,
            Reason.TOO_SHORT,
            lambda e: f"it has {steps[e]} steps and filter.min_steps is {least}",
        ),
    ]
    losses = first_losses(rules, np.ones(len(index), bool))
    out.curves["episodes_by_length"] = list(
        zip(*(a.tolist() for a in np.unique(_length_bin(steps), return_counts=True)), strict=True)
    )
    if len(losses) < len(index):
        write_json(
            out.folder / SCHEMA_FILE,
            asdict(_by_content(EpisodeStore(episodes_folder), index, losses, keys, out)),
        )
    for row, (episode, count) in enumerate(
        zip(index["id"].to_pylist(), steps.tolist(), strict=True)
    ):
        reason, detail = losses.get(row, (None, ""))
        out.ledger.add(
            Row(
                Unit.EPISODE,
                episode,
                episode.rpartition("#")[0],
                reason,
                detail,
                count,
            )
        )
    if len(losses) == len(index):
        longest = steps[pc.equal(ragged, "").to_numpy()].max(initial=0)
        advice = (
            f"The longest has {longest} steps and filter.min_steps is {least}. Lower it with: "
            f"milemark run --set filter.min_steps={longest}"
        )
        raise out.nothing_left(
            Unit.EPISODE,
            advice if 0 < longest < least else "Check the traces, and the keys under `traces`.",
        )
    kept = index.filter(survivors(losses, len(index)))
    splits = _splits(kept, pc.any(index["validation"]).as_py(), config.validation_share)
    write_table(
        out.folder / SELECTION_FILE,
        pa.table([kept["id"], splits, kept["shard"], kept["steps"]], schema=TRACE_SELECTION),
    )


def _length_bin(steps: Array) -> Array:
    """Exact up to 16, and then the power of two below."""
    return np.where(steps <= 16, steps, 2 ** np.log2(np.maximum(steps, 1)).astype(int))


def read_schema(path: Path) -> TraceSchema:
    return TraceSchema.from_json(json.loads(path.read_bytes()))


def reopen(folder: Path) -> Contents:
    selection = read_table(folder / SELECTION_FILE, VERSION)
    return Contents({Unit.EPISODE: selection["id"]}, pc.sum(selection["steps"]).as_py())
