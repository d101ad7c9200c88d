"""The pipeline as Prefect flows: a run with a task for each stage in dvc.yaml, a sweep, improve."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from prefect import flow, get_run_logger, task
from prefect.artifacts import create_link_artifact, create_markdown_artifact, create_table_artifact
from prefect.cache_policies import NO_CACHE

from milemark.base.errors import MilemarkError, TransientError
from milemark.cli.funnel import run_funnel, run_scores
from milemark.runner.graph import read_graph
from milemark.runner.launch import Launch, open_run, turn
from milemark.runner.request import Request
from milemark.runner.sweeps import Trial, put_back, ranking
from milemark.store.workspace import Workspace
from milemark.tracking.publish import mlflow_link
from milemark.tracking.rounds import Round

WORKSPACE = Path(__file__).resolve().parents[1]


def is_no_users_error(record: logging.LogRecord) -> bool:
    """Keep the traceback of a bug only. Bad input is told by the failed state's message."""
    return not (record.exc_info and isinstance(record.exc_info[1], MilemarkError))


for logger in ("prefect.flow_runs", "prefect.task_runs", "prefect.engine"):
    logging.getLogger(logger).addFilter(is_no_users_error)


def worth_retrying(_task: Any, _run: Any, state: Any) -> bool:
    """Retry after a killed process or a server's outage, but not on bad data or settings."""
    return isinstance(state.result(raise_on_failure=False), TransientError)


def log_line(line: str) -> None:
    get_run_logger().info("%s", line.rstrip())


# DVC decides what is up to date, so Prefect caches nothing.
@task(
    cache_policy=NO_CACHE, retries=2, retry_delay_seconds=[2, 20], retry_condition_fn=worth_retrying
)
def step(work: Callable[[], None]) -> None:
    work()


def as_task(name: str, work: Callable[[], None]) -> None:
    step.with_options(name=name, task_run_name=name)(work)


def publish_text(key: str, lines: list[str]) -> None:
    if lines:  # indented, it is a code block that no text from the logs can close
        create_markdown_artifact(
            "\n".join(f"    {line}" for line in "\n".join(lines).splitlines()), key=key
        )


def publish_artifacts(run: Launch) -> None:
    view = run.view()
    publish_text("funnel", run_funnel(view))
    publish_text("scores", run_scores(view))
    if decision := run.journal.promotion():
        log_line(decision)
    if link := mlflow_link(run.journal):
        create_link_artifact(link, "This run in MLflow", key="mlflow")
        get_run_logger().info("MLflow: %s", link)


def run_stages(workspace: Workspace, request: Request) -> dict[str, Any]:
    """Run a task for each stage. Return the run's id, the metrics of the last built-in stage, and
    those of the user's own stages as STAGE.NAME."""
    run = None
    try:
        with open_run(workspace, request, "prefect", temporary=True, tell=log_line) as run:
            for stage in run.stages:
                as_task(stage, partial(run.repro, ["--single-item", stage], log_line))
    finally:
        if run:
            publish_artifacts(run)
    view = run.view()
    own = [name for name, spec in read_graph(workspace).items() if not spec.is_milemarks]
    metrics = {record.stage: record.summary.metrics for record in view.records}
    last = [stage for stage in run.stages if stage not in own][-1:] or run.stages[-1:]
    named = {f"{stage}.{k}": v for stage in own for k, v in metrics.get(stage, {}).items()}
    return {"run": view.run.id} | metrics.get(last[0], {}) | named


@flow(name="pipeline")
def pipeline(
    sources: list[str] | None = None,
    validation: list[str] | None = None,
    overrides: list[str] | None = None,
    until: str | None = None,
    preset: str | None = None,
    force: list[str] | None = None,
) -> dict[str, Any]:
    """Run the stages that are out of date, once no other run is at work in this workspace.

    Args:
        sources: Log files or folders, also at s3:// or gs://. They are saved in params.yaml.
            Default: those saved, or the demo.
        validation: Logs to score on, in place of a share of the sources. They are saved too.
        overrides: Settings as KEY=VALUE, such as seed=1. The next flow run undoes them.
        until: The stage to stop after: survey, cache, filter, rollout, train or evaluate.
        preset: A training recipe: quick, standard, gpu or plain. The next flow run undoes it.
        force: Stages to do from nothing, even if they are up to date.

    Returns:
        The run's id, and its last stage's metrics.
    """
    request = Request(
        sources=sources or (),
        validation=validation or (),
        overrides=overrides or (),
        until=until,
        preset=preset,
        force=force or (),
    )
    workspace = Workspace.at(WORKSPACE)
    with turn(workspace, queue=True, tell=log_line):
        return run_stages(workspace, request)


@flow(name="trial")
def run_trial(overrides: list[str]) -> dict[str, Any]:
    """One run of a sweep, which has the workspace's turn."""
    return run_stages(Workspace.at(WORKSPACE), Request(overrides=overrides))


@flow(name="sweep")
def sweep(
    trials: list[list[str]], metric: str = "self_play.success", lowest_first: bool = False
) -> list[dict[str, Any]]:
    """Run each list of overrides on top of params.yaml, and rank the runs.

    DVC reuses whatever a trial does not change. Settings and outputs are put back afterwards.

    Args:
        trials: A list of KEY=VALUE for each trial, such as [["seed=1"], ["seed=2"]].
        metric: The metric to rank by, such as log_replay.score, or STAGE.NAME of your own stage.
        lowest_first: Whether a lower value is better, as for a collision rate or an error.
    """
    workspace = Workspace.at(WORKSPACE)
    done = [Trial(overrides) for overrides in trials]
    with turn(workspace, queue=True, tell=log_line), put_back(workspace, "prefect", log_line):
        for trial in done:
            try:
                result = run_trial(trial.overrides)
                trial.keep_evaluation(workspace)
                trial.run, trial.value = result["run"], result.get(metric)
            except MilemarkError as error:
                trial.error = str(error).partition("\n")[0]
        rows = ranking(done, metric, lowest_first)
        create_table_artifact(rows, key="ranking")
        get_run_logger().info("Ranking:\n%s", "\n".join(map(str, rows)))
    if all(row[metric] is None for row in rows):
        raise MilemarkError(f"None of the {len(rows)} trials gave a value of {metric}.")
    return rows


@flow(name="improve")
def improve(rounds: int = 3) -> list[dict[str, Any]]:
    """Find the champion's failures, train on them, and promote the result if it is better.

    It goes on where a killed one stopped.

    Args:
        rounds: The most rounds of search, training and trial. It stops sooner if nothing is gained.
    """
    from milemark.cli.improving import describe  # these import PyTorch, which takes seconds
    from milemark.runner.improving import Improvement

    def publish_round(own: Round) -> None:
        publish_text(f"round-{own.number}", describe(own))
        log_line(own.decision)

    workspace = Workspace.at(WORKSPACE)
    with turn(workspace, queue=True, tell=log_line):
        improvement = Improvement(workspace, "prefect", as_task, log_line, log_line)
        return [own.as_json() for own in improvement.run(rounds, (), publish_round)]
