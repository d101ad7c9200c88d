"""A small file that would fill the memory once parsed fails alone, and is never parsed."""

import gzip

import pytest

from milemark.readers.config import ReadConfig
from milemark.readers.logs import scan
from support.logs import car, json_scene

MANY = 2_100_000
DENSE = {
    "objects.json": (b'{"roads": [], "objects": [', b"{},", b"{}]}"),
    "numbers.json": (b"[", b"0,", b"NaN]"),
    "elements.xodr": (b"<OpenDRIVE>", b"<a/>", b"</OpenDRIVE>"),
    "elements.xml": (b'<commonRoad commonRoadVersion="2020a">', b"<a/>", b"</commonRoad>"),
}


@pytest.mark.parametrize("name", DENSE)
def test_a_small_gzip_of_tiny_items_is_too_large_and_a_packed_scene_beside_it_reads(tmp_path, name):
    start, item, end = DENSE[name]
    dense, sound = tmp_path / f"{name}.gz", tmp_path / "sound.json.gz"
    dense.write_bytes(gzip.compress(start + item * MANY + end))
    movers = [car(y=4 * lane, steps=91) for lane in range(250)]
    sound.write_bytes(gzip.compress(json_scene("s", movers).encode(), 1))
    refusal, scene = (item for _, item in scan([dense, sound], ReadConfig()))
    assert refusal.reason == "too_large"
    assert len(scene.agents) == 250
