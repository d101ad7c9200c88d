"""`milemark improve`: its rounds, and their text."""

import sys
from collections.abc import Sequence

from milemark.base.progress import say
from milemark.cli.tables import table
from milemark.runner.improving import Improvement
from milemark.runner.launch import turn
from milemark.store.workspace import Workspace
from milemark.tracking.mlflow_store import MODEL_NAME
from milemark.tracking.registry import CHAMPION
from milemark.tracking.rounds import Round


def describe(own: Round) -> list[str]:
    rows = own.table()
    return [own.headline(), *(["", *table(rows, left=1), ""] if rows else []), own.decision]


def closing_lines(rounds: Sequence[Round]) -> list[str]:
    promoted = [own.candidate for own in rounds if own.promoted]
    champion = promoted[-1] if promoted else rounds[-1].champion
    return [
        f"Rounds with a promotion: {len(promoted)} of {len(rounds)}. "
        f"Version {champion} is the champion: models:/{MODEL_NAME}@{CHAMPION}",
        "MLflow has a run for each round, which names the failures that are mended and added.",
    ]


def improve(
    workspace: Workspace, rounds: int, overrides: Sequence[str], as_json: bool
) -> list[Round]:
    """Do the rounds, and tell of each as it ends. With `as_json`, that goes to standard error."""

    def echo(line: str) -> None:
        print(line, end="", file=sys.stderr, flush=True)

    def show(own: Round) -> None:
        print("", *describe(own), "", sep="\n", file=sys.stderr if as_json else None, flush=True)

    with turn(workspace, queue=False):
        improvement = Improvement(workspace, "milemark", lambda _, step: step(), say, echo)
        return improvement.run(rounds, overrides, show)
