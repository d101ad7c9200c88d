"""What a reader mended or assumed in a scene that it kept."""

from enum import StrEnum
from typing import NamedTuple


class NoteKind(StrEnum):
    """docs/ledger.md explains each one."""

    # Time
    WRONG_CLOCK = "wrong_clock"
    UNEVEN_CLOCK = "uneven_clock"
    TIMESTAMP_COUNT = "timestamp_count"
    SPEEDS_DISAGREE = "speeds_disagree"

    # Agents
    BAD_SIZES = "bad_sizes"
    SWAPPED_SIZE = "swapped_size"
    UNKNOWN_TYPE = "unknown_type"
    DERIVED_MOTION = "derived_motion"
    UNCERTAIN_STATES = "uncertain_states"
    STATIC_OBJECTS = "static_objects"
    OBSTACLES_AS_EDGES = "obstacles_as_edges"

    # Map and lights
    INFERRED_LINKS = "inferred_links"
    ONCOMING_NEIGHBOURS = "oncoming_neighbours"
    BROKEN_LINKS = "broken_links"
    UNKNOWN_MAP_TYPE = "unknown_map_type"
    UNREAD_SPEED_LIMIT = "unread_speed_limit"
    HEIGHTS_DISAGREE = "heights_disagree"
    LIGHT_MOVED = "light_moved"
    LIGHT_WITHOUT_LANE = "light_without_lane"


class Note(NamedTuple):
    kind: NoteKind
    amount: int  # of the steps, tracks, links or lights concerned
    detail: str


def noted(kind: NoteKind, amount: int, detail: str) -> tuple[Note, ...]:
    """Return one note, or none if nothing is concerned."""
    return (Note(kind, int(amount), detail),) if amount else ()
