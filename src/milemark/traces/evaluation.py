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
from milemark.ledger.accounting import Contents, Row
from milemark.ledger.reasons import Reason, Unit
from milemark.pipeline.learned import expect_episodes
from milemark.pipeline.output import Output
from milemark.store.episodes import EpisodeStore
from milemark.store.traces import VERSION, SelectedEpisodes
from milemark.traces.policy import TracePolicy
from milemark.traces.schema import TraceSchema
from milemark.traces.training import leave_aside

EPISODES_FILE = "episodes.parquet"
# Sums over an episode's steps: of right answers, or of mean absolute errors.
RESULTS = versioned(
    VERSION, id=pa.string(), steps=pa.int64(), policy=pa.float64(), baseline=pa.float64()
)


def _usual_action(store: EpisodeStore, schema: TraceSchema) -> Tensor:
    """How often each class was taken, or the mean action."""
    total, steps = torch.zeros(schema.classes or schema.action_shape[1], dtype=torch.float64), 0
    for shard in store.shards([schema.action]):
        actions = torch.tensor(shard.columns[schema.action])
        total += (
            actions.bincount(minlength=schema.classes)
            if schema.is_discrete
            else actions.double().sum(dim=0)
        )
        steps += len(actions)
    return (total / steps).float()


def evaluate(
    episodes_folder: Path, selection: Path, filter_ledger: Path, policy_file: Path, out: Output
) -> dict[str, Any]:
    expect_episodes(filter_ledger, out)
    leave_aside(selection, Split.TRAIN, Reason.TRAINING_SPLIT, out)
    torch.set_num_threads(1)
    policy = load_policy(policy_file)
    assert isinstance(policy, TracePolicy)
    schema, tables = policy.schema, []
    usual, name = (
        _usual_action(SelectedEpisodes(episodes_folder, selection, Split.TRAIN), schema),
        "accuracy" if schema.is_discrete else "error",
    )
    for shard in SelectedEpisodes(episodes_folder, selection, Split.VALIDATION).shards(
        [*schema.inputs, schema.action]
    ):
        inputs, actions = policy.steps(
            {key: torch.tensor(column) for key, column in shard.columns.items()}
        )
        owner, sums = torch.from_numpy(owners(starts(shard.steps))), []
        for answer in (
            policy.outputs(inputs),
            usual.expand(len(inputs), -1).masked_fill(~policy.allowed(inputs), -1),
        ):
            figure = (
                answer.argmax(dim=1) == actions
                if schema.is_discrete
                else (answer - actions).abs().mean(dim=1)
            )
            sums.append(owner.bincount(figure.double()).tolist())
        tables.append(pa.table([shard.ids, shard.steps, *sums], schema=RESULTS))
        for episode, steps, total in zip(shard.ids, shard.steps.tolist(), sums[0], strict=True):
            out.ledger.add(
                Row(
                    Unit.EPISODE,
                    episode,
                    episode.rpartition("#")[0],
                    None,
                    f"{name} {total / steps:.3g}",
                    steps,
                )
            )
    results = pa.concat_tables(tables).combine_chunks()
    write_table(out.folder / EPISODES_FILE, results)
    steps, ours, theirs = (pc.sum(results[column]).as_py() for column in RESULTS.names[1:])
    figures = {name: ours / steps, f"baseline_{name}": theirs / steps}
    held_out = (
        Split.BOTH
        not in read_table(selection, VERSION, columns=["split"])["split"].unique().to_pylist()
    )
    scores = {
        "version": VERSION,
        "episodes": len(results),
        "steps": steps,
        "held_out": held_out,
        "figures": figures,
    }
    write_json(out.folder / "scores.json", scores)
    out.metrics |= figures | {"held_out": held_out}
    return scores


def reopen(folder: Path) -> Contents:
    results = read_table(folder / EPISODES_FILE, VERSION)
    return Contents({Unit.EPISODE: results["id"]}, pc.sum(results["steps"]).as_py())
