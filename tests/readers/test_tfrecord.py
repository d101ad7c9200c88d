import gzip
import struct

import pytest

import milemark
from milemark import MilemarkError
from support.logs import street
from support.protos import _checksum, record, write_records

A, B, C = (record(street(name)) for name in "abc")


def read(path, content):
    path.write_bytes(content)
    problems = []
    ids = [scene.id for scene in milemark.read(path, on_problem=problems.append)]
    return ids, [(problem.record, problem.reason) for problem in problems]


def flip(content, at):
    return content[:at] + bytes([content[at] ^ 0x40]) + content[at:][1:]


@pytest.mark.parametrize("name", ["training.tfrecord-00000-of-01000", "x.tfrecord", "no suffix"])
def test_a_shard_is_read_whatever_its_name(tmp_path, name):
    assert read(tmp_path / name, A + B + C) == (["a", "b", "c"], [])


@pytest.mark.parametrize(
    ("damaged", "reason"),
    [
        (flip(B, 500), "bad_checksum"),
        (flip(B, -1), "bad_checksum"),
        (flip(B, 1), "bad_checksum"),
        (flip(B, 9), "bad_checksum"),
        (bytes(len(B)), "bad_checksum"),
        (B[:700], "truncated"),
        (record(b""), "malformed"),
        (record(b"\xff" * 40), "malformed"),
    ],
    ids=["payload", "footer", "length", "header", "zeroed", "bytes lost", "empty", "not protobuf"],
)
def test_good_records_around_a_bad_one_are_kept(tmp_path, damaged, reason):
    assert read(tmp_path / "x.tfrecord", A + damaged + C) == (["a", "c"], [(1, reason)])
    assert read(tmp_path / "x.tfrecord", damaged + C) == (["c"], [(0, reason)])


@pytest.mark.parametrize("kept", [1, 11, 12, 900, len(B) - 1])
def test_a_cut_off_tail_is_one_failed_scene(tmp_path, kept):
    assert read(tmp_path / "x.tfrecord", A + B[:kept]) == (["a"], [(1, "truncated")])


def test_a_huge_length_is_refused_without_taking_the_memory(tmp_path):
    length = struct.pack("<Q", 2**63 + 5)
    assert read(tmp_path / "x.tfrecord", A + length + _checksum(length) + C) == (
        ["a", "c"],
        [(1, "too_large")],
    )


def test_read_yields_the_good_scenes_and_then_names_the_fault(tmp_path):
    (tmp_path / "x.tfrecord").write_bytes(flip(A, 99) + B)
    (tmp_path / "notes.txt").write_text("no fault")
    scenes = milemark.read(tmp_path)
    assert next(scenes).id == "b"
    with pytest.raises(MilemarkError, match=r"x\.tfrecord, record 0: its checksum"):
        next(scenes)


def test_a_missing_path_and_a_folder_without_logs_are_errors(tmp_path):
    with pytest.raises(MilemarkError, match="nowhere does not exist"):
        list(milemark.read(tmp_path / "nowhere"))
    event = b"\x09" + struct.pack("<d", 1.7e9) + b"\x1a\x0dbrain.Event:2"
    write_records(tmp_path / "events.out.tfevents.1", event)
    with pytest.raises(MilemarkError, match=r"holds no scene.*not_a_log"):
        list(milemark.read(tmp_path))


@pytest.mark.parametrize("name", ["x.tfrecord.gz", "x.tfrecord", "x"])
def test_gzip_is_recognised_by_content(tmp_path, name):
    assert read(tmp_path / name, gzip.compress(A + B) + gzip.compress(C)) == (["a", "b", "c"], [])


def test_a_cut_off_gzip_file_keeps_its_whole_records_and_counts_its_tail(tmp_path):
    first = gzip.compress(A)
    for content in (first + gzip.compress(B)[:200], first[:-4]):
        assert read(tmp_path / "x.tfrecord.gz", content) == (["a"], [(1, "truncated")])
