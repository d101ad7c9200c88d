"""A corpus of any size from a few real Scenario records."""

import struct
from pathlib import Path

import numpy as np
from tests.support.protos import Scenario, payloads, record

RECORDS_PER_FILE = 100


class Template:
    """A record whose id and tracks can be changed in place, so that copies are distinct scenes."""

    def __init__(self, payload: bytes) -> None:
        message = Scenario.FromString(payload)
        payload = message.SerializeToString()
        self._payload = payload
        self._id = message.id
        at = 0
        places = []
        for state in (s for track in message.tracks for s in track.states if s.valid):
            at = payload.index(struct.pack("<BdBd", 0x11, state.x, 0x19, state.y), at + 1) + 1
            places.append(at)
        self._x = np.array(places)

    def copy(self, number: int) -> bytes:
        """Its tracks lie a few centimetres aside, so that it forms a split group of its own."""
        content = bytearray(self._payload.replace(self._id, f"{number:0{len(self._id)}x}".encode()))
        doubles = np.ndarray(len(content) - 7, "<f8", content, strides=1)
        row, column = divmod(number // 2, 100)
        doubles[self._x] += (column - 50) * 0.01
        doubles[self._x + 9] += (row % 100 - 50) * 0.01
        return bytes(content)


def real_payloads(folder: Path) -> list[bytes]:
    return [p for path in sorted(folder.glob("*.tfrecord*")) for p in payloads(path.read_bytes())]


def write_corpus(folder: Path, originals: list[bytes], scenes: int) -> Path:
    templates = [Template(payload) for payload in originals]
    folder.mkdir(parents=True)
    for first in range(0, scenes, RECORDS_PER_FILE):
        with (folder / f"{first:07d}.tfrecord").open("wb") as file:
            for number in range(first, min(first + RECORDS_PER_FILE, scenes)):
                file.write(record(templates[number % len(templates)].copy(number)))
    return folder
