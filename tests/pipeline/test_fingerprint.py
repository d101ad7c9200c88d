import shutil
import sys
from importlib.util import spec_from_file_location

import pytest

from milemark import MilemarkError
from milemark.pipeline import fingerprint as fingerprints
from milemark.pipeline.fingerprint import code_files, fingerprint
from support.real_data import ROOT

STAGES = ["cache", "filter", "rollout", "train", "evaluate"]


@pytest.mark.parametrize(
    ("module", "readers"),
    [
        ("readers.gpudrive_json", ["cache"]),
        ("features.builders", ["cache", "evaluate"]),
        ("filters.demonstrations", ["filter"]),
        ("learn.ppo", ["train"]),
        ("viz.playback", ["evaluate"]),
        ("learn.policy", ["train", "evaluate"]),
        ("sim.dynamics", ["rollout", "train", "evaluate"]),
        ("geometry.contact", ["cache", "filter", "rollout", "train", "evaluate"]),
        ("metrics.scores", ["evaluate"]),
        ("ledger.accounting", STAGES),
        ("cli.main", []),
        ("tracking.sql", []),
        ("scenarios.demo.traffic", []),
    ],
)
def test_a_module_belongs_to_the_stages_that_import_it(module, readers):
    found = [
        s for s in STAGES if f"milemark.{module}" in code_files(ROOT / "stages" / f"{s}.py", ROOT)
    ]
    assert found == readers


@pytest.mark.parametrize(
    ("file", "old", "new", "rerun"),
    [
        ("viz/report.html", "<", "<!-- edited --><", ["evaluate"]),
        ("tracking/sql.py", "\nimport", "\n# edited\nimport", []),
        ("tracking/sql.py", "CONNECT_SECONDS = ", "CONNECT_SECONDS = 1 + ", []),
        ("readers/tfrecord.py", '"""', '# edited\n"""Edited. ', []),
        ("__init__.py", '__version__ = "', '__version__ = "9.', []),
        ("ledger/reasons.py", "    TOO_FAST =", '    NEW = "new"\n    TOO_FAST =', []),
        ("ledger/reasons.py", '"too_fast"', '"speeding"', ["filter"]),
        ("ledger/reasons.py", '"kept"', '"held"', STAGES),
    ],
)
def test_an_edit_to_milemark_reruns_the_stages_whose_results_it_can_change(
    package, monkeypatch, file, old, new, rerun
):
    def hashes():
        scripts = {stage: ROOT / "stages" / f"{stage}.py" for stage in STAGES}
        scripts["decoding"] = package / "pipeline/cache/reading.py"
        return {name: fingerprint(script, ROOT) for name, script in scripts.items()}

    monkeypatch.setattr(fingerprints, "_PACKAGE_HOME", package.parent)
    before = hashes()
    text = (package / file).read_text()
    assert old in text
    (package / file).write_text(text.replace(old, new, 1))
    moved = [name for name, digest in hashes().items() if digest != before[name]]
    (package / file).write_text(text)
    assert moved == rerun + (["decoding"] if "cache" in rerun else [])


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    copy = tmp_path_factory.mktemp("src") / "milemark"
    return shutil.copytree(ROOT / "src/milemark", copy, ignore=lambda *_: ["__pycache__"])


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Writes files: in the workspace `w`, on PYTHONPATH in `lib`, or as the editable `far`."""

    class EditableFinder:
        @staticmethod
        def find_spec(name, *_):
            if name == "far":
                return spec_from_file_location(name, tmp_path / "elsewhere/__init__.py")
            return None

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    write({"w/stage.py": "import json\n", "lib/unused.py": "", "lib/helper.py": "x = 1\n"})
    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path, EditableFinder])
    monkeypatch.syspath_prepend(tmp_path / "lib")
    yield write
    for name, module in list(sys.modules.items()):
        if str(tmp_path) in str(vars(module).get("__file__")):
            del sys.modules[name]


LATE = "import importlib\ndef f():\n    return importlib.import_module({})\n"


@pytest.mark.parametrize(
    ("plugin", "files", "edited"),
    [
        (None, {"w/stage.py": "def work():\n    from pack import a\n", "w/pack/__init__.py": "",
                "w/pack/a.py": "try:\n    from .b import x\nexcept ImportError:\n    pass\n"},
         "w/pack/b.py"),
        ("far.net", {"elsewhere/__init__.py": "", "elsewhere/net.py": "from . import part\n"},
         "elsewhere/part.py"),
        ("plug", {"w/plug.py": "import helper\n"}, "lib/helper.py"),
        ("plug:f", {"w/plug.py": LATE.format("'helper'")}, "lib/helper.py"),
        ("plug:f", {"w/plug.py": LATE.format("'ta' + 'ble'")}, "w/table.py"),
        ("plug", {"w/plug.py": "found = __import__('hel' + 'per')\n"}, "lib/helper.py"),
        ("plug", {"w/plug.py": "DATA_FILES = ['limits.csv']\n"}, "w/limits.csv"),
        ("plug:Net", {"lib/plug.py": "class Net:\n    DATA_FILES = ['data']\n"}, "lib/data/a/b"),
    ],
)  # fmt: skip
def test_the_users_code_and_data_count_however_they_are_reached(
    project, tmp_path, plugin, files, edited
):
    def now():
        return fingerprint(tmp_path / "w/stage.py", tmp_path / "w", [plugin] if plugin else [])

    project(files | {edited: "x = 1\n"})
    before = now()
    project({"lib/unused.py": "y = 2\n", "w/notes.txt": "new"})
    assert now() == before
    project({edited: "x = 2\n"})
    assert now() != before


def test_a_declared_data_file_that_is_missing_is_named(project, tmp_path):
    project({"w/plug.py": "DATA_FILES = ['gone.csv']\n"})
    with pytest.raises(MilemarkError, match=r"plug lists .*gone\.csv in its DATA_FILES"):
        fingerprint(tmp_path / "w/stage.py", tmp_path / "w", ["plug"])
