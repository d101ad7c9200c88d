"""Evaluate: score the policy in closed loop on the validation scenes, beside the baselines."""

from milemark.metrics.rows import AGENTS_FILE
from milemark.pipeline.config import EvaluateConfig
from milemark.pipeline.driver_spec import DriverSpec
from milemark.pipeline.evaluation import evaluate, reopen
from milemark.pipeline.pictures import example_pictures
from milemark.pipeline.reporting import write_report
from milemark.runner.stage import StageRun, run_stage


def work(run: StageRun) -> None:
    scenes = run.input("outputs/cache/scenes")
    subject = DriverSpec.trained(run.input("outputs/train/policy.safetensors"))
    scores = evaluate(
        scenes_folder=scenes,
        selection=run.input("outputs/filter/selection.parquet"),
        tags_file=run.input("outputs/filter/tags.parquet"),
        filter_ledger=run.input("outputs/filter/ledger.parquet"),
        subject=subject,
        config=run.setting("evaluate", EvaluateConfig),
        out=run.out,
        baselines_folder=run.workspace.baselines,
    )
    pictures = example_pictures(run.out.folder / AGENTS_FILE, scenes, subject)
    write_report(run.accounts(), scores, pictures, run.out)


if __name__ == "__main__":
    run_stage("evaluate", work, reopen)
