"""Readers of the user's own: the protocol, and what their cached scenes depend on."""

import runpy
import sys

import pytest

import milemark
from milemark.readers.config import ReadConfig
from milemark.readers.users import surroundings
from milemark.store.scenes import SceneStore
from support.real_data import ROOT
from support.stages import Pipeline, count

PLUGIN = """
import numpy as np
import milemark
from milemark.readers.protocol import Reader

READS = []

def count(path):
    return path.suffix == ".drive"

def read(path, index):
    READS.append(path.name)
    side = path.with_name("city.txt")
    return milemark.build_scene(
        f"{path.parent.name}-{path.stem}",
        position=np.zeros((1, 2, 2)), heading=np.zeros((1, 2)), velocity=np.zeros((1, 2, 2)),
        valid=np.ones((1, 2)), size=(4, 2),
        recording=path.parent.name, location=side.read_text() if side.exists() else "",
    )

class Declared(Reader):
    suffixes = (".drive",)

    def companions(self, path, files):
        return [path.with_name("city.txt")]

    def read(self, log):
        return read(log.path, 0)
"""
BOTH_KINDS = pytest.mark.parametrize("reader", ["drives", "drives:Declared"])


@pytest.fixture(autouse=True)
def plugin(tmp_path, monkeypatch):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/drives.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(tmp_path / "code")
    yield
    sys.modules.pop("drives", None)


def write(path, text="the same bytes"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def pipeline(tmp_path, source, reader):
    return Pipeline(tmp_path / "w", [source], settings=[f"cache.readers=['{reader}']"])


def labels(run):
    scenes = (ref.load() for ref in SceneStore(run.run("cache").outputs / "cache/scenes"))
    return [(scene.recording, scene.location) for scene in scenes]


@BOTH_KINDS
def test_moving_a_file_or_changing_its_side_file_reads_it_again(tmp_path, reader):
    logs = tmp_path / "logs"
    write(logs / "monday/a.drive")
    write(logs / "tuesday/a.drive")
    run = pipeline(tmp_path, logs, reader)
    assert labels(run) == [("monday", ""), ("tuesday", "")]
    (logs / "tuesday").rename(logs / "sunday")
    assert labels(run) == [("monday", ""), ("sunday", "")]
    for city in ("Ulm", "Rom"):
        write(logs / "sunday/city.txt", city)
        assert labels(run) == [("monday", ""), ("sunday", city)]


@BOTH_KINDS
def test_a_side_file_beside_a_lone_log_counts_though_it_is_in_no_source(tmp_path, reader):
    log = write(tmp_path / "logs/a.drive")
    run = pipeline(tmp_path, log, reader)
    digests = set()
    for city in ("Ulm", "Rom"):
        write(log.with_name("city.txt"), city)
        assert labels(run) == [("logs", city)]
        digests.add(surroundings([log], [reader]))
    assert len(digests) == 2


def test_a_declared_companion_is_kept_and_an_unchanged_corpus_is_not_read_again(tmp_path):
    write(tmp_path / "logs/a.drive")
    write(tmp_path / "logs/city.txt", "Ulm")
    run = pipeline(tmp_path, tmp_path / "logs", "drives:Declared").run("cache").run("cache")
    assert run.counts["cache"]["file"] == count(2, 2)
    assert sys.modules["drives"].READS == ["a.drive"]


def test_a_users_reader_names_its_format_and_its_empty_files_are_failures(tmp_path):
    write(tmp_path / "logs/a.drive")
    write(tmp_path / "logs/b.drive", "")
    problems = []
    config = ReadConfig(readers=("drives:Declared",))
    (scene,) = milemark.read(tmp_path / "logs", config, problems.append)
    assert (scene.format, problems[0].reason) == ("drives:Declared", "empty_file")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("agent,step,x,y,heading,speed\ncafé,0,1.5,2,0,10\ncafé,1,2.5,2,0,10\n", "utf-8-sig"),
        (
            "My tracks\r\n Agent ; STEP;X;Y;Heading;Speed\r\n"
            "café;0;1,5;2;0;10\r\n;;;;;\r\ncafé;1;2,5;2;0;10\r\nTotal;1;4;4;0;20\r\n",
            "utf-8",
        ),
        (
            "x\ty\tstep\tagent\theading\tspeed\n1.5\t2\t0\tcafé\t0\t10\n2.5\t2\t1\tcafé\t0\t10",
            "utf-8",
        ),
    ],
    ids=["plain", "a European spreadsheet's", "tabs"],
)
def test_the_example_reads_csv_as_people_save_it(tmp_path, text, encoding):
    path = tmp_path / "a.tracks.csv"
    path.write_bytes(text.encode(encoding))
    scene = runpy.run_path(str(ROOT / "examples/csv_reader.py"))["read"](path, 0)
    assert scene.agents.id.tolist() == ["café"]
    assert (scene.agents.position[0] + scene.origin).tolist() == [[1.5, 2, 0], [2.5, 2, 0]]


@pytest.mark.parametrize(
    ("row", "complaint"),
    [
        ("café,1,2,2,0,10", "row 5 is not utf-8"),
        ("van,1,2 m,2,0,10", "row 5 has '2 m' for x"),
        ("van,1.5,2,2,0,10", "row 5 has '1.5' for step"),
        (",1,2,2,0,10", "row 5 names no agent"),
        ("van,0,9,2,0,10", "row 5 differs from an earlier row of van at step 0"),
        ("van,1,2,5,2,0,10", "row 5 has 7 cells"),
        ("van,1,2", "row 5 has 3 cells"),
    ],
)
def test_the_examples_refusals_name_the_row(tmp_path, row, complaint):
    path = tmp_path / "a.tracks.csv"
    path.write_text(f"Title\nagent,step,x,y,heading,speed\nvan,0,1,2,0,10\n\n{row}\n", "cp1252")
    with pytest.raises(ValueError, match=complaint):
        runpy.run_path(str(ROOT / "examples/csv_reader.py"))["read"](path, 0)
