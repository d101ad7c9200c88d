"""Which format a file has, where its scenes lie, and reading them."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import BinaryIO

import numpy as np

from milemark.ledger.reasons import Reason
from milemark.readers import (
    argoverse2,
    commonroad,
    custom,
    gpudrive_json,
    nuplan,
    opendrive,
    scenarionet,
    tfrecord,
    waymo_example,
    waymo_scenario,
)
from milemark.readers.config import ReadConfig
from milemark.readers.listing import Listing, LogFile, ReadSpan, Span
from milemark.readers.problems import MAX_SCENE_BYTES, BadInput, check_limit
from milemark.readers.sources import name_hint
from milemark.readers.wire import Messages
from milemark.scene import Scene
from milemark.scene.lane_graph import with_lane_graph

_SNIFFED_RECORDS = 8
_SNIFFED_BYTES = 4096
_SCENE_START = re.compile(rb'\W*"(name|scenario_id|objects|roads|tl_states|metadata)"\s*:')
_RECORD_FORMATS: dict[str, tuple[Callable[[Messages], bool], Callable[[bytes], Scene]]] = {
    waymo_scenario.FORMAT: (waymo_scenario.is_scenario, waymo_scenario.decode),
    waymo_example.FORMAT: (waymo_example.is_example, waymo_example.decode),
}


def _record_format(file: BinaryIO, spans: list[Span]) -> str:
    """By the first records that are sound.

    If none is, each will be counted as a failed Scenario.
    """
    other = False
    for span in spans[:_SNIFFED_RECORDS]:
        try:
            payload = tfrecord.read_payload(file, span)
            record = Messages.root(payload)
            record.has()
        except BadInput:
            continue
        for name, (recognise, _) in _RECORD_FORMATS.items():
            if recognise(record):
                return name
        other = other or bool(payload)
    if other:
        raise BadInput(Reason.NOT_A_LOG, "a TFRecord file, but not of Waymo scenes")
    return waymo_scenario.FORMAT


def list_scenes(log: LogFile, config: ReadConfig) -> Listing:
    """Raises `BadInput` for a file that is no log, or of which nothing can be read."""
    if listing := custom.list_scenes(log.path, config):
        return listing
    path = log.path
    hint, size = name_hint(path.name), path.stat().st_size
    with path.open("rb") as file:
        head = file.read(_SNIFFED_BYTES)
    if not head and hint:
        raise BadInput(Reason.EMPTY_FILE, "the file is empty")
    if hint == "tfrecord" or tfrecord.starts_with_record(path, head):
        with tfrecord.open_records(path) as records:
            spans = list(tfrecord.spans(records))
            if not spans:
                raise BadInput(Reason.EMPTY_FILE, "the file is empty once unpacked")
            return Listing(_record_format(records, spans), spans, not tfrecord.is_gzip(head))
    if head.startswith(nuplan.SQLITE):
        return nuplan.list_scenes(log, config.nuplan)
    whole = [Span(0, size)]
    if hint == "argoverse2":
        return Listing(argoverse2.FORMAT, whole, map=argoverse2.find_map(log))
    if path.suffix == ".pkl" and path.name not in scenarionet.INDEX_FILES:
        check_limit(size, MAX_SCENE_BYTES, "bytes")
        return Listing(scenarionet.FORMAT, whole)
    if path.suffix == ".xodr":
        check_limit(size, MAX_SCENE_BYTES, "bytes")
        return Listing(opendrive.FORMAT, whole)
    if commonroad.is_commonroad(head):
        check_limit(size, MAX_SCENE_BYTES, "bytes")
        return Listing(commonroad.FORMAT, whole)
    if hint == "json" and (size <= MAX_SCENE_BYTES or _SCENE_START.match(head)):
        check_limit(size, MAX_SCENE_BYTES, "bytes")
        gpudrive_json.check_is_scene(path.read_bytes())
        return Listing(gpudrive_json.FORMAT, whole)
    raise BadInput(Reason.NOT_A_LOG, "not in a log format that Milemark reads")


def _reader(log: LogFile, listing: Listing, config: ReadConfig, stack: ExitStack) -> ReadSpan:
    if listing.format in _RECORD_FORMATS:
        _, decode = _RECORD_FORMATS[listing.format]
        records = stack.enter_context(tfrecord.open_records(log.path))
        return lambda span: decode(tfrecord.read_payload(records, span))
    if listing.format == gpudrive_json.FORMAT:
        return lambda _: gpudrive_json.decode(log.path.read_bytes(), config.json_headings)
    if listing.format == scenarionet.FORMAT:
        return lambda _: scenarionet.decode(log.path.read_bytes())
    if listing.format == opendrive.FORMAT:
        return lambda _: opendrive.decode(log.path.read_bytes(), log.path.stem)
    if listing.format == commonroad.FORMAT:
        return lambda _: commonroad.read(log.path)
    if listing.format == argoverse2.FORMAT:
        return lambda _: argoverse2.read(log.path, log.maps[listing.map], config.assumed_sizes)
    if listing.format == nuplan.FORMAT:
        return nuplan.reader(log.path, log.maps[listing.map], config.nuplan)
    return custom.reader(log.path, listing.format)


@contextmanager
def open_scenes(
    log: LogFile, listing: Listing, config: ReadConfig
) -> Iterator[Callable[[Span], Scene | BadInput]]:
    """Yields a function from a span to its scene, or to what is wrong with it."""

    def attempt(span: Span) -> Scene | BadInput:
        try:
            with np.errstate(invalid="ignore", over="ignore"):  # bad values are reported by track
                return with_lane_graph(read(span))
        except BadInput as bad:
            return bad

    with ExitStack() as stack:
        read = _reader(log, listing, config, stack)
        yield attempt
