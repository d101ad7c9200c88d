"""Train: clone the actions of the training episodes."""

from pathlib import Path

import pyarrow.compute as pc
import torch

from milemark.base.hashing import seed_of
from milemark.base.tables import read_table
from milemark.filters.splits import Split
from milemark.learn.batches import StepBatches
from milemark.learn.checkpoints import Standing
from milemark.learn.cloning import clone, loss_curve, planned_updates
from milemark.learn.policy import POLICY_FILE, save_policy
from milemark.ledger.accounting import Row
from milemark.ledger.reasons import Reason, Unit
from milemark.pipeline.learned import account_episodes, expect_episodes
from milemark.pipeline.output import Output
from milemark.store.traces import VERSION, SelectedEpisodes
from milemark.traces.config import TraceTrainConfig
from milemark.traces.policy import TracePolicy
from milemark.traces.schema import TraceSchema


def leave_aside(selection: Path, side: Split, reason: Reason, out: Output) -> None:
    rows = read_table(selection, VERSION).filter(pc.field("split") == side.value)
    for episode, steps in zip(rows["id"].to_pylist(), rows["steps"].to_pylist(), strict=True):
        out.ledger.add(
            Row(
                Unit.EPISODE,
                episode,
                episode.rpartition("#")[0],
                reason,
                f"it is on the {side} side",
                steps,
            )
        )


def train(
    episodes_folder: Path,
    selection: Path,
    filter_ledger: Path,
    schema: TraceSchema,
    config: TraceTrainConfig,
    seed: int,
    out: Output,
) -> None:
    expect_episodes(filter_ledger, out)
    leave_aside(selection, Split.VALIDATION, Reason.HELD_OUT, out)
    torch.set_num_threads(1)
    random, cloning = torch.manual_seed(seed_of("train", seed)), config.cloning
    policy, standing = TracePolicy(schema, config.network), Standing(curves={"cloning": []})
    store = SelectedEpisodes(episodes_folder, selection, Split.TRAIN)
    batches = StepBatches(store, [*schema.inputs, schema.action], policy.steps, cloning.batch_size)
    with loss_curve(
        "train", planned_updates(batches, cloning), standing.curves["cloning"]
    ) as on_loss:
        standing.served = clone(
            policy.network, policy, batches, cloning, random, batches.ids, on_loss
        ).tolist()
    save_policy(policy, out.folder / POLICY_FILE)
    account_episodes(batches, standing, policy, out)
