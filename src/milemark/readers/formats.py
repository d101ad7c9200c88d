"""Which format a file has, where its scenes lie, and reading one of them."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from milemark.readers import gpudrive_json, tfrecord, waymo_scenario
from milemark.readers.config import ReadConfig
from milemark.readers.problems import MAX_SCENE_BYTES, BadInput, check_limit
from milemark.readers.sources import name_hint
from milemark.readers.tfrecord import Span
from milemark.readers.wire import Messages
from milemark.reasons import Reason
from milemark.scene import Scene

_SNIFFED_RECORDS = 8
_SNIFFED_BYTES = 4096
_SCENE_START = re.compile(rb'\W*"(name|scenario_id|objects|roads|tl_states|metadata)"\s*:')


@dataclass(frozen=True)
class Listing:
    """Where a file's scenes are. This is the count that their outcomes must add up to."""

    format: str
    spans: list[Span]


def _holds_other_records(file: BinaryIO, spans: list[Span]) -> bool:
    """Whether the first sound records are protobuf, and none of them is a Scenario."""
    other = False
    for span in spans[:_SNIFFED_RECORDS]:
        try:
            payload = tfrecord.read_payload(file, span)
            if waymo_scenario.is_scenario(Messages.root(payload)):
                return False
            other = other or bool(payload)
        except BadInput:
            continue
    return other


def list_scenes(path: Path) -> Listing:
    """Raises `BadInput` for a file that is no log, or of which nothing can be read."""
    hint, size = name_hint(path), path.stat().st_size
    with path.open("rb") as file:
        head = file.read(_SNIFFED_BYTES)
        if not head and hint:
            raise BadInput(Reason.EMPTY_FILE, "the file is empty")
        if tfrecord.payload_length(head) is not None or hint == "tfrecord":
            if head.startswith(b"\x1f\x8b\x08") and tfrecord.payload_length(head) is None:
                raise BadInput(Reason.UNREADABLE, "it is compressed; unpack it with gunzip")
            spans = list(tfrecord.spans(file))
            if _holds_other_records(file, spans):
                raise BadInput(Reason.NOT_A_LOG, "a TFRecord file, but not of Waymo Scenarios")
            return Listing(waymo_scenario.FORMAT, spans)
        if hint == "json":
            if size > MAX_SCENE_BYTES and not _SCENE_START.match(head):
                raise BadInput(Reason.NOT_A_LOG, "JSON that does not start like a scene")
            check_limit(size, MAX_SCENE_BYTES, "bytes")
            gpudrive_json.check_is_scene(head + file.read())
            return Listing(gpudrive_json.FORMAT, [Span(0, size)])
    raise BadInput(Reason.NOT_A_LOG, "neither Waymo Scenario records nor a GPUDrive JSON scene")


def read_scene(file: BinaryIO, format_name: str, span: Span, config: ReadConfig) -> Scene:
    """Raises `BadInput` if this one scene is at fault."""
    with np.errstate(invalid="ignore", over="ignore"):  # bad values are reported by track
        if format_name == waymo_scenario.FORMAT:
            return waymo_scenario.decode(tfrecord.read_payload(file, span))
        file.seek(span.offset)
        return gpudrive_json.decode(file.read(span.size), config.json_headings)
