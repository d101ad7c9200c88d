"""Survey: check the settings, list the source files, and fingerprint each stage's code."""

import os
from pathlib import Path

from milemark.pipeline.survey import release_if_cached, reopen, repeat_survey, survey
from milemark.runner.demo_logs import demo_logs
from milemark.runner.outputs import refuse_sources_in_outputs
from milemark.runner.processes import REUSE_VARIABLE
from milemark.runner.stage import StageRun, run_stage
from milemark.runner.stage_code import add_surroundings, write_fingerprints
from milemark.settings.schema import checked, is_sampled, source_paths
from milemark.settings.templates import template_of


def work(run: StageRun) -> None:
    workspace = run.workspace
    settings = checked(run.params, workspace.params)
    write_fingerprints(workspace, run.params, run.out.folder)
    if earlier := os.environ.get(REUSE_VARIABLE):
        repeat_survey(Path(earlier), run.out)
        return
    sources = source_paths(settings.training_sources, workspace.root)
    validation = source_paths(settings.validation, workspace.root)
    refuse_sources_in_outputs(workspace, [*sources, *validation])
    if not settings.sources:
        run.out.notes.append("These are synthetic demo logs: generated, not recorded.")
        sources.insert(0, demo_logs(workspace, template_of(run.params), settings.demo))
    skip = workspace.own_paths()
    survey(sources, validation, workspace.locations, run.out, skip, is_sampled(run.params))
    release_if_cached(workspace, run.out.folder)
    add_surroundings(workspace, run.params, run.out.folder)


def main() -> None:
    run_stage("survey", work, reopen)
