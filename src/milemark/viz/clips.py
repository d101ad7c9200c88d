"""Clips: drives that no stored scene holds, kept as the data that the player reads.

They are found failures, the braking test's failures, endurance incidents and generated traffic.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from milemark.base.arrays import Array
from milemark.base.errors import MilemarkError
from milemark.base.tables import read_table, versioned
from milemark.scene import Agents, Scene
from milemark.viz.labels import SEARCH_FOLDER
from milemark.viz.playback import box_around, path_of, player_data

VERSION = 1
CLIPS_FILE = "clips.parquet"  # of an evaluation
FOUND_FILE = "found.parquet"  # of a search
FOUND, BRAKING, INCIDENTS, TRAFFIC = "found", "braking", "incidents", "traffic"
KINDS = {
    FOUND: "Found failures",
    BRAKING: "Braking test: failures",
    INCIDENTS: "Endurance: incidents",
    TRAFFIC: "Generated traffic",
}
_LABELS = ("kind", "id", "group", "outcome", "detail")
CLIPS = versioned(VERSION, **dict.fromkeys(_LABELS, pa.string()), data=pa.binary())
REACH = 40.0  # metres around the agent that a clip holds
REPORT_CLIPS = 20  # in one section of a report
_ROW_GROUP = 8


class Clip(NamedTuple):
    kind: str  # one of KINDS
    id: str
    group: str  # clips that are alike share it
    outcome: str  # in words
    detail: str
    data: bytes  # the player's, as JSON


class Take(NamedTuple):
    """One of a clip's drives."""

    name: str
    words: str
    agents: Agents  # as they moved in it; the scene's own if they did as it has them
    moved: Sequence[int] = ()  # those that differ from the scene's
    end: int | None = None  # its last step, if that is not the scene's
    fails_at: int | None = None
    hit: int | None = None
    marks: Mapping[str, int] = {}  # steps that the player names


def _drive(take: Take, focus: int | None, last: int, start: int) -> dict[str, Any]:
    end = last if take.end is None else take.end
    episode = {
        "agent": focus,
        "failed": take.fails_at is not None,
        "words": take.words,
        "step": end if take.fails_at is None else take.fails_at,
        "last": end,
        "hit": take.hit,
    }
    return {
        "driver": take.name,
        "start": start,
        "end": end,
        "marks": dict(take.marks),
        "paths": {int(agent): path_of(take.agents, agent) for agent in take.moved},
        "episodes": [episode],
    }


def clip_data(
    scene: Scene,
    focus: int | None,
    takes: Sequence[Take],
    *,
    start: int = 0,
    route: Array | None = None,
    other: int | None = None,
) -> bytes:
    """Return `Clip.data`. The player shows its takes side by side, and marks the agent `other`."""
    seen = slice(None) if focus is None else focus
    places = [take.agents.position[seen][take.agents.valid[seen]][:, :2] for take in takes]
    drives = [_drive(take, focus, scene.steps - 1, start) for take in takes]
    data = player_data(scene, focus, drives, route, box_around(np.vstack(places), REACH))
    return json.dumps(data | {"isClip": True, "other": other}, separators=(",", ":")).encode()


def excerpt(scene: Scene, steps: slice) -> Scene:
    """Return some steps of a played scene. An agent is absent at the step before it jumps."""
    timed = ("position", "heading", "velocity", "valid")
    agents = replace(
        scene.agents, **{name: getattr(scene.agents, name)[:, steps] for name in timed}
    )
    jumps = np.linalg.norm(np.diff(agents.position, axis=1, append=agents.position[:, -1:]), axis=2)
    lands = np.roll(agents.valid, -1, axis=1)
    signals = scene.signals
    return replace(
        scene,
        agents=replace(agents, valid=agents.valid & ~(lands & (jumps > 8))),
        signals=replace(signals, state=signals.state[:, steps], valid=signals.valid[:, steps]),
    )


@contextmanager
def clip_writer(path: Path) -> Iterator[Callable[[Sequence[Clip]], None]]:
    """Yield a function that adds clips to a new file."""
    with pq.ParquetWriter(path, CLIPS, compression="zstd", write_statistics=["id"]) as writer:

        def add(clips: Sequence[Clip]) -> None:
            if clips:
                writer.write_table(
                    pa.table(list(zip(*clips, strict=True)), schema=CLIPS), _ROW_GROUP
                )

        yield add


class Clips:
    """The clips in an evaluation's folder, or in a search's. Older outputs have none."""

    def __init__(self, folder: Path) -> None:
        paths = (folder / CLIPS_FILE, folder / FOUND_FILE, folder / SEARCH_FOLDER / FOUND_FILE)
        self._path_of: dict[tuple[str, str], Path] = {}
        self.rows: dict[str, list[dict[str, str]]] = {}  # by kind, without their data
        for path in filter(Path.exists, paths):
            for row in read_table(path, VERSION, columns=_LABELS).to_pylist():
                self.rows.setdefault(row["kind"], []).append(row)
                self._path_of[row["kind"], row["id"]] = path
        for kind, rows in self.rows.items():
            self.rows[kind] = _each_group_in_turn(rows)

    def kinds(self) -> dict[str, str]:
        return {kind: title for kind, title in KINDS.items() if kind in self.rows}

    def sample(self, kinds: Sequence[str], most: int) -> list[dict[str, Any]]:
        """Return up to so many rows with their data, taking some kinds in turn."""
        turns = zip_longest(*(self.rows.get(kind, ()) for kind in kinds))
        rows = [row for turn in turns for row in turn if row][:most]
        title = {kind: KINDS[kind] if len(kinds) > 1 else "" for kind in kinds}
        return [
            row | {"title": title[row["kind"]], "data": self.data(row["kind"], row["id"])}
            for row in sorted(rows, key=lambda row: kinds.index(row["kind"]))
        ]

    def data(self, kind: str, clip_id: str) -> Any:
        if (kind, clip_id) not in self._path_of:
            raise MilemarkError(f"There is no such drive as {clip_id!r}.")
        wanted = [("id", "=", clip_id), ("kind", "=", kind)]
        table = read_table(self._path_of[kind, clip_id], VERSION, columns=["data"], filters=wanted)
        return json.loads(table["data"][0].as_py())


def _each_group_in_turn(rows: list[dict[str, str]]) -> list[dict[str, str]]:
    """Put the first of every group before any second, the largest group first."""
    groups: dict[str, list[dict[str, str]]] = {}
    for row in rows:
        groups.setdefault(row["group"], []).append(row)
    largest_first = sorted(groups.values(), key=lambda own: -len(own))
    return [row for turn in zip_longest(*largest_first) for row in turn if row]
