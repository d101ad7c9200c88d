"""The tutorials' scripts, at a tiny size. test_run.py's first run is the first tutorial."""

import json
import re
import subprocess

import numpy as np
import pyarrow.parquet as pq
from PIL import Image

from support.commands import environment, output_of, query
from support.real_data import ROOT

TINY = ["demo.scenes=12", "cache.anchor_stride=15", "imitation.epochs=12", "imitation.width=64"]
TINY += ["promote.min_agents=5", "promote.min_success=0.6", "promote.max_at_fault_collision=0.2"]
TINY += ["evaluate.endurance_worlds=0", "evaluate.search_agents=1"]


def follow(tutorial, folder, settings, **variables):
    """Run a tutorial's script in a folder, and return all that it prints."""
    words = [word for setting in settings for word in ("--set", setting)]
    done = subprocess.run(
        ["sh", ROOT / "examples/tutorials" / tutorial, *words],
        cwd=folder,
        env=environment({"MILEMARK_WORKERS": "1", **variables}),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_a_planners_bug_is_found_fixed_guarded_and_drawn(tmp_path, demo_folder):
    said = follow("test_planner.sh", tmp_path, ["evaluate.max_scenes=1"], LOGS=str(demo_folder))

    def at_fault(rows, driver):
        chosen = [("driver", "=", driver), ("mode", "=", "log_replay")]
        return pq.read_table(tmp_path / rows, filters=chosen)["at_fault_collision"].to_pylist()

    found = json.loads((tmp_path / "found/search.json").read_text())
    assert found["groups"][0]["group"].startswith("cyclist/")
    assert at_fault("new.parquet", "old_planner:Planner") == [1] * found["scenarios"]
    assert sum(at_fault("accepted.parquet", "planner:Planner")) < found["scenarios"] / 2
    assert "new.parquet is worse than accepted.parquet" in said
    assert "The guard failed" in said
    assert re.search(r"before.png: 0 of 1 succeed.*collision with agent added-cyclist", said)
    before, after = (np.array(Image.open(tmp_path / f"{n}.png")) for n in ("before", "after"))
    assert before.shape == after.shape
    assert (before != after).any()


def test_the_labs_model_goes_from_init_to_a_promoted_version(tmp_path, monkeypatch):
    said, lab = follow("own_model.sh", tmp_path, TINY), tmp_path / "lab"

    assert "Version 1 is the champion" in said
    assert re.search(r"^train +sample .* short_future$", said, re.MULTILINE)
    assert all(words in said for words in ("ADE at 5s", "bytes: ", "A short search found"))
    assert "not run" not in said
    assert "edited" not in said
    scores = json.loads((lab / "outputs/evaluate/scores.json").read_text())
    assert (scores["driver"], scores["held_out"]) == ("imitation:Planner", True)
    assert scores["log_replay"]["ade"] < 0.7 * scores["baselines"]["blind"]["log_replay"]["ade"]
    assert "A: . (idm)" in said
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
