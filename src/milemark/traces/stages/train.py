"""Train: clone the actions of the training episodes."""

from milemark.pipeline.learned import reopen
from milemark.runner.stage import StageRun, run_stage
from milemark.traces.config import TraceTrainConfig
from milemark.traces.filtering import read_schema
from milemark.traces.training import train


def work(run: StageRun) -> None:
    train(
        episodes_folder=run.input("outputs/cache/episodes"),
        selection=run.input("outputs/filter/selection.parquet"),
        filter_ledger=run.input("outputs/filter/ledger.parquet"),
        schema=read_schema(run.input("outputs/filter/schema.json")),
        config=run.setting("train", TraceTrainConfig),
        seed=run.setting("seed", int),
        out=run.out,
    )


def main() -> None:
    run_stage("train", work, reopen)
