"""Running a workspace's own stage scripts in this process, without DVC or tracking."""

import runpy

from milemark.ledger.accounting import read_rows
from milemark.runner.create import create_workspace
from milemark.runner.graph import read_graph, stages_until
from milemark.runner.request import NewSettings, Request
from milemark.runner.stage import perform
from milemark.settings.params import assign, load_params, save_params
from milemark.settings.schema import apply_overrides
from milemark.tracking.records import Summary

QUICK = ["train.cloning.updates=5", "train.ppo.steps=0", "rollout.episodes_per_track=2"]
QUICK += ["evaluate.endurance_worlds=1"]
GOAL = "sim.task=goal"
SMALL_PPO = [
    "train.ppo.steps=1500",
    "train.ppo.scenes=3",
    "train.ppo.replay_worlds=4",
    "train.ppo.generated_worlds=2",
    "train.ppo.batch_size=128",
    "train.dagger.rounds=1",
    "train.dagger.updates=3",
]


def stage_module(workspace, stage):
    """The globals of the module that a stage's script calls."""
    return runpy.run_path(str(workspace.script(stage)))["main"].__globals__


class Pipeline:
    def __init__(self, folder, sources, validation=(), settings=(), kind="driving"):
        self.workspace = create_workspace(folder, kind)
        self.outputs = self.workspace.outputs
        self.summaries = {}
        if GOAL in settings:  # the recipe follows the task, as it does with --set
            NewSettings(self.workspace, Request(overrides=[GOAL])).save()
        params = load_params(self.workspace.params)
        assign(params, "sources", [str(source) for source in sources])
        assign(params, "validation", [str(source) for source in validation])
        apply_overrides(params, [*(QUICK if kind == "driving" else QUICK[:1]), *settings])
        save_params(self.workspace.params, params)

    def script(self, stage):
        return stage_module(self.workspace, stage)

    def run_stage(self, stage):
        script, self.summaries[stage] = self.script(stage), Summary()
        spec = read_graph(self.workspace)[stage]
        perform(self.workspace, spec, script["work"], script["reopen"], self.summaries[stage])

    def run(self, until=None):
        for stage in stages_until(read_graph(self.workspace), until):
            self.run_stage(stage)
        return self

    @property
    def counts(self):
        return {stage: summary.counts for stage, summary in self.summaries.items()}

    def rows(self, stage, unit):
        path = self.outputs / stage / "ledger.parquet"
        return read_rows(
            path if path.exists() else self.workspace.failed_ledger(stage), [("unit", "=", unit)]
        )


def count(given, kept, dropped=None, failed=None):
    return {"in": given, "kept": kept, "dropped": dropped or {}, "failed": failed or {}}


def contents(folder):
    """Every file's bytes, by relative path."""
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def mismatched_outs(workspace):
    """The paths in the stages' folders that are no outs of dvc.yaml, and the absent outs."""
    declared = {out for spec in read_graph(workspace).values() for out in spec.outs}
    return declared ^ {str(p.relative_to(workspace.root)) for p in workspace.outputs.glob("*/*")}


def rewrite(path, content):
    """Outputs may be hard links, which must not be written through."""
    path.unlink()
    path.write_bytes(content)
