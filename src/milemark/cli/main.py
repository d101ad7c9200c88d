"""The commands. Each imports what it needs when it is called, so that --help is quick."""

import json
import os
import signal
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from milemark import __version__
from milemark.base.errors import MilemarkError, SettingError, describe_error
from milemark.base.garbage import collect_seldom

if TYPE_CHECKING:
    from milemark.store.workspace import Workspace

app = typer.Typer(
    help="From driving logs to a trained, evaluated policy, with every sample accounted for.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

AsJson = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="Change a setting, such as filter.min_steps=5."
    ),
]
Sources = Annotated[
    list[str],
    typer.Argument(metavar="SOURCE...", help="Log files or folders, also at s3:// or gs://."),
]
POLICY_HELP = (
    "A policy file, models:/milemark-policy@champion, module:object, lattice, idm, blind, expert, "
    "pursuit or constant-velocity."
)
SceneSource = Annotated[
    str | None,
    typer.Option("--source", metavar="SOURCE", help="Holds the scene. Default: the cache."),
]
WithShield = Annotated[
    bool | None,
    typer.Option(
        "--shield/--no-shield",
        help="Let the shield overrule unsafe actions. Default: as a policy file says, or else no.",
        show_default=False,
    ),
]
EVALUATION_HELP = (
    "A run's id or its end, a file of evaluate --rows, a folder of evaluate --output, a workspace, "
    "or a driver beside the other: a baseline's name, or unshielded."
)


def _print(lines: Iterable[str]) -> None:
    print("\n".join(lines), flush=True)


def _workspace() -> "Workspace":
    """Open the workspace in this folder, and bring its unedited pipeline files up to date."""
    from milemark.runner.pipeline_files import bring_up_to_date
    from milemark.store.workspace import Workspace

    workspace = Workspace.at(Path.cwd())
    # What only reads must also work in a read-only workspace, or with broken settings.
    with suppress(OSError, SettingError):
        bring_up_to_date(workspace)
    return workspace


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"milemark {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    template: Annotated[
        str | None, typer.Option(metavar="KIND", help="driving, the default, or traces.")
    ] = None,
    update: Annotated[
        bool,
        typer.Option(
            "--update",
            help="Also replace pipeline files that you edited, and keep yours beside them.",
        ),
    ] = False,
) -> None:
    """Make a workspace, a folder with the pipeline and its settings, or bring one up to date."""
    from milemark.runner.create import init_workspace

    is_new = not (folder / "params.yaml").exists()
    workspace, changes = init_workspace(folder, template, replace_edited=update)
    _print([*changes.describe(), f"Workspace ready in {workspace.root}"])
    if is_new:
        print("There, run `milemark run SOURCE`, or `milemark run` for synthetic demo logs.")


@app.command()
def run(
    sources: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[SOURCE]...",
            help="Log files or folders, also at s3:// or gs://. Default: those saved, or the demo.",
        ),
    ] = None,
    validation: Annotated[
        list[str] | None,
        typer.Option(metavar="SOURCE", help="Score on these logs, not on a share of the sources."),
    ] = None,
    overrides: Overrides = None,
    until: Annotated[
        str | None, typer.Option(metavar="STAGE", help="Stop after this stage.")
    ] = None,
    preset: Annotated[
        str | None, typer.Option(metavar="NAME", help="A recipe: quick, standard, gpu or plain.")
    ] = None,
    force: Annotated[
        list[str] | None,
        typer.Option(metavar="STAGE", help="Do this stage from nothing, even if it is up to date."),
    ] = None,
) -> None:
    """Run the stages that are out of date. Sources and settings are saved in params.yaml."""
    from milemark.cli.funnel import run_funnel, run_scores
    from milemark.cli.next_steps import next_steps
    from milemark.runner.launch import launch
    from milemark.runner.request import Request
    from milemark.store.workspace import Workspace

    def echo(line: str) -> None:
        print(line, end="", file=sys.stderr, flush=True)

    workspace = Workspace.at(Path.cwd())
    started = None
    request = Request(
        sources=sources or (),
        validation=validation or (),
        overrides=overrides or (),
        until=until,
        preset=preset,
        force=force or (),
    )
    try:
        with launch(workspace, request, "milemark") as started:
            started.repro([until] if until else [], echo, terminal=sys.stderr.isatty())
    finally:
        if started:
            view = started.view()
            _print(["", *run_funnel(view), *run_scores(view), ""])
    _print(next_steps(view, started.journal))


@app.command()
def ledger(as_json: AsJson = False) -> None:
    """Show the funnel of the last run, also of a failed one."""
    from milemark.cli.funnel import run_funnel, run_scores
    from milemark.runner.runs import last_run

    view = last_run(_workspace())
    if as_json:
        print(json.dumps(view.counts(), indent=2))
    else:
        errors = [f"\n{record.error}" for record in view.records if record.error]
        _print([*run_funnel(view), *run_scores(view), *errors])


@app.command()
def explain(
    item: Annotated[str, typer.Argument(metavar="ID", help="A file, a scene id or SCENE/AGENT.")],
) -> None:
    """Show what became of one file, scene or track, stage by stage, and why."""
    from milemark.cli.explain import explain
    from milemark.runner.runs import last_run

    _print(explain(last_run(_workspace()), item))


@app.command()
def inspect(sources: Sources, as_json: AsJson = False) -> None:
    """Show what is in some logs. Needs no workspace."""
    from milemark.cli.inspection import describe, inspect_logs

    report = inspect_logs(sources)
    _print([json.dumps(report, indent=2)] if as_json else describe(report))
    if not report["scenes"] and not report["traces"]:
        first = "".join(f" {p['file']}: {p['detail']}." for p in report["problems"][:1])
        raise MilemarkError(f"There is no readable scene in {', '.join(map(str, sources))}.{first}")


@app.command()
def evaluate(
    sources: Sources,
    policy: Annotated[str, typer.Option(metavar="P", help=POLICY_HELP)],
    shield: WithShield = None,
    agents: Annotated[
        str | None,
        typer.Option(metavar="WHO", help="controlled, or ego: the ego alone, even standing."),
    ] = None,
    overrides: Overrides = None,
    rows: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a Parquet row per agent here.")
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the report here, as HTML.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep everything here, for view and compare.")
    ] = None,
    track: Annotated[bool, typer.Option(help="In a workspace, make it an MLflow run.")] = True,
    traffic: Annotated[
        str | None,
        typer.Option(metavar="P", help="Also score among vehicles that a file or planner drives."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Score a policy in closed loop on any logs. Needs no workspace, and changes no output."""
    from milemark.cli.evaluating import Wanted, describe, score_logs

    scores = score_logs(
        sources,
        policy,
        shield,
        [*(overrides or []), *([f"evaluate.agents={agents}"] if agents else [])],
        traffic,
        Wanted(rows, report, output, track),
    )
    _print([json.dumps(scores, indent=2)] if as_json else describe(scores))


@app.command()
def exam(
    policy: Annotated[str, typer.Option(metavar="P", help=POLICY_HELP)],
    shield: WithShield = None,
    families: Annotated[
        list[str] | None,
        typer.Option("--family", metavar="NAME", help="Only this one, with its failed cases."),
    ] = None,
    overrides: Overrides = None,
    output: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep the cases, drives and pictures here.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Drive the standard scenarios: leads, cut-ins, junctions, pedestrians and blocked lanes."""
    from milemark.cli.examining import describe, run_exam

    report = run_exam(policy, shield, overrides or [], families or [], output)
    lines = describe(report, output, each_case=bool(families))
    _print([json.dumps(report, indent=2)] if as_json else lines)


@app.command()
def search(
    sources: Sources,
    policy: Annotated[str, typer.Option(metavar="P", help=POLICY_HELP)],
    output: Annotated[
        Path, typer.Option(metavar="DIR", help="A new folder, or that of a search to resume.")
    ],
    shield: WithShield = None,
    rollouts: Annotated[int, typer.Option(metavar="N", help="The budget of each agent.")] = 512,
    random: Annotated[
        bool, typer.Option("--random", help="Draw edits blindly, as a baseline for the search.")
    ] = False,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Edit logs until a driver has crashes that it could have avoided, and keep them as scenes."""
    from milemark.cli.searching import describe, search_logs

    summary = search_logs(sources, policy, shield, overrides or [], output, rollouts, random)
    _print([json.dumps(summary, indent=2)] if as_json else describe(summary, output))


@app.command()
def improve(
    rounds: Annotated[int, typer.Option(metavar="N", help="It may stop sooner.")] = 3,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Find the champion's failures, train on them, and promote the result if it is better."""
    from milemark.cli import improving

    done = improving.improve(_workspace(), rounds, overrides or [], as_json)
    if as_json:
        print(json.dumps([own.as_json() for own in done], indent=2))
    else:
        _print(improving.closing_lines(done))


@app.command()
def compare(
    a: Annotated[str, typer.Argument(metavar="A", help=EVALUATION_HELP)],
    b: Annotated[str, typer.Argument(metavar="B", help="Likewise. Differences are B less A.")],
    fail_if_worse: Annotated[
        bool,
        typer.Option("--fail-if-worse", help="Exit with 1 if B is clearly worse, or newly fails."),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Compare two runs or evaluations agent by agent, on the scenes that both have."""
    from milemark.cli.comparing import describe
    from milemark.metrics.comparison import compare, regressions
    from milemark.runner.evaluations import open_evaluations
    from milemark.store.workspace import Workspace

    comparison = compare(*open_evaluations(Workspace(Path.cwd()), a, b))
    _print([json.dumps(comparison, indent=2)] if as_json else describe(comparison))
    if fail_if_worse and (found := regressions(comparison)):
        print(f"{b} is worse than {a}:", *found, sep="\n  ", file=sys.stderr)
        raise typer.Exit(1)


@app.command()
def view(
    folder: Annotated[
        Path, typer.Argument(metavar="[DIR]", help="A workspace, or the --output of a command.")
    ] = Path(),
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="Default: 8321, or any that is free.")
    ] = None,
) -> None:
    """Browse the scenes, tracks and drives in a page on loopback."""
    from milemark.cli.viewing import listen, open_viewer

    with suppress(KeyboardInterrupt), listen(open_viewer(folder), port) as server:
        _print([f"Open {server.url} in a browser. Ctrl-C stops it."])
        server.serve_forever()


@app.command()
def render(
    item: Annotated[str, typer.Argument(metavar="ID", help="A scene id, or SCENE/AGENT.")],
    policy: Annotated[
        str | None, typer.Option(metavar="P", help=f"{POLICY_HELP} Default: as logged.")
    ] = None,
    shield: WithShield = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="SVG, PNG or GIF. Default: ID.svg"),
    ] = None,
    step: Annotated[int | None, typer.Option(metavar="N", help="A still of this step.")] = None,
    source: SceneSource = None,
) -> None:
    """Draw a scene from above, as an animation or a still."""
    from milemark.cli.rendering import render

    print(render(source or _workspace(), item, policy, shield, output, step))


def _policy_to_export(workspace: "Workspace") -> Path:
    """Return the policy's file. It needs no other output, so an older one will do, and is named."""
    from milemark.base.progress import say
    from milemark.store.outputs import checked_file, outdated_by

    policy = checked_file(workspace.root, "train/policy.safetensors")
    if outdated_by(workspace.outputs, "train"):
        say(f"{policy} is older than the last run: an earlier one made it.")
    return policy


@app.command()
def export(
    what: Annotated[
        str,
        typer.Argument(
            metavar="WHAT",
            help="episodes (TFRecords), model (a SavedModel) or scenario (OpenSCENARIO).",
        ),
    ],
    item: Annotated[
        str,
        typer.Argument(
            metavar="DIR|ID",
            help="A new folder. For a scenario: the id of a scene or an exam case, or its file.",
        ),
    ],
    split: Annotated[str, typer.Option(help="Of episodes: train, validation or all.")] = "all",
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Of a scenario: .xosc")
    ] = None,
    source: SceneSource = None,
) -> None:
    """Write episodes or the policy for TensorFlow, or a scene as OpenSCENARIO and OpenDRIVE."""
    from milemark.base.files import written_aside

    if what == "scenario":
        from milemark.cli.exporting import export_scene

        _print(export_scene(item, source, output))
        return
    workspace, folder = _workspace(), Path(item)
    if what not in ("episodes", "model") or folder.exists() or output or source:
        raise MilemarkError(
            "Say `milemark export episodes DIR` or `milemark export model DIR`, with a new DIR; "
            "or `milemark export scenario ID -o FILE.xosc`."
        )
    with written_aside(folder) as aside:
        if what == "model":
            from milemark.tf.export import export_model

            export_model(_policy_to_export(workspace), aside)
        else:
            from milemark.tf.episodes import export_episodes

            what = f"{export_episodes(workspace.root, split, aside):,} episodes"
    print(f"Wrote {what} to {folder}")


@app.command()
def runs(
    ids: Annotated[
        list[str] | None, typer.Argument(metavar="[RUN] [RUN]", help="Ids, or their ends.")
    ] = None,
    everyones: Annotated[
        bool, typer.Option("--all", help="Also other workspaces' runs in the database.")
    ] = False,
) -> None:
    """List the latest runs, show one with its lineage, or compare two."""
    from milemark.cli.history import describe_runs

    _print(describe_runs(_workspace(), ids or [], everyones))


@app.command()
def up(prefect_port: int = 4200, mlflow_port: int = 5000) -> None:
    """Start a Prefect server, a worker and the MLflow UI for this workspace, on loopback."""
    from milemark.runner.services import up

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    print("Starting; this takes up to a minute.", file=sys.stderr)
    with (
        suppress(KeyboardInterrupt),
        up(_workspace(), prefect_port, mlflow_port) as (services, lines),
    ):
        _print(lines)
        while True:
            time.sleep(1)
            for line in services.restart_stopped():
                print(line, file=sys.stderr)


@app.command()
def gc() -> None:
    """Free the disk space of earlier runs. Outputs, and what git commits refer to, stay."""
    from milemark.runner.gc import collect_garbage, disk_use

    workspace = _workspace()
    stores = [workspace.state, workspace.root / ".dvc", workspace.outputs]
    before = disk_use(*stores)
    collect_garbage(workspace)
    after = disk_use(*stores)
    print(f"Freed {max(before - after, 0) / 1e6:,.1f} MB; {after / 1e6:,.1f} MB are in use.")


def main() -> None:
    collect_seldom()
    try:
        app()
    except BrokenPipeError:  # as in `milemark inspect logs | head`
        os._exit(1)
    except (MilemarkError, OSError) as error:
        sys.exit(describe_error(error))
