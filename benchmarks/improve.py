"""Rounds of `milemark improve`, beside training on for as long without the failures.

    python -m benchmarks.improve TRAIN VALIDATION POLICY FOLDER --seed 0

POLICY is a `standard` policy of TRAIN. FOLDER keeps the workspaces and `results.json`. The three
drivers then get a search of VALIDATION with a new seed.
"""

import argparse
import json
import shutil
from pathlib import Path
from typing import Any

from benchmarks.workspaces import CHAMPION, POLICY, command, crown, scores_of
from milemark.settings.sections import ImproveConfig

FRESH_SEED = 1000  # is added to the run's, so that the search is none that a verdict has seen


def searched(source: Path, policy: Path, shield: bool, seed: int, output: Path) -> dict[str, int]:
    """Return how many agents pass unedited, and for how many a search finds a failure."""
    flags = ["--shield" if shield else "--no-shield", f"--set=seed={FRESH_SEED + seed}"]
    flags += [f"--rollouts={ImproveConfig.rollouts}", f"--output={output}", "--json"]
    done = command(output.parent, "search", source, f"--policy={policy}", *flags)
    summary = json.loads(done.output)
    families = {family: own["failed"] for family, own in summary["families"].items()}
    return {"passed": summary["passed"], "failed": summary["failed"], **families}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("train", "validation", "policy", "folder"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    given = parser.parse_args()
    improved, control = given.folder / "improved", given.folder / "control"
    results: dict[str, Any] = {}

    def note(name: str, **figures: object) -> None:
        results.setdefault(name, {}).update(figures)
        (given.folder / "results.json").write_text(json.dumps(results, indent=2))
        print(name, json.dumps(figures), flush=True)

    crown(improved, given.train, given.validation, given.policy, [f"seed={given.seed}", *given.set])
    note("start", **scores_of(improved))
    shutil.copytree(improved, control)

    done = command(improved, "improve", "--rounds", given.rounds, "--json")
    rounds = json.loads(done.output)
    note("improved", seconds=done.seconds, cpu_seconds=done.cpu_seconds)
    note("improved", decisions=[own["decision"] for own in rounds])
    policies = {"start": given.policy, "improved": given.policy}
    for own in rounds:
        if own["promoted"]:
            note("improved", version=own["candidate"], **scores_of(improved, own["run"]))
    # Resolving the alias leaves a copy of the champion's file.
    command(improved, "run", "--until", "survey", f"--set=train.start_from={CHAMPION}")
    (policies["improved"],) = (improved / ".milemark/start").iterdir()

    for number in range(len(rounds)):
        last = "evaluate" if number == len(rounds) - 1 else "train"
        command(control, "run", "--until", last, f"--set=train.start_from={POLICY}")
    note("control", **scores_of(control))
    policies["control"] = control / POLICY

    for name, policy in policies.items():
        for mode, shield in (("shielded", True), ("alone", False)):
            output = given.folder / f"search-{name}-{mode}"
            note(name, **{mode: searched(given.validation, policy, shield, given.seed, output)})


if __name__ == "__main__":
    main()
