"""Evaluate: held-out accuracy or error, beside always taking the training side's usual action."""

from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from milemark.base.arrays import owners, starts
from milemark.base.files import write_json
from milemark.base.tables import read_table, versioned, write_table
from milemark.filters.splits import Split
from milemark.learn.policy import load_policy
from milemark.ledger.accounting import Contents
from milemark.ledger.reasons import Reason, Unit
from milemark.pipeline.learned import expect_episodes
from milemark.pipeline.output import Output
from milemark.store.episodes import Episodes, EpisodeStore
from milemark.store.traces import SelectedEpisodes, read_selection
from milemark.traces.policy import TracePolicy
from milemark.traces.rows import episode_row, leave_aside
from milemark.traces.schema import TraceSchema

VERSION = 1
EPISODES_FILE = "episodes.parquet"
SCORES_FILE = "scores.json"
# Sums over an episode's steps: of right answers, or of mean absolute errors.
RESULTS = versioned(
    VERSION, id=pa.string(), steps=pa.int64(), policy=pa.float64(), baseline=pa.float64()
)


def _usual_action(store: EpisodeStore, schema: TraceSchema) -> Tensor:
    """Return the share of steps in which each class was taken, or the mean action."""
    total = torch.zeros(schema.outputs, dtype=torch.float64)
    steps = 0
    for shard in store.shards([schema.action]):
        actions = torch.tensor(shard.columns[schema.action])
        if schema.is_discrete:
            total += actions.bincount(minlength=schema.classes)
        else:
            total += actions.double().sum(dim=0)
        steps += len(actions)
    return (total / steps).float()


def _score_shard(shard: Episodes, policy: TracePolicy, usual: Tensor) -> pa.Table:
    """Return the RESULTS rows of a shard's episodes."""
    columns = {key: torch.tensor(column) for key, column in shard.columns.items()}
    inputs, actions = policy.steps(columns)
    episode_of = torch.from_numpy(owners(starts(shard.steps)))

    def sums(outputs: Tensor) -> list[float]:
        if policy.schema.is_discrete:
            by_step = outputs.argmax(dim=1) == actions
        else:
            by_step = (outputs - actions).abs().mean(dim=1)
        return episode_of.bincount(by_step.double()).tolist()

    baseline = usual.expand(len(inputs), -1).masked_fill(~policy.allowed(inputs), -1)
    results = [shard.ids, shard.steps, sums(policy.outputs(inputs)), sums(baseline)]
    return pa.table(results, schema=RESULTS)


def _held_out(policy: TracePolicy, selection: Path) -> bool | None:
    """Return whether no scored episode is in a training group, or None if that is unknown."""
    groups = read_selection(selection, Split.VALIDATION)["group"]
    if policy.training_groups is None or groups.null_count:
        return None
    return not policy.training_groups.contains(groups.to_numpy()).any()


def evaluate(
    episodes_folder: Path, selection: Path, filter_ledger: Path, policy_file: Path, out: Output
) -> dict[str, Any]:
    """Score the validation episodes, and return what is written to SCORES_FILE."""
    expect_episodes(filter_ledger, out)
    leave_aside(selection, Split.TRAIN, Reason.TRAINING_SPLIT, out)
    torch.set_num_threads(1)
    policy = load_policy(policy_file)
    assert isinstance(policy, TracePolicy)
    schema = policy.schema
    name = "accuracy" if schema.is_discrete else "error"

    usual = _usual_action(SelectedEpisodes(episodes_folder, selection, Split.TRAIN), schema)
    validation = SelectedEpisodes(episodes_folder, selection, Split.VALIDATION)
    shards = validation.shards([*schema.inputs, schema.action])
    results = pa.concat_tables([_score_shard(shard, policy, usual) for shard in shards])
    write_table(out.folder / EPISODES_FILE, results.combine_chunks())
    for row in results.to_pylist():
        detail = f"{name} {row['policy'] / row['steps']:.3g}"
        out.ledger.add(episode_row(row["id"], row["steps"], None, detail))

    steps = pc.sum(results["steps"]).as_py()
    figures = {
        name: pc.sum(results["policy"]).as_py() / steps,
        f"baseline_{name}": pc.sum(results["baseline"]).as_py() / steps,
    }
    held_out = _held_out(policy, selection)
    scores = {
        "version": VERSION,
        "episodes": len(results),
        "steps": steps,
        "held_out": held_out,
        "figures": figures,
    }
    write_json(out.folder / SCORES_FILE, scores)
    out.metrics |= figures
    if held_out is not None:
        out.metrics["held_out"] = held_out
    return scores


def reopen(folder: Path) -> Contents:
    results = read_table(folder / EPISODES_FILE, VERSION)
    return Contents({Unit.EPISODE: results["id"]}, pc.sum(results["steps"]).as_py())
