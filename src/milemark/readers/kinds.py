"""Agents' kinds from the names that formats give them, however those are spelled."""

from collections.abc import Mapping, Sequence

import numpy as np

from milemark.base.arrays import Array
from milemark.ledger.notes import Note, NoteKind, noted
from milemark.scene import AgentKind

WAYMO_KINDS = {kind.name.lower(): kind for kind in AgentKind} | {"unset": AgentKind.UNKNOWN}


def plain(name: str) -> str:
    """Return a type's name in lower case, without space around it."""
    return name.strip().lower()


def unknown_names(kind: NoteKind, names: Sequence[str]) -> tuple[Note, ...]:
    """Return a note that counts these names and shows a few of them."""
    return noted(kind, len(names), ", ".join(repr(name[:40]) for name in sorted(set(names))[:5]))


def agent_kinds(
    names: Sequence[str], known: Mapping[str, AgentKind], default: AgentKind = AgentKind.UNKNOWN
) -> tuple[Array, tuple[Note, ...]]:
    """Return each agent's kind [A], and a note of the names that `known` lacks in plain form."""
    found = {name: int(known[plain(name)]) for name in set(names) if plain(name) in known}
    kinds = np.array([found.get(name, default) for name in names], int)
    return kinds, unknown_names(NoteKind.UNKNOWN_TYPE, [n for n in names if n not in found])
