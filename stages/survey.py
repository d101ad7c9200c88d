"""Survey: check the settings, list the source files, and fingerprint each stage's code."""

import os
from pathlib import Path

from milemark.pipeline.fingerprint import fingerprint
from milemark.pipeline.survey import reopen, repeat_survey, survey
from milemark.runner.absent_logs import REUSE_VARIABLE
from milemark.runner.demo_logs import demo_logs
from milemark.runner.dvc_repair import purge_damaged
from milemark.runner.stage import StageRun, run_stage
from milemark.settings.schema import checked, load_plugins, source_paths
from milemark.settings.templates import template_of


def work(run: StageRun) -> None:
    workspace = run.workspace
    settings = checked(run.params, workspace.params)
    plugins = load_plugins(run.params, settings, workspace.root)
    for script in workspace.root.glob("stages/*.py"):
        code = fingerprint(
            script, workspace.root, [p.path for p in plugins if script.stem in p.stages]
        )
        (run.out.folder / f"{script.stem}.code").write_text(code)
    if not settings.sources:
        run.out.notes.append("These are synthetic demo logs: generated, not recorded.")
    if earlier := os.environ.get(REUSE_VARIABLE):
        repeat_survey(Path(earlier), run.out)
    else:
        survey(
            source_paths(settings.sources, workspace.root)
            or [demo_logs(workspace, template_of(run.params), settings.demo)],
            source_paths(settings.validation, workspace.root),
            workspace.locations,
            run.out,
            skip=workspace.own_paths(),
        )
    purge_damaged(workspace)


if __name__ == "__main__":
    run_stage("survey", work, reopen)
