"""Evaluate: score the policy in closed loop on the validation scenes, beside the baselines."""

from milemark.pipeline.config import EvaluateConfig
from milemark.pipeline.evaluation import Subject, evaluate, reopen
from milemark.workspace.stage import StageRun, run_stage


def work(run: StageRun) -> None:
    evaluate(
        scenes_folder=run.input("outputs/cache/scenes"),
        selection=run.input("outputs/filter/selection.parquet"),
        filter_ledger=run.input("outputs/filter/ledger.parquet"),
        subject=Subject.trained(run.input("outputs/train/policy.safetensors")),
        config=run.setting("evaluate", EvaluateConfig),
        out=run.out,
    )


if __name__ == "__main__":
    run_stage("evaluate", work, reopen)
