"""What a reader mended or assumed in a scene that it kept."""

from collections import Counter
from collections.abc import Iterable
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
    REAR_AXLE = "rear_axle"
    UNKNOWN_TYPE = "unknown_type"
    DERIVED_MOTION = "derived_motion"
    UNCERTAIN_STATES = "uncertain_states"
    STATIC_OBJECTS = "static_objects"
    OBSTACLES_AS_EDGES = "obstacles_as_edges"

    # Map and lights
    INFERRED_LINKS = "inferred_links"
    INFERRED_NEIGHBOURS = "inferred_neighbours"
    BROKEN_LINKS = "broken_links"
    UNKNOWN_MAP_TYPE = "unknown_map_type"
    UNREAD_SPEED_LIMIT = "unread_speed_limit"
    HEIGHTS_DISAGREE = "heights_disagree"
    UNKNOWN_LIGHT_STATE = "unknown_light_state"
    LIGHT_MOVED = "light_moved"
    LIGHT_WITHOUT_LANE = "light_without_lane"
    STAND_IN_LIMIT = "stand_in_limit"

    # Road networks
    BAD_ROADS = "bad_roads"
    REPEATED_ID = "repeated_id"
    LANE_SIDE = "lane_side"
    LEFT_HAND_TRAFFIC = "left_hand_traffic"
    CLOSED_LANES = "closed_lanes"
    TEMPORARY_LAYER = "temporary_layer"
    LIGHT_HEADS = "light_heads"
    SPEED_SIGNS = "speed_signs"
    SPEED_UNIT = "speed_unit"
    UNREAD_SIGNALS = "unread_signals"


class Note(NamedTuple):
    kind: NoteKind
    amount: int  # of the steps, tracks, links or lights concerned
    detail: str

    def __str__(self) -> str:
        return f"{self.kind} ({self.amount:,}): {self.detail}"


class NoteTally:
    """Counts the scenes that have each kind of note."""

    def __init__(self) -> None:
        self.scenes = Counter[NoteKind]()
        self._examples: dict[NoteKind, tuple[str, str]] = {}

    def add(self, scene_id: str, notes: Iterable[Note]) -> None:
        for kind, detail in {note.kind: note.detail for note in notes}.items():
            self.scenes[kind] += 1
            example = (scene_id, detail)
            self._examples[kind] = min(self._examples.get(kind, example), example)

    def sentences(self) -> list[str]:
        """Return a sentence for each kind, with its count and an example."""
        sentences = []
        for kind, count in sorted(self.scenes.items()):
            scene_id, detail = self._examples[kind]
            which = f"{count:,} scenes, such as" if count > 1 else "1 scene,"
            sentences.append(f"{kind} in {which} {scene_id}: {detail}.")
        return sentences


def noted(kind: NoteKind, amount: int, detail: str) -> tuple[Note, ...]:
    """Return one note, or none if nothing is concerned."""
    return (Note(kind, int(amount), detail),) if amount else ()
