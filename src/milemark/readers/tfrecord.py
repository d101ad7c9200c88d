"""TFRecord framing: length, its checksum, payload, its checksum."""

import gzip
import os
import struct
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import google_crc32c
import numpy as np

from milemark.ledger.reasons import Reason
from milemark.readers.listing import Span
from milemark.readers.problems import MAX_SCENE_BYTES, MAX_UNPACKED_BYTES, BadInput, check_limit

HEADER = struct.Struct("<QI")
FOOTER = struct.Struct("<I")
_SEARCH_BYTES = 2**20


def masked_crc(data: bytes) -> int:
    crc: int = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def frame(payload: bytes) -> bytes:
    length = struct.pack("<Q", len(payload))
    return length + FOOTER.pack(masked_crc(length)) + payload + FOOTER.pack(masked_crc(payload))


def payload_length(header: bytes) -> int | None:
    """The length that a record's header gives, or None if these bytes are no header."""
    if len(header) < HEADER.size:
        return None
    length, checksum = HEADER.unpack_from(header)
    return length if checksum == masked_crc(header[:8]) else None


def is_gzip(head: bytes) -> bool:
    return head.startswith(b"\x1f\x8b\x08") and payload_length(head) is None


def _unpacked(file: BinaryIO) -> Iterator[bytes]:
    """Where the stream breaks, what was sound and then one stray byte, so that a tail is
    counted.
    """
    try:
        with gzip.open(file) as stream:
            while chunk := stream.read1(_SEARCH_BYTES):
                check_limit(stream.tell(), MAX_UNPACKED_BYTES, "bytes once unpacked")
                yield chunk
    except (EOFError, gzip.BadGzipFile, zlib.error):
        yield b"\0"


def starts_with_record(path: Path, head: bytes) -> bool:
    if is_gzip(head):
        with path.open("rb") as file:
            head = next(_unpacked(file), b"")
    return payload_length(head) is not None


@contextmanager
def open_records(path: Path) -> Iterator[BinaryIO]:
    """A gzip file is unpacked to a temporary one, since finding records takes seeking."""
    with path.open("rb") as file:
        if not is_gzip(file.peek(HEADER.size)):
            yield file
            return
        with tempfile.TemporaryFile() as plain:
            plain.writelines(_unpacked(file))
            yield plain


def _next_header(file: BinaryIO, offset: int, end: int) -> int:
    """The first offset from here on that holds a header, or else `end`."""
    for base in range(offset, end, _SEARCH_BYTES):
        file.seek(base)
        chunk = file.read(_SEARCH_BYTES + HEADER.size - 1)
        if len(chunk) < HEADER.size:
            break
        words = np.ndarray(len(chunk) - 3, "<u4", chunk, strides=1)  # one at every byte
        plausible = (words[:-8] > 0) & (words[:-8] <= MAX_SCENE_BYTES) & (words[4:-4] == 0)
        for at in np.flatnonzero(plausible).tolist():
            if payload_length(chunk[at : at + HEADER.size]) is not None:
                return base + int(at)
    return end


def spans(file: BinaryIO) -> Iterator[Span]:
    """Every record, from the headers alone. A damaged stretch, up to the next header, is one."""
    end = file.seek(0, os.SEEK_END)
    offset = 0
    while offset < end:
        file.seek(offset)
        length = payload_length(file.read(HEADER.size))
        if length is None:
            stop = _next_header(file, offset + 1, end)
        else:
            stop = offset + HEADER.size + length + FOOTER.size
            file.seek(min(stop, end))
            if stop != end and payload_length(file.read(HEADER.size)) is None:
                # If bytes were lost from this record, the next one starts inside its stated length.
                stop = min(stop, _next_header(file, offset + HEADER.size, end))
        yield Span(offset, stop - offset)
        offset = stop


def read_payload(file: BinaryIO, span: Span) -> bytes:
    """One record's payload, with both checksums verified."""
    file.seek(span.offset)
    if span.size < HEADER.size:
        raise BadInput(Reason.TRUNCATED, f"only {span.size} bytes of its header are there")
    length = payload_length(file.read(HEADER.size))
    if length is None:
        raise BadInput(
            Reason.BAD_CHECKSUM,
            f"the header at byte {span.offset:,} is damaged; {span.size:,} bytes were skipped",
        )
    check_limit(length, MAX_SCENE_BYTES, "bytes")
    whole = HEADER.size + length + FOOTER.size
    if span.size < whole:
        raise BadInput(Reason.TRUNCATED, f"it is cut off after {span.size:,} of {whole:,} bytes")
    payload = file.read(length)
    if FOOTER.pack(masked_crc(payload)) != file.read(FOOTER.size):
        raise BadInput(Reason.BAD_CHECKSUM, "its checksum does not match its content")
    return payload
