"""A deployment run against real Prefect and Postgres servers on loopback."""

import json
import urllib.request

import psycopg

from support.commands import BIN, TINY, command, environment, ledger, milemark, wait_for
from support.servers import PASSWORD, answers, free_port, postgres, running


def post(url, body=None):
    request = urllib.request.Request(
        url, json.dumps(body or {}).encode(), {"Content-Type": "application/json"}
    )
    with urllib.request.urlopen(request, timeout=10) as response:
        return json.load(response)


def test_a_deployment_runs_a_task_per_stage_with_its_metadata_in_postgres(tmp_path):
    folder, port = tmp_path / "work space", free_port()
    milemark("init", folder, cwd=tmp_path)
    api = f"http://127.0.0.1:{port}/api"
    with postgres("milemark") as server:
        env = {
            "MILEMARK_DATABASE_URL": server + "milemark",
            "PREFECT_HOME": str(tmp_path / "prefect"),
            "PREFECT_API_URL": api,
            "PREFECT_WORKER_QUERY_SECONDS": "1",
            "PREFECT_SERVER_UI_ENABLED": "false",
        }
        options = {"cwd": tmp_path, "env": environment(env)}
        serve = [BIN / "prefect", "server", "start", "--host", "127.0.0.1", "--port", str(port)]
        work = [BIN / "prefect", "worker", "start", "--pool", "milemark", "--type", "process"]
        with running(serve, tmp_path / "server.log", **options):
            wait_for(lambda: answers(f"{api}/health"))
            with running(work, tmp_path / "worker.log", **options):
                wait_for(lambda: answers(f"{api}/work_pools/milemark"))
                command("prefect", "--no-prompt", "deploy", "--all", cwd=folder, env=env)
                start = [
                    "deployment",
                    "run",
                    "pipeline/default",
                    "--watch",
                    "--watch-interval",
                    "1",
                ]
                command(
                    "prefect",
                    *start,
                    "--param",
                    f"overrides={json.dumps(TINY)}",
                    cwd=folder,
                    env=env,
                )

                def completed():
                    tasks = post(f"{api}/task_runs/filter", {"sort": "EXPECTED_START_TIME_ASC"})
                    return [task["name"] for task in tasks if task["state_type"] == "COMPLETED"]

                wait_for(lambda: len(completed()) >= 6)
                assert completed() == ["survey", "cache", "filter", "rollout", "train", "evaluate"]
                assert "self play" in post(f"{api}/artifacts/filter")[0]["data"]
        with psycopg.connect(server + "milemark") as database:
            assert database.execute("select launcher, status from runs").fetchall() == [
                ("prefect", "finished")
            ]
            kept = database.execute(
                "select stage, unit, count from counts where outcome = 'kept'"
            ).fetchall()
    counts = ledger(folder)
    assert set(kept) == {
        (stage, unit, n["kept"]) for stage in counts for unit, n in counts[stage].items()
    }
    assert (folder / "outputs/train/policy.safetensors").exists()
    assert not (folder / ".milemark/milemark.db").exists()
    assert PASSWORD not in (tmp_path / "worker.log").read_text()
