"""Rounds of `milemark improve`, beside training on for as long without the failures.

    python -m benchmarks.improve TRAIN VALIDATION POLICY FOLDER --seeds 0 1 2

POLICY is a `standard` policy of TRAIN. FOLDER keeps the workspaces and `results.json`. Every driver
then gets the same search of VALIDATION, with a new seed.
"""

import argparse
import json
import shutil
from pathlib import Path
from typing import Any

from benchmarks.workspaces import CHAMPION, POLICY, command, crown, scores_of
from milemark.settings.sections import ImproveConfig

FRESH_SEED = 1000  # gives a search that no verdict has seen


def searched(source: Path, policy: Path, shield: bool, output: Path) -> dict[str, int]:
    """Return how many agents pass unedited, and for how many a search finds a failure."""
    flags = ["--shield" if shield else "--no-shield", f"--set=seed={FRESH_SEED}"]
    flags += [f"--rollouts={ImproveConfig.rollouts}", f"--output={output}", "--json"]
    done = command(output.parent, "search", source, f"--policy={policy}", *flags)
    summary = json.loads(done.output)
    families = {family: own["failed"] for family, own in summary["families"].items()}
    return {"passed": summary["passed"], "failed": summary["failed"], **families}


class Comparison:
    """Trains the drivers, and keeps their figures in `results.json` as they come."""

    def __init__(self, given: argparse.Namespace) -> None:
        self._given = given
        self._results: dict[str, dict[str, Any]] = {}
        given.folder.mkdir(parents=True)

    def note(self, name: str, **figures: object) -> None:
        self._results.setdefault(name, {}).update(figures)
        (self._given.folder / "results.json").write_text(json.dumps(self._results, indent=2))
        print(name, json.dumps(figures), flush=True)

    def search(self, name: str, policy: Path) -> None:
        for mode, shield in (("shielded", True), ("alone", False)):
            output = self._given.folder / f"search-{name}-{mode}"
            self.note(name, **{mode: searched(self._given.validation, policy, shield, output)})

    def run(self, seed: int) -> None:
        given = self._given
        improved, control = (given.folder / f"{name}-{seed}" for name in ("improved", "control"))
        crown(improved, given.train, given.validation, given.policy, [f"seed={seed}", *given.set])
        self.note(f"start-{seed}", **scores_of(improved))
        shutil.copytree(improved, control)
        rounds = self._improve(improved)
        self._train_on(control, rounds)

    def _improve(self, workspace: Path) -> int:
        """Run the rounds, search the last champion, and return how many rounds there were."""
        name = workspace.name
        done = command(workspace, "improve", "--rounds", self._given.rounds, "--json")
        rounds = json.loads(done.output)
        self.note(name, seconds=done.seconds, cpu_seconds=done.cpu_seconds)
        self.note(name, decisions=[own["decision"] for own in rounds])
        for own in rounds:
            if own["promoted"]:
                self.note(name, version=own["candidate"], **scores_of(workspace, own["run"]))
        # Resolving the alias leaves a copy of the champion's file.
        command(workspace, "run", "--until", "survey", f"--set=train.start_from={CHAMPION}")
        (champion,) = (workspace / ".milemark/start").iterdir()
        self.search(name, champion)
        return len(rounds)

    def _train_on(self, workspace: Path, rounds: int) -> None:
        """Fine-tune as often as the rounds did, without their failures, and search the result."""
        for number in range(rounds):
            last = "evaluate" if number == rounds - 1 else "train"
            command(workspace, "run", "--until", last, f"--set=train.start_from={POLICY}")
        self.note(workspace.name, **scores_of(workspace))
        self.search(workspace.name, workspace / POLICY)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("train", "validation", "policy", "folder"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    given = parser.parse_args()

    comparison = Comparison(given)
    comparison.search("start", given.policy)
    for seed in given.seeds:
        comparison.run(seed)


if __name__ == "__main__":
    main()
