"""What each input of a driving policy means. A policy file records it, and is checked by it."""

from collections.abc import Sequence
from itertools import zip_longest

from milemark.base.errors import MilemarkError
from milemark.sim.config import SimConfig
from milemark.sim.observation import CONFLICT_ACCELERATIONS, observation_groups

# By observation group: each column's name, and the quantity that its value is measured against.
Layout = dict[str, list[tuple[str, float]]]


def observation_layout(sim: SimConfig, groups: Sequence[str]) -> Layout:
    """Return the columns and scales that the simulator gives these groups."""
    layout = {
        name: [(column.name, float(column.scale)) for column in group.columns]
        for name, group in observation_groups(sim).items()
        if name in groups
    }
    if "conflicts" in layout:  # each of its slots has a meaning of its own
        layout["conflicts"] = [
            (f"{way} at {rate:g}", scale)
            for rate in CONFLICT_ACCELERATIONS
            for way, scale in layout["conflicts"]
        ]
    return layout


def check_layout(what: object, recorded: Layout, present: Layout) -> None:
    """Refuse a policy that would be given other inputs than those that it learned from."""
    for group, columns in recorded.items():
        pairs = zip_longest(map(_describe, columns), map(_describe, present.get(group, [])))
        for number, (then, now) in enumerate(pairs):
            if then != now:
                raise MilemarkError(
                    f"{what} was trained on another observation: column {number} of {group} was "
                    f"{then or 'absent'}, and is now {now or 'absent'}. Train it again, or use "
                    "the release that wrote it."
                )


def _describe(column: tuple[str, float]) -> str:
    name, scale = column
    return f"{name} / {scale:.5g}"  # the digits that float32 is sure of
