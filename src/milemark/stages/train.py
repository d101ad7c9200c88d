"""Train: clone the expert from the recorded episodes, then improve on it with PPO."""

from milemark.learn.config import TrainConfig
from milemark.pipeline.learned import reopen
from milemark.pipeline.training import train
from milemark.runner.stage import StageRun, run_stage
from milemark.runner.stage_code import surveyed_start


def work(run: StageRun) -> None:
    train(
        episodes_folder=run.input("outputs/rollout/episodes"),
        rollout_ledger=run.input("outputs/rollout/ledger.parquet"),
        scenes_folder=run.input("outputs/cache/scenes"),
        selection=run.input("outputs/filter/selection.parquet"),
        maps=run.input("outputs/rollout/maps.parquet"),
        checkpoints=run.workspace.state / "checkpoints",
        recipe_key=run.input_hashes,
        config=run.setting("train", TrainConfig),
        seed=run.setting("seed", int),
        out=run.out,
        start=surveyed_start(run.workspace),
    )


def main() -> None:
    run_stage("train", work, reopen)
