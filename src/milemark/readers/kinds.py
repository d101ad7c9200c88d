"""Agents' kinds and lights' states from the words that formats have for them, however spelled.

A word that is not known is noted, and shown in the note.
"""

import re
from collections.abc import Container, Iterable, Mapping, Sequence

import numpy as np

from milemark.base.arrays import Array
from milemark.ledger.notes import Note, NoteKind, noted
from milemark.scene import AgentKind, SignalState

WAYMO_KINDS = {kind.name.lower(): kind for kind in AgentKind} | {"unset": AgentKind.UNKNOWN}
_LIGHT_STATES = {state.name.lower().replace("_", ""): state for state in SignalState} | {
    "red": SignalState.STOP,
    "redyellow": SignalState.STOP,
    "yellow": SignalState.CAUTION,
    "amber": SignalState.CAUTION,
    "green": SignalState.GO,
    "inactive": SignalState.UNKNOWN,
}


def plain(name: str) -> str:
    """Return a type's name in lower case, without space around it."""
    return name.strip().lower()


def unknown_names(kind: NoteKind, names: Sequence[str]) -> tuple[Note, ...]:
    """Return a note that counts these names and shows a few of them."""
    return noted(kind, len(names), ", ".join(repr(name[:40]) for name in sorted(set(names))[:5]))


def unknown_map_types(names: Iterable[str], known: Container[str]) -> tuple[Note, ...]:
    """Return a note of the types of lanes and lines that `known` lacks."""
    return unknown_names(NoteKind.UNKNOWN_MAP_TYPE, [name for name in names if name not in known])


def light_states(names: Sequence[str]) -> tuple[Array, tuple[Note, ...]]:
    """Return the `SignalState` [N] of each of Waymo's names or a colour, and a note of the rest."""
    words = {
        name: re.sub(r"^(lane_state|traffic_light)_|[\s_-]", "", plain(name)) for name in set(names)
    }
    found = {name: int(_LIGHT_STATES[w]) for name, w in words.items() if w in _LIGHT_STATES}
    states = np.array([found.get(name, SignalState.UNKNOWN) for name in names], np.uint8)
    return states, unknown_names(NoteKind.UNKNOWN_LIGHT_STATE, [n for n in names if n not in found])


def agent_kinds(
    names: Sequence[str], known: Mapping[str, AgentKind], default: AgentKind = AgentKind.UNKNOWN
) -> tuple[Array, tuple[Note, ...]]:
    """Return each agent's kind [A], and a note of the names that `known` lacks in plain form."""
    found = {name: int(known[plain(name)]) for name in set(names) if plain(name) in known}
    kinds = np.array([found.get(name, default) for name in names], int)
    return kinds, unknown_names(NoteKind.UNKNOWN_TYPE, [n for n in names if n not in found])
