"""The pipeline as a Prefect flow: a task for each stage in dvc.yaml."""

from pathlib import Path

from prefect import flow, get_run_logger, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE

from milemark.workspace.folder import Workspace
from milemark.workspace.funnel import run_funnel, run_scores
from milemark.workspace.launch import Launch, Request, launch


@task(cache_policy=NO_CACHE)  # DVC decides what is up to date
def reproduce(run: Launch, stage: str) -> None:
    logger = get_run_logger()
    run.repro(["--single-item", stage], lambda line: logger.info("%s", line.rstrip()))


@flow(name="pipeline")
def pipeline(
    sources: list[str] | None = None,
    validation: list[str] | None = None,
    overrides: list[str] | None = None,
    until: str | None = None,
    preset: str | None = None,
) -> None:
    """Run this workspace. The parameters are those of `milemark run`; an override is KEY=VALUE."""
    request = Request(
        sources=sources or (),
        validation=validation or (),
        overrides=overrides or (),
        until=until,
        preset=preset,
    )
    run = None
    try:
        with launch(Workspace.at(Path(__file__).resolve().parents[1]), request, "prefect") as run:
            for stage in run.stages:
                reproduce.with_options(name=stage, task_run_name=stage)(run, stage)
    finally:
        if run:
            view = run.view()
            lines = "\n".join([*run_funnel(view), *run_scores(view)]).splitlines()
            # Indented, it is a code block that no text from the logs can close.
            create_markdown_artifact("\n".join(f"    {line}" for line in lines), key="funnel")
