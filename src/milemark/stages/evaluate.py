"""Evaluate: score the policy in closed loop on the validation scenes, beside the baselines."""

from functools import cache, partial

from milemark.pipeline.config import EvaluateConfig
from milemark.pipeline.driver_spec import DriverSpec
from milemark.pipeline.driving_report import write_driving_report
from milemark.pipeline.evaluation import evaluate, reopen
from milemark.pipeline.reporting import read_accounts
from milemark.pipeline.search import search_sample
from milemark.runner.stage import StageRun, run_stage
from milemark.viz.labels import SEARCH_FOLDER


def work(run: StageRun) -> None:
    scenes = run.input("outputs/cache/scenes")
    selection = run.input("outputs/filter/selection.parquet")
    config = run.setting("evaluate", EvaluateConfig)
    policy = run.input("outputs/train/policy.safetensors")
    subject = DriverSpec.trained(policy)._replace(lattice=config.lattice)
    folder = run.out.folder / SEARCH_FOLDER
    search = cache(partial(search_sample, scenes, selection, subject, config.search_agents, folder))
    scores = evaluate(
        scenes_folder=scenes,
        selection=selection,
        tags_file=run.input("outputs/filter/tags.parquet"),
        filter_ledger=run.input("outputs/filter/ledger.parquet"),
        subject=subject,
        config=config,
        out=run.out,
        baselines_folder=run.workspace.baselines,
        meanwhile=search,
    )
    accounts = read_accounts(run.accounts())
    write_driving_report(accounts, scores, scenes, subject, config, run.out, search())


def main() -> None:
    run_stage("evaluate", work, reopen)
