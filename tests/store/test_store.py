import tarfile
from dataclasses import fields, replace

import numpy as np
import pytest

import milemark
from milemark import MilemarkError
from milemark.base.shards import DamagedShard, ShardWriter, read_blob
from milemark.ledger.notes import Note, NoteKind
from milemark.store.codec import decode_scene, encode_scene
from milemark.store.episodes import Episodes, EpisodeStore, EpisodeWriter, encode_episodes
from milemark.store.scenes import SceneStore
from support.logs import car, scene
from support.real_data import ROOT

NOTES = (Note(NoteKind.WRONG_CLOCK, 2, "why"),)


def test_a_scene_survives_encoding_to_the_millimetre(demo_folder):
    logs = [
        *milemark.read(demo_folder, on_problem=lambda _: None),
        scene([]),
        replace(scene([car()]), notes=NOTES, current_time_index=3, tracks_to_predict=(0,)),
        scene([car(invalid=range(31))]),
    ]
    assert any(log.faults for log in logs)
    for log in logs:
        copy = decode_scene(encode_scene(log), log.id)
        for field in fields(log):
            a, b = getattr(log, field.name), getattr(copy, field.name)
            if field.name not in ("agents", "map", "signals"):
                np.testing.assert_equal(a, b)
                continue
            for name, array in vars(a).items():
                other = getattr(b, name)
                assert (array.dtype, array.shape) == (other.dtype, other.shape)
                assert np.array_equal(array, other) or np.abs(array - other).max() < 0.0006, name


def test_a_damaged_or_missing_shard_is_named(tmp_path):
    with ShardWriter(tmp_path) as writer:
        first, second = writer.add(b"one"), writer.add(b"two")
        path = writer.finish()
    path.write_bytes(path.read_bytes().replace(b"two", b"twO"))
    assert read_blob(path, first) == b"one"
    with pytest.raises(DamagedShard, match=path.name):
        read_blob(path, second)
    path.unlink()
    with pytest.raises(DamagedShard, match=path.name):
        read_blob(path, first)


def test_episodes_keep_their_columns_and_a_newer_format_is_refused(tmp_path):
    columns = {
        "a": np.arange(30, dtype=np.float16).reshape(5, 3, 2),
        "m": np.eye(5, 2, dtype=bool),
        "none": np.zeros((5, 0)),
    }
    writer = EpisodeWriter(tmp_path / "e", {"note": 1})
    writer.add(encode_episodes(Episodes(["x", "y"], np.array([4, 1]), columns)))
    writer.close()
    (shard,) = EpisodeStore(tmp_path / "e").shards()
    assert (shard.ids, shard.steps.tolist()) == (["x", "y"], [4, 1])
    for name, column in columns.items():
        np.testing.assert_array_equal(shard.columns[name], column, strict=True)
    manifest = tmp_path / "e" / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"version": 1', '"version": 2'))
    with pytest.raises(MilemarkError, match="format version 2"):
        EpisodeStore(tmp_path / "e")


def test_a_released_scene_store_opens_with_defaults_for_what_it_lacks(tmp_path):
    with tarfile.open(ROOT / "tests/released/driving-v1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    store = SceneStore(next(tmp_path.glob("**/outputs/cache/scenes")))
    assert store.index["future_steps"].null_count == len(store) > 0
    for log in (ref.load() for ref in store):
        assert (log.notes, log.current_time_index, log.map.sign_lanes.shape) == ((), None, (0, 2))
        assert log.agents.valid.any()
