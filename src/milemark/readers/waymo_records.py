"""TFRecord files of Waymo scenes, as `Scenario` or as `tf.Example` records."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from milemark.ledger.reasons import Reason
from milemark.readers import tfrecord, waymo_example, waymo_scenario
from milemark.readers.listing import Listing, LogFile, ReadSpan, Span
from milemark.readers.problems import BadInput
from milemark.readers.protocol import Reader
from milemark.readers.sources import name_hint
from milemark.readers.wire import Messages

TRACES = "a TFRecord file of traces, which a workspace made with `--template traces` reads"
_SNIFFED_RECORDS = 8
_DECODERS = {
    waymo_scenario.FORMAT: waymo_scenario.decode,
    waymo_example.FORMAT: waymo_example.decode,
}


def _is_trace(record: Messages) -> bool:
    """Tell whether a record is a `SequenceExample` with a named list of steps."""
    try:
        lists = record.singular(2).repeated(1)
        return bool(lists.strings(1)) and lists.singular(2).repeated(1).count > 0
    except BadInput:
        return False


def _record_format(file: BinaryIO, spans: list[Span]) -> str:
    """Return the format of the first sound records. If none is, each is a failed Scenario."""
    is_other = False
    for span in spans[:_SNIFFED_RECORDS]:
        try:
            payload = tfrecord.read_payload(file, span)
            record = Messages.root(payload)
            record.has()
        except BadInput:
            continue
        if waymo_scenario.is_scenario(record):
            return waymo_scenario.FORMAT
        if waymo_example.is_example(record):
            return waymo_example.FORMAT
        if _is_trace(record):
            raise BadInput(Reason.NOT_A_LOG, TRACES)
        is_other = is_other or bool(payload)
    if is_other:
        raise BadInput(Reason.NOT_A_LOG, "a TFRecord file, but not of Waymo scenes")
    return waymo_scenario.FORMAT


class WaymoReader(Reader):
    name = "tfrecord"

    def promises(self, file_name: str) -> bool:
        return name_hint(file_name) == "tfrecord"

    def recognises(self, log: LogFile) -> bool:
        head = log.stored_head
        return self.promises(log.path.name) or tfrecord.starts_with_record(log.path, head)

    def list_scenes(self, log: LogFile) -> Listing:
        with tfrecord.open_records(log.path) as records:
            spans = list(tfrecord.spans(records))
            if not spans:
                raise BadInput(Reason.EMPTY_FILE, "the file is empty once unpacked")
            is_packed = tfrecord.is_gzip(log.stored_head)
            return Listing(_record_format(records, spans), spans, divisible=not is_packed)

    @contextmanager
    def open(self, log: LogFile, listing: Listing) -> Iterator[ReadSpan]:
        decode = _DECODERS[listing.format]
        with tfrecord.open_records(log.path) as records:
            yield lambda span: decode(tfrecord.read_payload(records, span))
