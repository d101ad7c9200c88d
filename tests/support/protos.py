"""Waymo's Scenario for the protobuf runtime: a writer and reader that share no code with ours."""

import struct

import google_crc32c
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# name: number, type; * is repeated, and | puts the field in the message's oneof.
_MESSAGES = {
    "Point": "x 1 double, y 2 double, z 3 double",
    "State": "x 2 double, y 3 double, z 4 double, length 5 float, width 6 float, height 7 float, "
    "heading 8 float, vx 9 float, vy 10 float, valid 11 bool",
    "Track": "id 1 int32, kind 2 int32, states 3 *State",
    "Light": "lane 1 int64, state 2 int32, stop_point 3 Point",
    "Frame": "lights 1 *Light",
    "Neighbour": "id 1 int64",
    "Lane": "mph 1 double, type 2 int32, points 8 *Point, entries 9 *int64, exits 10 *int64, "
    "left 11 *Neighbour, right 12 *Neighbour",
    "Line": "type 1 int32, points 2 *Point",
    "Sign": "lanes 1 *int64, position 2 Point",
    "Area": "points 1 *Point",
    "Feature": "id 1 int64, lane 3 |Lane, road_line 4 |Line, road_edge 5 |Line, stop_sign 7 |Sign, "
    "crosswalk 8 |Area, speed_bump 9 |Area, driveway 10 |Area",
    "Required": "index 1 int32, difficulty 2 int32",
    "Scenario": "times 1 *double, tracks 2 *Track, of_interest 4 *int32, id 5 bytes, ego 6 int32, "
    "frames 7 *Frame, features 8 *Feature, now 10 int32, to_predict 11 *Required",
}


def message_classes(messages, package):
    field_type = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name=f"{package}.proto", package=package)
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        if "|" in fields:
            message.oneof_decl.add(name="which")
        for field_name, number, kind in (field.split() for field in fields.split(", ")):
            label = field_type.LABEL_REPEATED if "*" in kind else field_type.LABEL_OPTIONAL
            field = message.field.add(name=field_name, number=int(number), label=label)
            if "|" in kind:
                field.oneof_index = 0
            kind = kind.lstrip("*|")
            if kind in messages:
                field.type, field.type_name = field_type.TYPE_MESSAGE, f".{package}.{kind}"
            else:
                field.type = getattr(field_type, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {
        name: message_factory.GetMessageClass(pool.FindMessageTypeByName(f"{package}.{name}"))
        for name in messages
    }


Scenario = message_classes(_MESSAGES, "waymo")["Scenario"]


def _checksum(data):
    crc = google_crc32c.value(data)
    return struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) % 2**32)


def record(message):
    payload = message if isinstance(message, bytes) else message.SerializeToString()
    length = struct.pack("<Q", len(payload))
    return length + _checksum(length) + payload + _checksum(payload)


def write_records(path, *messages):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"".join(map(record, messages)))
    return path


def payloads(content):
    at = 0
    while at < len(content):
        (length,) = struct.unpack_from("<Q", content, at)
        yield content[at + 12 : at + 12 + length]
        at += 16 + length


_EXAMPLE = {
    "Bytes": "value 1 *bytes",
    "Floats": "value 1 *float",
    "Integers": "value 1 *int64",
    "Feature": "text 1 |Bytes, floats 2 |Floats, integers 3 |Integers",
    "Entry": "key 1 bytes, value 2 Feature",
    "Features": "entries 1 *Entry",
    "Example": "features 1 Features",
    "List": "steps 1 *Feature",
    "ListEntry": "key 1 bytes, value 2 List",
    "Lists": "entries 1 *ListEntry",
    "SequenceExample": "context 1 Features, lists 2 Lists",
}
Example, SequenceExample = map(message_classes(_EXAMPLE, "tf").get, ("Example", "SequenceExample"))
