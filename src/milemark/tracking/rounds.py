"""What is known of a round of `improve`, and how it presents itself."""

from datetime import datetime
from typing import Any

import msgspec

from milemark.pipeline.changes import EXAM, FOUND_AGAIN, SEARCH, SEARCH_UNSHIELDED, Changes

VERSION = 1
TRIALS = {
    FOUND_AGAIN: "The round's own failures, which it trained on",
    SEARCH: "A search of the validation side",
    SEARCH_UNSHIELDED: "The same without the shield",
    EXAM: "The exam",
}


class Found(msgspec.Struct):
    """What the search of the training side gave."""

    agents: int  # that the champion passes unedited
    failed: int  # those of them with a failure
    failures: dict[str, str]  # by scene: the road user that was hit
    near_misses: int


class Round(msgspec.Struct):
    """The fields are filled in their order. A round with a `decision` is over."""

    id: str
    number: int
    started: datetime
    champion: str  # the version that it began with
    found: Found | None = None
    changes: dict[str, Changes] = {}  # by the keys of TRIALS
    run: str = ""  # the id of the pipeline's run that trained and scored the candidate
    candidate: str = ""  # its version
    promoted: bool = False
    decision: str = ""

    @property
    def source(self) -> str:
        """The folder of its failures and near misses, from the workspace."""
        return source_of(self.number)

    @property
    def has_scenes(self) -> bool:
        return bool(self.found and (self.found.failures or self.found.near_misses))

    def metrics(self) -> dict[str, int]:
        metrics = {"round": self.number, "promoted": int(self.promoted)}
        if found := self.found:
            metrics |= {"training_side.agents": found.agents, "training_side.failed": found.failed}
            metrics["training_side.failures"] = len(found.failures)
            metrics["training_side.near_misses"] = found.near_misses
        for name, own in self.changes.items():
            metrics |= {f"{name}.{key}": count for key, count in own.counts().items()}
        return metrics

    def as_json(self) -> dict[str, Any]:
        own = msgspec.to_builtins(self) | {"version": VERSION}
        return own | {"source": self.source if self.has_scenes else None}

    def headline(self) -> str:
        assert self.found
        found = self.found
        return (
            f"Round {self.number}: version {self.champion} has an avoidable crash for "
            f"{found.failed:,} of {found.agents:,} agents of the training side."
        ) + (
            f" {self.source} has {len(found.failures):,} failures and "
            f"{found.near_misses:,} near misses."
        ) * self.has_scenes

    def table(self) -> list[list[str]]:
        """Return a head, and a row of counts for each trial. Without a candidate there is none."""
        head = [
            "Trial",
            "tried",
            f"version {self.champion} fails",
            f"version {self.candidate} fails",
        ]
        rows = [
            [label, *(f"{count:,}" for count in self.changes[name].counts().values())]
            for name, label in TRIALS.items()
            if name in self.changes
        ]
        return [[*head, "mended", "added"], *rows] if rows else []


def source_of(number: int) -> str:
    return f"failures/round-{number:03d}"
