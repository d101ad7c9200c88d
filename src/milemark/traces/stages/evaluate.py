"""Evaluate: held-out accuracy or error, beside the baseline, and the report."""

from milemark.pipeline.reporting import read_accounts, write_report
from milemark.runner.stage import StageRun, run_stage
from milemark.traces.evaluation import evaluate, reopen


def work(run: StageRun) -> None:
    scores = evaluate(
        episodes_folder=run.input("outputs/cache/episodes"),
        selection=run.input("outputs/filter/selection.parquet"),
        filter_ledger=run.input("outputs/filter/ledger.parquet"),
        policy_file=run.input("outputs/train/policy.safetensors"),
        out=run.out,
    )
    write_report(read_accounts(run.accounts()), scores, run.out)


def main() -> None:
    run_stage("evaluate", work, reopen)
