"""Train: clone the expert from the recorded episodes."""

from milemark.learn.config import TrainConfig
from milemark.pipeline.training import reopen, train
from milemark.workspace.stage import StageRun, run_stage


def work(run: StageRun) -> None:
    train(
        episodes_folder=run.input("outputs/rollout/episodes"),
        rollout_ledger=run.input("outputs/rollout/ledger.parquet"),
        config=run.setting("train", TrainConfig),
        seed=run.setting("seed", int),
        out=run.out,
    )


if __name__ == "__main__":
    run_stage("train", work, reopen)
