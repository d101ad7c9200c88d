"""The processor time of each command and API on one core, beside another checkout's if given.

The work is the goal task on LOGS, with one briefly cloned policy. `view` and the environments have
benchmarks of their own (`viewer` and `worlds`). `up` is not timed: it waits for others' servers.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import milemark
from benchmarks.commands import children_seconds

HERE = Path(__file__).parents[1]
BRIEF = ("sim.task=goal", "train.ppo.steps=0", "train.cloning.updates=300")
BRIEF += ("cache.anchor_stride=20",)
PARTS = ("commands", "evaluation", "apis", "compiling")
FEW = ("--set", "cache.limit=24")


class Checkout:
    """One version of Milemark, with a workspace, and a folder that is none."""

    def __init__(self, root: Path, folder: Path) -> None:
        self.workspace, self.outside = folder / "workspace", folder
        path = os.pathsep.join([str(root / "src"), str(HERE)])
        self.environment = os.environ | {"PYTHONPATH": path, "MILEMARK_WORKERS": "1"}
        folder.mkdir()

    def _python(self, *words: object, inside: bool = True) -> str:
        done = subprocess.run(
            [sys.executable, "-m", *map(str, words)],
            cwd=self.workspace if inside else self.outside,
            env=self.environment,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            sys.exit(f"{words} failed:\n{done.stderr}")
        return done.stdout

    def seconds(self, *words: object, inside: bool = True) -> float:
        before = children_seconds()
        self._python("milemark", *words, inside=inside)
        return children_seconds() - before

    def printed(self, *words: object, inside: bool = False) -> float:
        return float(self._python(*words, inside=inside).split()[-1])

    def probe(self, *words: object, inside: bool = False) -> float:
        return self.printed("benchmarks.probes", *words, inside=inside)


def compare(checkouts: list[Checkout], name: str, unit: str, measure, rounds: int) -> None:
    """Print the medians of `measure(checkout)`, which takes the checkouts in turn."""
    values = zip(*([measure(own) for own in checkouts] for _ in range(rounds)), strict=True)
    ours, *others = map(median, values)
    form = ",.2f" if unit == "s" else ",.0f"
    line = f"{name:<58}{ours:>10{form}} {unit:<10}"
    for theirs in others:
        line += f"{theirs:>10{form}}{theirs / ours if unit == 's' else ours / theirs:>8.1f} times"
    print(line, flush=True)


def time_first_run(checkouts: list[Checkout], logs: Path) -> None:
    """This makes the workspaces that the rest need."""

    def run(own):
        return own.seconds("run", logs, *(f"--set={setting}" for setting in BRIEF))

    compare(checkouts, "init", "s", lambda own: own.seconds("init", "workspace", inside=False), 1)
    compare(checkouts, "run, with brief cloning", "s", run, 1)


def time_commands(checkouts: list[Checkout], logs: Path, rounds: int) -> None:
    def row(name, *words, once=False, inside=True):
        measure = lambda own: own.seconds(*words, inside=inside)  # noqa: E731
        compare(checkouts, name, "s", measure, 1 if once else rounds)

    scene = next(iter(milemark.read(logs))).id
    row("--help", "--help", inside=False)
    row("inspect", "inspect", logs, once=True)
    row("run, with nothing to do", "run", once=True)
    for words in (["ledger"], ["explain", scene], ["runs"], ["render", scene]):
        row(words[0], *words)
    row("render to PNG", "render", scene, "-o", "a.png")
    row("render to GIF", "render", scene, "-o", "a.gif", once=True)
    row("render --policy", "render", scene, "--policy", "pursuit", once=True)
    row("compare", "compare", "expert", ".")
    row("export episodes", "export", "episodes", "episodes", once=True)
    row("gc", "gc", once=True)


def time_evaluation(checkouts: list[Checkout], logs: Path, policy: Path, rounds: int) -> None:
    row, words = partial(compare, checkouts, unit="s", rounds=rounds), [logs, "--policy", policy]
    row("evaluate: the command", measure=lambda own: own.seconds("evaluate", *words, inside=False))
    row("evaluate: its last stage", measure=lambda own: own.probe("evaluate_stage", *words))
    reusing = [*words, "--no-track"]
    for own in checkouts:
        own.seconds("evaluate", *reusing)
    row(
        "evaluate, with kept baselines: the command",
        measure=lambda own: own.seconds("evaluate", *reusing),
    )
    row(
        "evaluate, with kept baselines: its last stage",
        measure=lambda own: own.probe("evaluate_stage", *reusing, inside=True),
    )


def time_apis(checkouts: list[Checkout], logs: Path, policy: Path, rounds: int) -> None:
    def planner(name, own):
        path = f"benchmarks.probes:{name}"
        return own.printed("milemark", "evaluate", logs, "--policy", path, *FEW)

    rows = [
        ("read", "scenes/s", lambda own: own.probe("read", logs)),
        ("Simulator with load_policy", "steps/s", lambda own: own.probe("simulator", logs, policy)),
        ("FeatureDataset, shuffled", "samples/s", lambda own: own.probe("dataset", own.workspace)),
    ]
    for row in rows:
        compare(checkouts, *row, rounds)
    for name, returned in (("Planner", "actions"), ("TrajectoryPlanner", "trajectories")):
        title = f"a planner with four features that returns {returned}"
        compare(checkouts, title, "steps/s", partial(planner, name), 1)
    from_python = lambda own: own.probe("evaluate", logs, policy)  # noqa: E731
    compare(checkouts, "milemark.evaluate", "scenes/s", from_python, 1)


def time_compiling(own: Checkout, logs: Path) -> float:
    words = ("evaluate", logs, "--policy", "expert", "--set", "cache.limit=4")
    own.environment["XDG_CACHE_HOME"] = str(own.outside / "no kernels")
    return own.seconds(*words, inside=False) - own.seconds(*words, inside=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", type=Path)
    parser.add_argument("--against", type=Path, metavar="CHECKOUT")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    logs, roots = options.logs.resolve(), filter(None, [HERE, options.against])
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:1])
    with tempfile.TemporaryDirectory() as temporary:
        checkouts = [
            Checkout(root.resolve(), Path(temporary, str(n))) for n, root in enumerate(roots)
        ]
        time_first_run(checkouts, logs)
        policy = checkouts[-1].workspace / "outputs/train/policy.safetensors"  # both can read it
        if "commands" in options.only:
            time_commands(checkouts, logs, options.rounds)
        if "evaluation" in options.only:
            time_evaluation(checkouts, logs, policy, options.rounds)
        if "apis" in options.only:
            time_apis(checkouts, logs, policy, options.rounds)
        if "compiling" in options.only:
            compare(
                checkouts, "compiling, for evaluate", "s", partial(time_compiling, logs=logs), 1
            )


if __name__ == "__main__":
    main()
