"""Evaluate: score the policy in closed loop on the validation scenes, beside the baselines."""

from functools import cache, partial

from milemark.pipeline.assignments import Filtered
from milemark.pipeline.config import EvaluateConfig
from milemark.pipeline.driver_spec import DriverSpec
from milemark.pipeline.driving_report import write_driving_report
from milemark.pipeline.evaluation import evaluate, reopen
from milemark.pipeline.reporting import read_accounts
from milemark.pipeline.search import search_sample
from milemark.runner.stage import StageRun, run_stage
from milemark.viz.labels import SEARCH_FOLDER


def work(run: StageRun) -> None:
    inputs = Filtered.at(lambda path: run.input(f"outputs/{path}"))
    scenes, selection = inputs.scenes, inputs.selection
    config = run.setting("evaluate", EvaluateConfig)
    policy = run.input("outputs/train/policy.safetensors")
    subject = DriverSpec.trained(policy)._replace(lattice=config.lattice)
    folder = run.out.folder / SEARCH_FOLDER
    search = cache(partial(search_sample, scenes, selection, subject, config.search_agents, folder))
    scores = evaluate(inputs, subject, config, run.out, run.workspace.baselines, meanwhile=search)
    accounts = read_accounts(run.accounts())
    write_driving_report(accounts, scores, scenes, subject, config, run.out, search())


def main() -> None:
    run_stage("evaluate", work, reopen)
