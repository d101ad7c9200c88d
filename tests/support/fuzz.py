"""Other encodings of a protobuf message, legal and damaged."""

import numpy as np


def varint(value, pad=0):
    value, out = value % 2**64, bytearray()
    while value >= 0x80 or (pad > 0 and len(out) < pad):
        out.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*out, value])


def reencode(message, random):
    """Another legal encoding: any order, packed or not, split, padded, with unknown fields."""

    def field(number, wire, content):
        length = varint(len(content), random.integers(3)) if wire == 2 else b""
        return varint(number << 3 | wire, random.integers(2)) + length + content

    def scalar(kind, value):
        dtype = {kind.TYPE_DOUBLE: "<f8", kind.TYPE_FLOAT: "<f4"}.get(kind.type)
        if kind.type == kind.TYPE_BYTES:
            return 2, value
        return (
            ({"<f8": 1, "<f4": 5}[dtype], np.array(value, dtype).tobytes())
            if dtype
            else (0, varint(int(value), random.integers(3)))
        )

    unknown = [
        field(14, 0, varint(-1)),
        field(3000, 2, b"\xff\xff"),
        field(15, 5, b"abcd"),
        b"\x7b\x08\x01\x7b\x7c\x7c",
    ]
    queues = [[junk] for junk in unknown if random.random() < 0.3]
    for kind, value in message.ListFields():
        if kind.message_type:
            parts = (
                [reencode(item, random) for item in value]
                if kind.is_repeated
                else [b"", reencode(value, random), b""]
            )
            queues.append([field(kind.number, 2, part) for part in parts])
        elif kind.is_repeated and kind.type != kind.TYPE_BYTES:
            cut, items = random.integers(len(value) + 1), [scalar(kind, item) for item in value]
            packed = field(kind.number, 2, b"".join(content for _, content in items[cut:]))
            queues.append([*(field(kind.number, *item) for item in items[:cut]), packed])
        else:
            values = value if kind.is_repeated else [type(value)(1), value]  # the last one counts
            queues.append([field(kind.number, *scalar(kind, item)) for item in values])
    turns = random.permutation([number for number, queue in enumerate(queues) for _ in queue])
    return b"".join(queues[turn].pop(0) for turn in turns)


def mutants(payload, count):
    random = np.random.default_rng(1)
    for _ in range(count):
        content = bytearray(payload)
        for _ in range(random.integers(1, 4)):
            at = random.integers(len(content))
            patch = [random.bytes(1), b"\xff" * 9 + b"\x01", b"\x00", b"", random.bytes(4)][
                random.integers(5)
            ]
            content[at : at + (len(patch) if random.random() < 0.8 else random.integers(9))] = patch
        yield bytes(content[: random.integers(len(content))] if random.random() < 0.1 else content)
