"""Train: clone the expert from the recorded episodes."""

from pathlib import Path
from statistics import fmean

import pyarrow as pa
import torch

from milemark.episodes import EpisodeStore
from milemark.hashing import seed_of
from milemark.learn.batches import StepBatches
from milemark.learn.cloning import clone, planned_updates
from milemark.learn.config import TrainConfig
from milemark.learn.policy import POLICY_FILE, Policy, load_policy, save_policy
from milemark.ledger import Contents, Row, kept_rows, total_children
from milemark.pipeline.output import Output
from milemark.progress import Progress
from milemark.reasons import Unit
from milemark.sim.config import SimConfig
from milemark.tables import read_table, versioned, write_table
from milemark.validity import measure

VERSION = 1
LEARNED_FILE = "learned_from.parquet"
LEARNED = versioned(VERSION, episode=pa.string(), steps=pa.int64())
CURVE_POINTS = 100


def train(
    episodes_folder: Path, rollout_ledger: Path, config: TrainConfig, seed: int, out: Output
) -> None:
    recorded = kept_rows(rollout_ledger, Unit.EPISODE)
    out.ledger.expect(Unit.EPISODE, len(recorded))
    out.ledger.expect(Unit.STEP, total_children(recorded))
    # With one thread, sums are taken in one order, so the weights do not depend on the core count.
    torch.set_num_threads(1)
    random = torch.manual_seed(seed_of("train", seed))
    store = EpisodeStore(episodes_folder)
    policy = Policy(SimConfig(**store.about["sim"]), config.network)
    batches = StepBatches(store, policy.fields, config.cloning.batch_size)
    updates = planned_updates(batches, config.cloning)
    progress, losses = Progress("train", updates, "updates"), []

    def on_update(loss: float) -> None:
        losses.append(loss)
        progress.advance(1)

    served = clone(policy, batches, config.cloning, random, on_update).tolist()
    save_policy(policy, out.folder / POLICY_FILE)
    write_table(out.folder / LEARNED_FILE, pa.table([batches.ids, served], schema=LEARNED))
    for episode, steps in zip(batches.ids, served, strict=True):
        track = episode.rpartition("#")[0]
        out.ledger.add(
            Row(Unit.EPISODE, episode, track, None, f"learned from {steps} steps", steps)
        )

    span = -(-updates // CURVE_POINTS)
    out.curves["cloning_loss"] = [(i, fmean(losses[i : i + span])) for i in range(0, updates, span)]
    out.metrics |= {"loss": out.curves["cloning_loss"][-1][1], "updates": updates}
    out.validity["inputs"] = measure(batches.pool(0).inputs.numpy())
    out.validity["weights"] = measure(
        torch.cat([p.detach().flatten() for p in policy.parameters()]).numpy()
    )


def reopen(folder: Path) -> Contents:
    load_policy(folder / POLICY_FILE)
    learned = read_table(folder / LEARNED_FILE, VERSION)
    return Contents({Unit.EPISODE: learned["episode"]}, sum(learned["steps"].to_pylist()))
