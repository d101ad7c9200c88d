"""`milemark evaluate` and `milemark render` on the route task."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image

from milemark import MilemarkError, SimConfig
from milemark.cli.viewing import open_viewer
from milemark.learn.config import NetworkConfig
from milemark.learn.policy import Policy, save_policy
from support.commands import output_of
from support.logs import UNSEEN_LANES, convoy
from support.protos import write_records
from support.towns import write_town

ONE_WORLD = ("--set", "evaluate.endurance_worlds=1")


@pytest.fixture
def logs(tmp_path, monkeypatch):
    """In a folder that is no workspace."""
    monkeypatch.chdir(tmp_path)
    return write_records(tmp_path / "a.tfrecord", convoy("convoy", lanes=UNSEEN_LANES))


def write_policy(path, task, push):
    """A policy whose acceleration action is always `push`."""
    policy = Policy(SimConfig(task=task), NetworkConfig(kind="mlp", inputs=("ego",), width=4))
    with torch.no_grad():
        policy.network.body[-1].weight.zero_()
        policy.network.body[-1].bias.copy_(torch.tensor([push, 0]))
    save_policy(policy, path)
    return path


@pytest.mark.parametrize(("driver", "hits"), [("lattice", 0), ("idm", 0), ("blind", 1)])
def test_the_route_baselines_are_scored_by_name(logs, driver, hits):
    scores = json.loads(output_of("evaluate", logs, "--policy", driver, "--json", *ONE_WORLD))
    assert (scores["task"], scores["driver"], scores["agents"]) == ("route", driver, 2)
    assert scores["braking"] == {"pairs": 1, "hits": hits, "hits_at_6": hits}
    assert {"success", "at_fault_collision", "progress", "red_light"} <= scores["self_play"].keys()
    assert {"km", "incidents", "mean_speed", "stuck", "red_light"} <= scores["endurance"].keys()
    assert scores["baselines"].keys() == {"lattice", "idm", "blind", "expert"}


def test_a_policy_file_brings_its_task_and_gets_the_stages_scores(logs, route_run):
    policy = route_run.outputs / "train/policy.safetensors"
    scores = json.loads(output_of("evaluate", logs, "--policy", policy, "--json", *ONE_WORLD))
    stage = json.loads((route_run.outputs / "evaluate/scores.json").read_text())
    for part in ("task", "held_out", "self_play", "log_replay", "braking", "endurance"):
        assert scores[part] == stage[part]


@pytest.mark.parametrize("driver", ["expert", "constant-velocity"], ids=["route", "goal"])
def test_learned_traffic_drives_the_other_vehicles(logs, tmp_path, driver):
    traffic, rows = write_policy(tmp_path / "brakes", "route", -1), tmp_path / "rows.parquet"
    task = ("--set", "sim.task=route", *ONE_WORLD) if driver == "expert" else ()
    shown = output_of(
        "evaluate", logs, "--policy", driver, "--traffic", traffic, "--rows", rows, *task
    )
    assert "learned traffic" in shown
    followers = pq.read_table(rows, filters=[("driver", "=", driver), ("track", "=", "convoy/1")])
    outcomes = {row["mode"]: row["outcome"] for row in followers.to_pylist()}
    assert (outcomes["log_replay"], outcomes["learned_traffic"]) == ("success", "collision")


def test_what_needs_a_route_is_refused_on_the_goal_task(logs, tmp_path):
    traffic = write_policy(tmp_path / "goal", "goal", 0)
    with pytest.raises(MilemarkError, match="--traffic needs a policy of the route task"):
        output_of("evaluate", logs, "--policy", "idm", "--traffic", traffic)
    with pytest.raises(MilemarkError, match=r"needs sim\.task=route"):
        output_of("evaluate", logs, "--policy", "idm", "--set", "sim.task=goal")
    with pytest.raises(MilemarkError, match=r"sim\.task=route"):
        output_of("evaluate", write_town(tmp_path / "A.xodr"), "--policy", "pursuit")


def test_a_bare_map_is_scored_by_endurance_alone(logs, tmp_path):
    shown = output_of("evaluate", write_town(tmp_path / "A.xodr"), "--policy", "idm", *ONE_WORLD)
    assert "km per incident" in shown
    assert "self play" not in shown


@pytest.mark.parametrize(
    ("item", "policy", "caption"),
    [
        ("convoy", "idm", "2 of 2 succeed"),
        ("convoy/1", "expert", "1 of 1 succeed"),
        ("convoy", "outputs/train/policy.safetensors", "of 2 succeed"),
    ],
)
def test_render_draws_a_drive(route_run, tmp_path, monkeypatch, item, policy, caption):
    monkeypatch.chdir(route_run.workspace.root)
    assert caption in output_of("render", item, "--policy", policy, "-o", tmp_path / "a.svg")
    assert ElementTree.parse(tmp_path / "a.svg").find(".//{*}animateTransform") is not None


def test_render_finds_a_track_in_a_source_and_needs_no_workspace(logs):
    drawn = output_of("render", "convoy/1", "--source", logs, "--policy", "idm", "-o", "a.png")
    assert "1 of 1 succeed" in drawn
    with pytest.raises(MilemarkError, match="has no scene or track 'convoy/9'"):
        output_of("render", "convoy/9", "--source", logs)


def test_render_draws_a_bare_map_and_says_that_it_has_nobody_to_drive(
    map_run, tmp_path, monkeypatch
):
    monkeypatch.chdir(map_run.workspace.root)
    output_of("render", "A", "-o", tmp_path / "a.svg")
    assert ElementTree.parse(tmp_path / "a.svg").find(".//{*}path") is not None
    with pytest.raises(MilemarkError, match="no agent to drive"):
        output_of("render", "A", "--policy", "idm", "-o", tmp_path / "b.svg")


def test_commands_that_read_no_database_do_not_import_its_library(route_run):
    script = """if True:
        import sys
        from milemark.cli.main import app
        for words in (["ledger"], ["explain", "convoy"]):
            app(words, standalone_mode=False)
        assert "sqlalchemy" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", script], cwd=route_run.workspace.root, check=True)


def test_render_writes_png_and_gif_and_a_log_needs_no_heavy_library(route_run, tmp_path):
    script = """if True:
        import sys
        from milemark.cli.main import app
        for name in ("a.svg", "a.png", "a.gif"):
            app(["render", "convoy", "-o", f"{sys.argv[1]}/{name}"], standalone_mode=False)
        assert not {"torch", "numba", "pandas"} & sys.modules.keys()
    """
    subprocess.run(
        [sys.executable, "-c", script, tmp_path], cwd=route_run.workspace.root, check=True
    )
    with Image.open(tmp_path / "a.png") as still, Image.open(tmp_path / "a.gif") as film:
        assert (0x1F, 0x6F, 0xD0) in {colour for _, colour in still.getcolors(10**6)}  # the ego
        assert film.n_frames == 31


def test_a_kept_evaluation_is_compared_with_its_baseline_and_viewed(logs, tmp_path):
    output_of("evaluate", logs, "--policy", "blind", "--output", "kept", "--rows", "r", *ONE_WORLD)
    shown = output_of("compare", "idm", "kept")
    for words in ("kept (idm)", "kept (blind)", "2 agents in 1 scenes that both have", "straight"):
        assert words in shown
    assert json.loads(output_of("compare", "kept", "r", "--json"))["changed"] == []
    played = open_viewer(tmp_path / "kept").scene({"scene": "convoy", "mode": "self_play"})
    assert [drive["driver"] for drive in played["drives"]] == ["blind", "lattice", "idm", "expert"]
    refusals = {
        ("pursuit", "r"): "has the drivers",
        ("idm", "blind"): "both baselines",
        ("r", "absent"): "no file 'absent'",
        ("r", logs): "damaged",
        ("r", "kept/filter/ledger.parquet"): "no evaluation's rows",
    }
    for names, message in refusals.items():
        with pytest.raises(MilemarkError, match=message):
            output_of("compare", *names)
