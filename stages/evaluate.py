"""Evaluate: score the policy in closed loop on the validation scenes, beside the baselines."""

from milemark.pipeline.config import EvaluateConfig
from milemark.pipeline.driver_spec import DriverSpec
from milemark.pipeline.driving_report import write_driving_report
from milemark.pipeline.evaluation import evaluate, reopen
from milemark.pipeline.reporting import read_accounts
from milemark.runner.stage import StageRun, run_stage


def work(run: StageRun) -> None:
    scenes = run.input("outputs/cache/scenes")
    subject = DriverSpec.trained(run.input("outputs/train/policy.safetensors"))
    config = run.setting("evaluate", EvaluateConfig)
    scores = evaluate(
        scenes_folder=scenes,
        selection=run.input("outputs/filter/selection.parquet"),
        tags_file=run.input("outputs/filter/tags.parquet"),
        filter_ledger=run.input("outputs/filter/ledger.parquet"),
        subject=subject,
        config=config,
        out=run.out,
        baselines_folder=run.workspace.baselines,
    )
    write_driving_report(read_accounts(run.accounts()), scores, scenes, subject, config, run.out)


if __name__ == "__main__":
    run_stage("evaluate", work, reopen)
