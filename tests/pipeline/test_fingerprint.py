import pytest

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
        ("viz.drawing", ["evaluate"]),
        ("learn.policy", ["train", "evaluate"]),
        ("sim.kernels.dynamics", ["rollout", "train", "evaluate"]),
        ("geometry.contact", ["filter", "rollout", "train", "evaluate"]),
        ("metrics.scores", ["evaluate"]),
        ("ledger.accounting", STAGES),
        ("cli.main", []),
        ("scenarios.demo.traffic", []),
    ],
)
def test_a_module_belongs_to_the_stages_that_import_it(module, readers):
    found = [
        s for s in STAGES if f"milemark.{module}" in code_files(ROOT / "stages" / f"{s}.py", ROOT)
    ]
    assert found == readers


def test_the_users_own_modules_count_however_they_are_imported(tmp_path):
    files = {
        "stage.py": "import json\ndef work():\n    from mine import a\n",
        "mine/__init__.py": "",
        "mine/a.py": "try:\n    from .b import x\nexcept ImportError:\n    pass\n",
        "mine/b.py": "x = 1\n",
        "mine/unused.py": "",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    before = fingerprint(tmp_path / "stage.py", tmp_path)
    (tmp_path / "mine/unused.py").write_text("y = 2\n")
    assert fingerprint(tmp_path / "stage.py", tmp_path) == before
    (tmp_path / "mine/b.py").write_text("x = 2\n")
    assert fingerprint(tmp_path / "stage.py", tmp_path) != before
