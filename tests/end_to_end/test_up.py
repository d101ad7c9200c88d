"""`milemark up` and its deployments, with the run metadata and MLflow in Postgres."""

import json
import os
import signal
import socket
from contextlib import ExitStack
from functools import partial
from types import SimpleNamespace
from unittest import mock

import psutil
import psycopg
import pytest

from milemark.cli.next_steps import next_steps
from milemark.runner.request import NewSettings, Request
from milemark.runner.runs import last_run
from milemark.store.workspace import Workspace
from milemark.tracking.records import Journal
from support.browser import open_page
from support.commands import BIN, TINY, all_ended, command, environment, ledger, milemark, wait_for
from support.servers import (
    PASSWORD,
    allows_origin,
    answers,
    check_own_origin_only,
    free_port,
    post,
    postgres,
    running,
)

pytestmark = pytest.mark.xdist_group("up")
STAGES = ["survey", "cache", "filter", "rollout", "train", "evaluate"]


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    """The services, after one deployment run."""
    base = tmp_path_factory.mktemp("up")
    folder, log, ports = base / "work space", base / "up.log", (free_port(), free_port())
    milemark("init", folder, cwd=base)
    NewSettings(Workspace.at(folder), Request(overrides=TINY)).save()
    with ExitStack() as stack:
        server = stack.enter_context(postgres("milemark", "mlflow"))
        env = {
            "MILEMARK_DATABASE_URL": server + "milemark",
            "MLFLOW_TRACKING_URI": server.replace("postgresql", "postgresql+psycopg") + "mlflow",
            "PREFECT_HOME": str(base / "prefect"),
        }
        words = [BIN / "milemark", "up", f"--prefect-port={ports[0]}", f"--mlflow-port={ports[1]}"]
        up = stack.enter_context(running(words, log, cwd=folder, env=environment(env)))
        wait_for(lambda: "Ctrl-C" in log.read_text() or up.poll() is not None, 240)
        assert "deployment run pipeline/default" in log.read_text()
        api = f"http://127.0.0.1:{ports[0]}/api"
        watch = ["deployment", "run", "pipeline/default", "--watch", "--watch-interval=1"]
        overrides = '--param=overrides=["seed=3"]'
        command("prefect", *watch, overrides, cwd=folder, env=env | {"PREFECT_API_URL": api})
        mlflow = f"http://127.0.0.1:{ports[1]}"
        yield SimpleNamespace(
            folder=folder, server=server, env=env, api=api, mlflow=mlflow, up=up, log=log
        )


def select(team, statement, database="milemark"):
    with psycopg.connect(team.server + database) as connection:
        return connection.execute(statement).fetchall()


def artifact(team, key):
    return post(f"{team.api}/artifacts/latest/filter", {"artifacts": {"key": {"any_": [key]}}})[0]


def trigger(team, flow, **parameters):
    found = post(f"{team.api}/deployments/filter", {"flows": {"name": {"any_": [flow]}}})
    start = f"{team.api}/deployments/{found[0]['id']}/create_flow_run"
    return post(start, {"parameters": parameters})["id"]


def ending(team, run):
    def state():
        found = post(f"{team.api}/flow_runs/filter", {"flow_runs": {"id": {"any_": [run]}}})[0]
        final = ("COMPLETED", "FAILED", "CANCELLED", "CRASHED")
        return found["state_type"] if found["state_type"] in final else None

    return wait_for(state, 240)


def test_a_deployment_goes_from_trigger_to_a_registered_policy_with_equal_counts(team):
    def completed():
        tasks = post(f"{team.api}/task_runs/filter", {"sort": "EXPECTED_START_TIME_ASC"})
        return [task["name"] for task in tasks if task["state_type"] == "COMPLETED"]

    wait_for(lambda: len(completed()) >= 6)
    assert completed() == STAGES
    assert "bad_checksum" in artifact(team, "funnel")["data"]
    assert "self play" in artifact(team, "scores")["data"]
    assert any("MB/s" in line["message"] for line in post(f"{team.api}/logs/filter"))
    assert select(team, "select launcher, status from runs") == [("prefect", "finished")]
    counts = ledger(team.folder, env=team.env)
    kept = {(stage, unit, n["kept"]) for stage in counts for unit, n in counts[stage].items()}
    assert kept == set(select(team, "select stage, unit, count from counts where outcome = 'kept'"))
    logged = select(
        team, "select name, key, value from metrics join runs using (run_uuid)", "mlflow"
    )
    assert {(stage, f"{unit}.kept", n) for stage, unit, n in kept} <= set(logged)
    assert select(team, "select status from model_versions", "mlflow") == [("READY",)]
    assert not list(team.folder.glob(".milemark/*.db"))


def test_prefect_and_mlflow_serve_pages_of_their_own_origin_only(team):
    own = team.api.removesuffix("/api")
    assert allows_origin(team.api, own)
    assert allows_origin(team.api, own.replace("127.0.0.1", "localhost"))
    assert not allows_origin(team.api, "http://127.0.0.1:1")
    check_own_origin_only(own, team.mlflow)


def test_the_link_to_mlflow_leads_a_browser_to_the_counts_the_failures_and_the_report(
    team, tmp_path
):
    link = artifact(team, "mlflow")["data"].rpartition("(")[2].rstrip(")")
    with open_page(link) as page:
        page.get_by_role("cell", name="1 bad_checksum").first.wait_for(
            state="attached", timeout=60_000
        )
        cell = page.get_by_role("cell", name="Success in log replay")
        assert cell.text_content().endswith("\N{EM SPACE}")  # or the columns run together
        page.screenshot(path=tmp_path / "run.png")
        page.get_by_role("tab", name="Artifacts").click()
        page.get_by_text("report.html").first.wait_for()
        page.screenshot(path=tmp_path / "artifacts.png")


def test_a_run_from_the_command_line_links_to_the_port_that_up_serves(team):
    workspace = Workspace.at(team.folder)
    with mock.patch.dict(os.environ, team.env):
        lines = next_steps(last_run(workspace), Journal.all_in(workspace.state)[-1])
    assert lines[-1].startswith(f"Open MLflow: {team.mlflow}/#/experiments/")


def last_runs(team, number):
    """Return the settings of the last runs, the oldest first, and their stages' statuses."""
    runs = select(team, "select id, settings from runs order by started")[-number:]
    stages = select(team, "select run_id, stage, status from stage_runs")
    return [
        (settings, {stage: status for own, stage, status in stages if own == run})
        for run, settings in runs
    ]


def test_a_sweep_ranks_its_trials_on_one_cache_and_a_queued_run_keeps_its_own_settings(team):
    policy = (team.folder / "outputs/train/policy.safetensors").read_bytes()
    sweep = trigger(team, "sweep", trials=[["filter.min_steps=92"], ["seed=3"], ["seed=1"]])
    wait_for(lambda: len(last_runs(team, 2)) == 2)
    queued = trigger(team, "pipeline", overrides=["evaluate.endurance_worlds=2"], until="survey")
    assert (ending(team, sweep), ending(team, queued)) == ("COMPLETED", "COMPLETED")
    best, next_best, failed = json.loads(artifact(team, "ranking")["data"])
    assert best["self_play.success"] >= next_best["self_play.success"]
    assert "filter" in failed["error"]
    filters = [task for task in post(f"{team.api}/task_runs/filter") if task["name"] == "filter"]
    assert {task["run_count"] for task in filters} == {1}  # bad data is not tried again
    worked = "select count(*) from stage_runs where stage = 'cache' and status = 'finished'"
    assert select(team, worked) == [(1,)]
    assert select(team, "select id from runs where status = 'running'") == []

    runs = last_runs(team, 5)
    used = [
        (own["seed"], own["filter"]["min_steps"] == 92, own["evaluate"]["endurance_worlds"])
        for own, _ in runs
    ]
    trials = [(0, True, 1), (3, False, 1), (1, False, 1)]
    assert used == [*trials, (3, False, 1), (0, False, 2)]
    _, after_the_sweep = runs[3]
    assert after_the_sweep == dict.fromkeys(STAGES, "up_to_date") | {"survey": "finished"}
    assert (team.folder / "outputs/train/policy.safetensors").read_bytes() == policy


def test_each_parameter_has_help_and_a_bad_setting_is_one_message_without_a_traceback(team):
    for deployment in post(f"{team.api}/deployments/filter"):
        parameters = deployment["parameter_openapi_schema"]["properties"].values()
        assert parameters and all(own["description"].endswith(".") for own in parameters)
    run = trigger(team, "pipeline", overrides=["filter.min_stepz=5"])
    assert ending(team, run) == "FAILED"

    def told():
        logs = post(f"{team.api}/logs/filter", {"logs": {"flow_run_id": {"any_": [run]}}})
        text = "\n".join(line["message"] for line in logs)
        return text if "Finished in state" in text else None

    assert wait_for(told).count("filter.min_stepz") == 1 and "Traceback" not in told()


def test_a_run_waits_its_turn_outlasts_a_restart_of_the_server_and_has_no_earlier_overrides(team):
    runs = select(team, "select count(*) from runs")
    with Workspace.at(team.folder).lock("run"):
        run = trigger(team, "pipeline", until="cache")
        own = {"logs": {"flow_run_id": {"any_": [run]}}}
        wait_for(lambda: "Waiting for another run" in str(post(f"{team.api}/logs/filter", own)))
        assert select(team, "select count(*) from runs") == runs
        services = psutil.Process(team.up.pid).children()
        (server,) = [
            p for p in services if p.cmdline()[3:5] == ["milemark.runner.serve", "prefect"]
        ]
        server.kill()
    wait_for(lambda: "started again" in team.log.read_text() and answers(f"{team.api}/health"))
    assert ending(team, run) == "COMPLETED"
    ((settings, _),) = last_runs(team, 1)
    assert (settings["seed"], settings["evaluate"]["endurance_worlds"]) == (0, 1)
    limits = [found["global_concurrency_limit"] for found in post(f"{team.api}/deployments/filter")]
    assert limits == [None] * 3  # their leases would not outlast the restart


def test_a_killed_stage_is_tried_again_and_cancelling_ends_it(team):
    def training():
        for process in psutil.Process(team.up.pid).children(recursive=True):
            if not all_ended([process]) and process.cmdline()[-1:] == ["stages/train.py"]:
                return process
        return None

    run = trigger(team, "pipeline", overrides=["seed=3", "train.cloning.updates=10000000"])
    wait_for((team.folder / ".milemark/unfinished/train").exists)
    first = training()
    first.kill()
    wait_for(partial(all_ended, [first]))
    second = wait_for(training)
    post(f"{team.api}/flow_runs/{run}/set_state", {"state": {"type": "CANCELLING"}})
    assert ending(team, run) == "CANCELLED"
    wait_for(partial(all_ended, [second]), 40)


def test_ctrl_c_stops_everything_and_no_password_was_written(team):
    family = psutil.Process(team.up.pid).children(recursive=True)
    told = json.dumps([post(f"{team.api}/{kind}/filter") for kind in ("logs", "artifacts")])
    team.up.send_signal(signal.SIGINT)
    team.up.wait(60)
    wait_for(partial(all_ended, family), 30)
    assert not answers(f"{team.api}/health")
    told += str([select(team, f"select * from {t}", "mlflow") for t in ("runs", "tags", "params")])
    assert PASSWORD not in told + team.log.read_text()
    files = [path for path in team.folder.rglob("*") if path.is_file()]
    assert [path for path in files if PASSWORD.encode() in path.read_bytes()] == []


def test_a_busy_port_is_named(tmp_path):
    milemark("init", ".", cwd=tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = milemark("up", "--prefect-port", port, cwd=tmp_path, ok=False)
    assert f"Port {port} is busy" in done.stderr
