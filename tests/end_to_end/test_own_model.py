"""The tutorial docs/own-model.md, step by step as it is written, at a tiny size."""

import json
import re
import subprocess

import numpy as np
from PIL import Image

from support.commands import environment, output_of, query
from support.real_data import ROOT

TINY = ["demo.scenes=12", "cache.anchor_stride=15", "imitation.epochs=12", "imitation.width=64"]
TINY += ["promote.min_agents=5", "promote.min_success=0.6", "promote.max_at_fault_collision=0.2"]
TINY += ["evaluate.endurance_worlds=0", "evaluate.search_agents=1"]
# A stage that knows nothing of Milemark.
PLAIN = """
  size:
    cmd: "echo bytes: $(wc -c < outputs/train/policy.safetensors) > size.yaml && echo measured"
    deps: [outputs/train]
    params: [imitation.width]
    metrics: [size.yaml]
"""


def test_the_labs_model_goes_from_init_to_a_promoted_version(tmp_path, monkeypatch):
    def shell(script, folder):
        env = environment({"MILEMARK": str(ROOT), "MILEMARK_WORKERS": "1"})
        done = subprocess.run(["sh", "-ec", script], cwd=folder, env=env, capture_output=True)
        said = done.stdout.decode() + done.stderr.decode()
        assert done.returncode == 0, said
        return said

    page = (ROOT / "docs/own-model.md").read_text()
    init, run, compare = re.findall(r"^```sh\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    train, added, section = re.findall(r"^```yaml\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    lab = tmp_path / "lab"
    shell(init, tmp_path)
    graph = re.sub(r"  train:\n(    .*\n)+", train, (lab / "dvc.yaml").read_text())
    (lab / "dvc.yaml").write_text(graph + added + PLAIN)
    (lab / "params.yaml").write_text((lab / "params.yaml").read_text() + section)
    said = shell(run.rstrip() + "".join(f" --set {setting}" for setting in TINY), lab)

    assert "Version 1 is the champion" in said
    assert re.search(r"^train +sample .* short_future$", said, re.MULTILINE)
    assert all(words in said for words in ("ADE at 5s", "measured", "A short search found"))
    assert "not run" not in said
    assert "edited" not in said
    scores = json.loads((lab / "outputs/evaluate/scores.json").read_text())
    assert (scores["driver"], scores["held_out"]) == ("imitation:Planner", True)
    assert scores["log_replay"]["ade"] < 0.7 * scores["baselines"]["blind"]["log_replay"]["ade"]
    assert "success" in shell(compare, lab)
    monkeypatch.chdir(lab)
    assert "short_future" in output_of("runs", query(lab, "select id from runs")[0][0])

    rows = query(lab, "select stage, status, metrics, settings, mlflow_run_id from stage_runs")
    assert {row[0] for row in rows if row[1] == "finished" and row[4]} == {
        *("survey", "cache", "filter", "train", "evaluate", "open_loop", "size")
    }
    metrics, settings = ({row[0]: json.loads(row[at]) for row in rows} for at in (2, 3))
    assert settings["train"]["imitation"]["width"] == settings["size"]["imitation.width"] == 64
    assert metrics["size"] == {"bytes": (lab / "outputs/train/policy.safetensors").stat().st_size}
    # With no weights it would keep its speed on the route, which is that baseline.
    ade = {
        key.split(".")[1]: v
        for key, v in metrics["open_loop"].items()
        if "5s." in key and key.endswith(".ade")
    }
    assert ade["planner"] < 0.9 * min(ade["constant_velocity"], ade["constant_speed_on_route"])
    assert query(lab, "select count from counts where stage = 'train' and reason = 'short_future'")
    tracked = {key for (key,) in query(lab, "select key from metrics", "mlflow.db")}
    assert {"train.sample.kept", "open_loop.5s.planner.min_fde", "size.bytes", "loss"} <= tracked
    picture = np.array(Image.open(lab / "outputs/open_loop/plans.png").convert("RGB"))
    assert (picture == (255, 127, 14)).all(axis=2).sum() > 10  # the first modes, in orange
