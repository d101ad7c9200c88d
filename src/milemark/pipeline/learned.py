"""The train stage's accounts: which episodes a policy learned from, and its curves."""

import csv
from pathlib import Path

import pyarrow as pa
import torch
from torch import nn

from milemark.base.tables import read_table, versioned, write_table
from milemark.learn.batches import StepBatches
from milemark.learn.checkpoints import TrainState
from milemark.learn.policy import POLICY_FILE, load_policy
from milemark.ledger.accounting import Contents, Row, kept_rows, total_children
from milemark.ledger.reasons import Unit
from milemark.ledger.validity import measure
from milemark.pipeline.output import Output

VERSION = 1
LEARNED_FILE = "learned_from.parquet"
LEARNED = versioned(VERSION, episode=pa.string(), steps=pa.int64())
CURVES = {
    "cloning": ("loss",),
    "ppo": (
        "policy_loss",
        "value_loss",
        "cloning_loss",
        "kl",
        "clip_share",
        "entropy",
        "completed",
        "collision",
        "offroad",
        "red_light",
        "reward",
    ),
}


def expect_episodes(ledger: Path, out: Output) -> None:
    given = kept_rows(ledger, Unit.EPISODE)
    out.ledger.expect(Unit.EPISODE, len(given))
    out.ledger.expect(Unit.STEP, total_children(given))


def curves_of(state: TrainState) -> dict[str, list[tuple[int, float]]]:
    """Return the points of each curve that has some so far."""
    curves = {}
    for phase, names in CURVES.items():
        rows = state.curves.get(phase, [])
        for name in names:
            if points := [(int(row["step"]), row[name]) for row in rows if name in row]:
                curves[f"{phase}.{name}"] = points
    return curves


def account_episodes(
    batches: StepBatches, standing: TrainState, policy: nn.Module, out: Output
) -> None:
    write_table(out.folder / LEARNED_FILE, pa.table([batches.ids, standing.served], schema=LEARNED))
    use = "learned from" if "cloning" in standing.curves else "PPO's cloning term drew among its"
    for episode, steps in zip(batches.ids, standing.served, strict=True):
        out.ledger.add(
            Row(
                Unit.EPISODE,
                episode,
                episode.rpartition("#")[0],
                None,
                f"{use} {steps} steps",
                steps,
            )
        )
    for phase, names in CURVES.items():
        rows = standing.curves.get(phase, [])
        with (out.folder / f"{phase}.csv").open("w", newline="") as file:  # for `dvc plots`
            writer = csv.DictWriter(file, ["step", *names], extrasaction="ignore")
            writer.writeheader()
            writer.writerows(rows)
    out.curves |= curves_of(standing)
    if cloned := standing.curves.get("cloning"):
        out.metrics["loss"] = cloned[-1]["loss"]
    out.validity["inputs"] = measure(batches.sample().inputs.numpy())
    out.validity["weights"] = measure(
        torch.cat([p.detach().flatten() for p in policy.parameters()]).cpu().numpy()
    )


def reopen(folder: Path) -> Contents:
    load_policy(folder / POLICY_FILE)
    learned = read_table(folder / LEARNED_FILE, VERSION)
    return Contents({Unit.EPISODE: learned["episode"]}, sum(learned["steps"].to_pylist()))
