"""Which failures a candidate mends and which it adds, and what that says of its promotion."""

import math
from collections.abc import Mapping

import msgspec

# The trials: the failures that it trained on, a search of the validation side, and the exam.
FOUND_AGAIN, SEARCH, SEARCH_UNSHIELDED, EXAM = "found", "search", "search_unshielded", "exam"
# The exam is clearly worse if the cases lost exceed those won by so many standard deviations of a
# sign test.
CLEARLY = 2.0

Passes = dict[str, bool]  # by agent or case: whether a driver got through it


class Changes(msgspec.Struct):
    """How a candidate does beside the champion, on the agents or cases that both were tried on."""

    tried: int
    mended: list[str]  # the champion fails these, and the candidate does not
    added: list[str]  # the reverse
    remaining: list[str]  # both fail

    @classmethod
    def between(cls, champion: Passes, candidate: Passes) -> "Changes":
        both = sorted(champion.keys() & candidate.keys())

        def where(*passes: bool) -> list[str]:
            return [name for name in both if (champion[name], candidate[name]) == passes]

        return cls(len(both), where(False, True), where(True, False), where(False, False))

    @property
    def before(self) -> int:
        return len(self.mended) + len(self.remaining)

    @property
    def after(self) -> int:
        return len(self.added) + len(self.remaining)

    def counts(self) -> dict[str, int]:
        failing = {"champion": self.before, "candidate": self.after}
        return {
            "tried": self.tried,
            **failing,
            "mended": len(self.mended),
            "added": len(self.added),
        }


def objection(changes: Mapping[str, Changes]) -> str:
    """Say why a trial speaks against a candidate, or return "" if it does not."""
    searched = [changes[name] for name in (SEARCH, SEARCH_UNSHIELDED) if name in changes]
    before, after = sum(own.before for own in searched), sum(own.after for own in searched)
    if after >= before:
        both = ", with and without the shield," * (len(searched) > 1)
        return f"a search of the validation side{both} finds {after} failures against {before}"
    lost, won = len(changes[EXAM].added), len(changes[EXAM].mended)
    if lost - won > CLEARLY * math.sqrt(lost + won):
        return f"it is clearly worse in the exam, where it newly fails {lost} cases and mends {won}"
    return ""
