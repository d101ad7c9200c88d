"""The cache's workers: they turn source files into encoded scenes, and say what went wrong."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import msgspec

from milemark.readers.config import ReadConfig
from milemark.readers.formats import Listing, list_scenes, read_scene
from milemark.readers.problems import BadInput
from milemark.readers.tfrecord import Span
from milemark.reasons import Reason
from milemark.resample import resample
from milemark.scene import Scene
from milemark.store.codec import encode_scene
from milemark.store.shards import Place
from milemark.validity import Validity, measure

PART_BYTES = 16 * 2**20  # of source in one task


class Refusal(msgspec.Struct, tag=True, frozen=True):
    reason: Reason
    detail: str


class CachedScene(msgspec.Struct, tag=True):
    id: str
    hash: str  # of the encoded scene
    agents: int
    steps: int
    validity: Validity
    place: Place = Place(0, 0, 0)


class FileResult(msgspec.Struct):
    """What one file gave."""

    refusal: Refusal | None = None
    format: str = ""
    listed: int = 0  # scenes by the file's framing, counted before any was decoded
    records: list[CachedScene | Refusal] = []


class Part(NamedTuple):
    """Some successive scenes of one file."""

    path: Path
    format: str
    spans: list[Span]


def list_file(path: Path) -> Listing | Refusal:
    try:
        return list_scenes(path)
    except BadInput as bad:
        return Refusal(bad.reason, bad.detail)


def parts_of(path: Path, listing: Listing) -> list[Part]:
    runs: dict[int, list[Span]] = {}
    for span in listing.spans:
        runs.setdefault(span.offset // PART_BYTES, []).append(span)
    return [Part(path, listing.format, spans) for spans in runs.values()]


def scene_validity(scene: Scene) -> Validity:
    """Non-finite values are those found in the source's valid states; the scene holds none."""
    agents = scene.agents
    validity = {
        "position": measure(agents.position, agents.valid),
        "heading": measure(agents.heading, agents.valid),
        "velocity": measure(agents.velocity, agents.valid),
        "size": measure(agents.size, agents.valid.sum(axis=1) > 0),
        "map_points": measure(scene.map.points),
        "signal_state": measure(scene.signals.state, scene.signals.valid),
    }
    for fault in scene.faults:
        if fault.reason is Reason.NON_FINITE:
            stats = validity[fault.field]
            validity[fault.field] = replace(stats, non_finite=stats.non_finite + fault.values)
    return validity


def read_part(part: Part, config: ReadConfig) -> list[tuple[CachedScene | Refusal, bytes]]:
    results: list[tuple[CachedScene | Refusal, bytes]] = []
    with part.path.open("rb") as file:
        for span in part.spans:
            try:
                scene = resample(read_scene(file, part.format, span, config))
            except BadInput as bad:
                results.append((Refusal(bad.reason, bad.detail), b""))
                continue
            blob = encode_scene(scene)
            digest = hashlib.sha256(blob).hexdigest()[:16]
            cached = CachedScene(
                scene.id, digest, len(scene.agents), scene.steps, scene_validity(scene)
            )
            results.append((cached, blob))
    return results
