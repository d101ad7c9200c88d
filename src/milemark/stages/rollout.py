"""Rollout: the expert drives the training demonstrations with noise, and its steps are recorded."""

from milemark.pipeline.config import RolloutConfig
from milemark.pipeline.rollout import reopen, roll_out
from milemark.runner.stage import StageRun, run_stage
from milemark.sim.config import SimConfig


def work(run: StageRun) -> None:
    roll_out(
        scenes_folder=run.input("outputs/cache/scenes"),
        selection=run.input("outputs/filter/selection.parquet"),
        filter_ledger=run.input("outputs/filter/ledger.parquet"),
        config=run.setting("rollout", RolloutConfig),
        sim=run.setting("sim", SimConfig),
        seed=run.setting("seed", int),
        out=run.out,
    )


def main() -> None:
    run_stage("rollout", work, reopen)
