"""One workspace outside git, used through the commands."""

import json
import os
import re
import shutil
import subprocess
from functools import partial
from xml.etree import ElementTree

import mlflow
import psutil
import pyarrow.parquet as pq
import pytest
from PIL import Image

from milemark import Simulator, load_policy
from milemark.runner.gc import disk_use
from milemark.tracking.addresses import mlflow_uri
from support.commands import (
    BIN,
    SET_TINY,
    all_ended,
    command,
    environment,
    ledger,
    milemark,
    query,
    stages_that_ran,
    wait_for,
)
from support.logs import car, scene, street
from support.protos import write_records
from support.real_data import ROOT
from support.stages import contents

pytestmark = pytest.mark.xdist_group("run")
STAGES = ["survey", "cache", "filter", "rollout", "train", "evaluate"]
# The choice of BLAS kernels moves the demo's last bits, and other runs are compared with this one.
KEPT_VARIABLES = ("HOME", "PATH", "XDG_CACHE_HOME", "OPENBLAS_", "OMP_")
NOTE_CONNECTIONS = """
import os, sys

def note(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo"):
        with open(os.environ["NOTES"], "a") as file:
            print(arguments[0] if event == "socket.getaddrinfo" else arguments[1], file=file)
        raise OSError("the test allows no connection")

sys.addaudithook(note)
with open(os.environ["NOTES"], "a") as file:
    print("watched", file=file)
"""


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    """The workspace of the tutorial docs/first-driver.md, at a tiny size."""
    folder = tmp_path_factory.mktemp("run") / "my wörk 100%" / "first"
    folder.parent.mkdir()
    (folder.parent / "milemark").symlink_to(BIN / "milemark")  # and nothing else of its environment
    (folder.parent / "sitecustomize.py").write_text(NOTE_CONNECTIONS)
    path = os.pathsep.join(filter(None, [str(folder.parent), os.environ.get("PYTHONPATH")]))
    # Without the tests' own switches, so that the product must set them.
    env = {key: value for key, value in os.environ.items() if key.startswith(KEPT_VARIABLES)}
    env |= {"PYTHONPATH": path, "NOTES": str(folder.parent / "notes")}
    env["PATH"] = f"{folder.parent}{os.pathsep}{env['PATH']}"
    words = ["sh", ROOT / "examples/tutorials/first_driver.sh", *SET_TINY]
    done = subprocess.run(
        words, cwd=folder.parent, env=env, capture_output=True, text=True, timeout=400
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Traceback" not in done.stdout + done.stderr
    return folder, done


@pytest.fixture
def folder(first_run, tmp_path):
    """A copy to change."""
    return shutil.copytree(first_run[0], tmp_path / "copy")


def test_a_run_shows_progress_and_ends_with_the_funnel_the_scores_and_mlflow(first_run):
    folder, done = first_run
    assert "MB/s" in done.stderr
    assert "Warning" not in done.stderr
    for text in (
        "synthetic",
        "1 duplicate",
        "bad_checksum",
        "self play",
        "lattice",
        "unshielded",
        "The shield overruled",
        "km per incident",
        "mlflow ui",
    ):
        assert text in done.stdout
    assert (folder / "outputs/train/policy.safetensors").exists()


def test_the_first_tutorial_explains_compares_and_ends_in_a_picture(first_run):
    folder, done = first_run
    assert "failed (non_finite)" in done.stdout
    assert "A: . (lattice)" in done.stdout
    with Image.open(folder / "drive.png") as picture:
        assert (0x1F, 0x6F, 0xD0) in {colour for _, colour in picture.getcolors(10**6)}  # driven


def test_a_default_run_opens_no_connection(first_run):
    notes = (first_run[0].parent / "notes").read_text().splitlines()
    assert notes.count("watched") >= 8  # the launcher, DVC and six stages
    assert [note for note in notes if note != "watched" and not note.startswith("/")] == []


def test_counts_are_equal_in_the_ledger_sql_and_mlflow(first_run):
    folder, _ = first_run
    expected = {}
    for stage, units in ledger(folder).items():
        for unit, count in units.items():
            expected |= {(stage, f"{unit}.{key}"): count[key] for key in ("in", "kept")}
            expected |= {
                (stage, f"{unit}.{o}.{r}"): n
                for o in ("dropped", "failed")
                for r, n in count[o].items()
            }
    rows = query(
        folder,
        "select stage, rtrim(unit || '.' || outcome || '.' || reason, '.'), count from counts",
    )
    assert {(stage, key): n for stage, key, n in rows} == expected
    metrics = query(
        folder, "select name, key, value from metrics join runs using (run_uuid)", "mlflow.db"
    )
    logged = {(stage, key): value for stage, key, value in metrics}
    assert expected.items() <= logged.items()
    assert logged["cache", "validity.position.non_finite"] == 2  # one x, and the z that follows it
    assert query(folder, "select distinct status from runs", "mlflow.db") == [("FINISHED",)]
    assert (
        len(query(folder, "select * from tags where key = 'mlflow.parentRunId'", "mlflow.db")) == 6
    )
    assert ("cache", "awkward.tfrecord#4", "bad_checksum") in query(
        folder, "select stage, item, reason from failures"
    )
    hashes = query(
        folder, "select hash from hashes where path = 'outputs/train/policy.safetensors'"
    )
    assert len(hashes) == 2
    assert hashes[0] == hashes[1]


def test_explain_follows_a_file_a_scene_and_a_track(first_run):
    def explain(item, **options):
        return milemark("explain", item, cwd=first_run[0], **options)

    assert "failed (bad_checksum)" in explain(".milemark/demo/awkward.tfrecord").stdout
    assert "dropped (duplicate)" in explain("synthetic-0000").stdout
    assert "position is nan at step 40" in explain("synthetic-nan").stdout
    track = explain("synthetic-ego-only/1 ").stdout  # as pasted, with a space
    assert "controlled, and a demonstration" in track
    assert "rollout" in track
    assert "no item 'nobody'" in explain("nobody", ok=False).stderr


def test_evaluate_on_any_logs_agrees_with_the_stage_and_needs_no_workspace(first_run, tmp_path):
    folder, rows = first_run[0], tmp_path / "rows.parquet"
    policy, logs = folder / "outputs/train/policy.safetensors", folder / ".milemark/demo"
    few = ["--set", "evaluate.endurance_worlds=1"]
    scores = json.loads(
        milemark(
            "evaluate", logs, "--policy", policy, "--json", "--rows", rows, *few, cwd=tmp_path
        ).stdout
    )
    assert scores["scenes"] == 8
    assert scores["baselines"]["expert"]["log_replay"]["success"] == 1

    def outcomes(path):
        return {
            (r["driver"], r["mode"], r["track"]): r["outcome"]
            for r in pq.read_table(path).to_pylist()
        }

    assert len(outcomes(rows)) == scores["agents"] * 6 * 3  # drivers and modes
    assert outcomes(folder / "outputs/evaluate/agents.parquet").items() <= outcomes(rows).items()
    assert list(tmp_path.iterdir()) == [rows]


def test_a_second_run_does_no_work_and_a_setting_reruns_the_stages_that_read_it(folder):
    before, counts = contents(folder / "outputs"), ledger(folder)
    milemark("run", cwd=folder)
    assert stages_that_ran(folder) == ["survey"]
    assert (contents(folder / "outputs"), ledger(folder)) == (before, counts)
    assert len(query(folder, "select * from runs", "mlflow.db")) == 7
    milemark("run", "--set", "train.network.width=16", cwd=folder)
    assert stages_that_ran(folder) == ["survey", "train", "evaluate"]
    places = query(folder, "select artifact_uri from runs order by start_time", "mlflow.db")
    assert [place.startswith(folder.as_uri()) for (place,) in places] == [False] * 7 + [True] * 7
    milemark("run", "--set", "filter.min_steps=4", "--until", "filter", cwd=folder)
    assert stages_that_ran(folder) == ["survey", "filter"]


def test_editing_a_module_reruns_the_stages_that_import_it(folder, tmp_path):
    package = shutil.copytree(ROOT / "src/milemark", tmp_path / "src/milemark")
    for name in ("dvc.yaml", "prefect.yaml", "flows", "stages"):  # the rest of a checkout
        (tmp_path / name).symlink_to(ROOT / name)
    for module, stages in (
        ("learn/ppo.py", ["train"]),
        ("readers/gpudrive_json.py", ["cache"]),
    ):
        with (package / module).open("a") as file:
            file.write("EDITED = True\n")
        milemark("run", cwd=folder, env={"PYTHONPATH": str(package.parent)})
        assert stages_that_ran(folder) == ["survey", *stages]


def test_a_failed_run_says_why_and_shows_no_earlier_counts(folder):
    done = milemark("run", "--set", "filter.min_steps=92", cwd=folder, ok=False)
    assert "has 91 steps and filter.min_steps is 92" in done.stderr
    assert "policy in outputs/train is older" in done.stderr
    assert "ERROR" not in done.stderr
    assert "rollout (not run)" in done.stdout
    assert "self play" not in done.stdout
    counts = ledger(folder)
    assert (list(counts), counts["filter"]["track"]["kept"]) == (STAGES[:3], 0)
    assert not (folder / "outputs/filter").exists()
    assert "too_short" in milemark("explain", "synthetic-ego-only/1", cwd=folder).stdout
    assert len(query(folder, "select * from runs where status = 'FAILED'", "mlflow.db")) == 2
    milemark("run", "--set", "filter.min_steps=3", cwd=folder)
    assert list(ledger(folder)) == STAGES


def test_killing_the_launcher_dvc_or_a_stage_leaves_nothing_behind_and_the_next_run_recovers(
    folder,
):
    words = [BIN / "milemark", "run", "--set", "train.cloning.updates=10000000"]
    options = {"cwd": folder, "env": environment(), "stderr": subprocess.PIPE, "text": True}
    for victim, complaint in (("launcher", ""), ("dvc", "killed"), ("stage", "killed")):
        shutil.rmtree(folder / ".milemark/unfinished/train", ignore_errors=True)
        with subprocess.Popen(words, **options) as launcher:
            wait_for((folder / ".milemark/unfinished/train").exists)
            assert "nother run" in milemark("run", cwd=folder, ok=False).stderr
            family = [psutil.Process(launcher.pid)]
            family += family[0].children(recursive=True)
            family[{"launcher": 0, "dvc": 1, "stage": -1}[victim]].kill()
            assert complaint in launcher.communicate(timeout=60)[1]
        wait_for(partial(all_ended, family), 30)
        assert "train" not in ledger(folder) or ledger(folder)["train"] == {}
    milemark("run", "--set", "train.cloning.updates=5", cwd=folder)
    statuses = [status for (status,) in query(folder, "select status from runs order by started")]
    assert statuses == ["finished", *["interrupted"] * 3, "finished"]
    assert query(folder, "select * from stage_runs where status = 'running'") == []
    assert query(folder, "select * from runs where status = 'RUNNING'", "mlflow.db") == []


def test_runs_are_listed_shown_with_their_lineage_and_compared(folder):
    milemark("run", "--set", "filter.min_steps=60", "--until", "filter", cwd=folder)
    first, second = (name for (name,) in query(folder, "select id from runs order by started"))
    listing = milemark("runs", "--all", cwd=folder).stdout
    assert first in listing
    assert second in listing
    shown = milemark("runs", second, cwd=folder).stdout
    assert re.search(rf"scenes +\w+ +\w+ +{first}", shown)
    assert "bad_checksum" in shown  # of the cache, which this run did not make
    moved = milemark("runs", first, second, cwd=folder).stdout
    assert re.search(r"filter.min_steps +\d+ +60", moved)
    assert "filter.track.dropped.too_short" in moved
    assert "cache.scene" not in moved


def test_bare_dvc_in_a_git_folder_gives_the_same_outputs_and_records(first_run, tmp_path):
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    milemark("init", ".", cwd=tmp_path)
    shutil.copy(first_run[0] / "params.yaml", tmp_path)
    assert "synthetic" in command("dvc", "repro", cwd=tmp_path).stderr
    assert contents(tmp_path / "outputs") == contents(first_run[0] / "outputs")
    assert stages_that_ran(tmp_path) == STAGES
    assert "self_play.success" in command("dvc", "metrics", "show", cwd=tmp_path).stdout
    assert '"train" -> "evaluate"' in command("dvc", "dag", "--dot", cwd=tmp_path).stdout
    command("dvc", "repro", cwd=tmp_path)
    assert ledger(tmp_path) == ledger(first_run[0])
    assert query(tmp_path, "select count(*) from stage_runs where status = 'up_to_date'") == [(5,)]
    untracked = subprocess.check_output(["git", "status", "-suall"], cwd=tmp_path, text=True)
    assert "dvc.lock" in untracked
    assert "outputs" not in untracked
    assert ".milemark" not in untracked


def test_mistakes_get_one_paragraph_and_no_traceback(tmp_path):
    logs = write_records(tmp_path / "a.tfrecord", street("a"))
    (tmp_path / "cut.json").write_text('{"objects": [{"x"')
    milemark("init", "w", cwd=tmp_path)
    for words, folder, complaint in [
        (["run"], tmp_path, "milemark init"),
        (["run", "nowhere"], tmp_path / "w", "nowhere does not exist"),
        (["run", "--until", "flter"], tmp_path / "w", "no stage 'flter'"),
        (["run", "--validation", logs], tmp_path / "w", "needs a source"),
        (["ledger"], tmp_path / "w", "Nothing has run"),
        (["init", logs], tmp_path, "a.tfrecord"),
        (["inspect", "cut.json"], tmp_path, "cut.json: the JSON is cut off"),
        (["evaluate", logs, "--policy", "exprt"], tmp_path, "neither a file nor one of expert"),
    ]:
        message = milemark(*words, cwd=folder, ok=False).stderr
        assert complaint in message
        assert message.count(os.linesep) == 1


def test_inspect_lists_scenes_and_problems(tmp_path):
    write_records(tmp_path / "a.tfrecord", street("a"), b"\xff")
    report = json.loads(milemark("inspect", ".", "--json", cwd=tmp_path).stdout)
    assert (report["scenes"], report["agents"], report["valid"]) == (1, 4, 4 * 31 - 10)
    assert [(p["file"], p["record"], p["reason"]) for p in report["problems"]] == [
        ("a.tfrecord", 1, "malformed")
    ]
    assert "a.tfrecord, record 1: malformed" in milemark("inspect", ".", cwd=tmp_path).stdout


def test_a_damaged_shard_is_named_purged_from_dvc_too_and_rebuilt(folder):
    milemark("run", cwd=folder)
    before = contents(folder / "outputs")
    (shard,) = (folder / "outputs/cache/scenes").glob("*.shard")
    sound = shard.read_bytes()
    at = pq.read_table(shard.with_name("index.parquet"))["offset"][0].as_py()
    for copy in [
        path for path in folder.rglob("*") if path.is_file() and path.read_bytes() == sound
    ]:
        status = copy.stat()
        copy.chmod(0o644)
        with copy.open("r+b") as file:  # as a failing disk would: in place, and unnoticed
            file.seek(at)
            file.write(b"rot")
        copy.chmod(status.st_mode)
        os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))
    done = milemark("run", "--set", "filter.min_steps=4", "--until", "filter", cwd=folder)
    assert f"{shard.name} is damaged" in done.stderr
    milemark("run", "--set", "filter.min_steps=3", cwd=folder)
    assert contents(folder / "outputs") == before
    assert not [
        path
        for path in folder.rglob("*")
        if path.is_file() and path.read_bytes()[at : at + 3] == b"rot"
    ]


def test_gc_frees_earlier_runs_and_keeps_what_the_next_needs(tmp_path, demo_folder):
    milemark("init", ".", cwd=tmp_path)
    for stride in (1, 2, 3, 4):
        milemark(
            "run",
            demo_folder,
            "--set",
            f"cache.anchor_stride={stride}",
            "--until",
            "cache",
            cwd=tmp_path,
        )
    before = contents(tmp_path / "outputs")
    assert disk_use(tmp_path) > 3 * disk_use(tmp_path / "outputs")
    milemark("gc", cwd=tmp_path)
    assert disk_use(tmp_path) < 2 * disk_use(tmp_path / "outputs")
    assert contents(tmp_path / "outputs") == before
    assert (
        "MB/s"
        not in milemark(
            "run", "--set", "cache.anchor_stride=1", "--until", "cache", cwd=tmp_path
        ).stderr
    )


def test_the_policy_is_registered_with_its_datas_hashes_and_loads_back_without_a_pickle(
    first_run, monkeypatch
):
    folder = first_run[0]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_uri(folder / ".milemark"))
    (version,) = mlflow.MlflowClient().search_model_versions("name = 'milemark-policy'")
    inputs = json.loads((folder / "outputs/train/summary.json").read_text())["inputs"]
    assert version.tags["hash.rollout/episodes"] == inputs["outputs/rollout/episodes"]
    policy = load_policy(folder / "outputs/train/policy.safetensors")
    obs = Simulator([scene([car()])], policy.sim).reset()
    actions = mlflow.pyfunc.load_model("models:/milemark-policy/1").predict(
        {name: getattr(obs, name).numpy() for name in policy.fields}
    )
    assert actions.tolist() == policy(obs).tolist()
    stored = [path.name for path in (folder / ".milemark/mlartifacts").rglob("*")]
    assert stored.count("report.html") == 2  # none from the copies that other tests run in
    assert [name for name in stored if name.endswith(".pkl")] == []
    assert query(folder, "select count(*) from metrics where key = 'ppo.kl'", "mlflow.db") > [(1,)]


def test_render_draws_a_scene_as_logged_and_as_driven_and_dvc_plots_the_curves(folder):
    milemark("render", "synthetic-gap", cwd=folder)
    assert "<animateTransform" in (folder / "synthetic-gap.svg").read_text()
    still = ["synthetic-ego-only/1", "--policy", "constant-velocity", "--step", "9", "-o", "a.svg"]
    assert "of 1 succeed" in milemark("render", *still, cwd=folder).stdout
    assert ElementTree.parse(folder / "a.svg").find(".//{*}animateTransform") is None
    assert "no scene or track" in milemark("render", "nobody", cwd=folder, ok=False).stderr
    assert "clip_share" in command("dvc", "plots", "show", "--json", cwd=folder).stdout
