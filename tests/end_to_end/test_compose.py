"""docker-compose.yml without a Docker engine: its services' own commands, run on loopback."""

import shlex
from contextlib import ExitStack
from urllib.parse import urlsplit

import psycopg
from ruamel.yaml import YAML

from support.commands import command, environment, wait_for
from support.real_data import ROOT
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

COMPOSE = ROOT / "docker-compose.yml"


def test_ports_are_on_loopback_and_there_is_no_default_password_and_no_root():
    services = YAML(typ="safe").load(COMPOSE)["services"]
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port.partition(":")[0] for port in ports} == {"127.0.0.1"}
    assert services["postgres"]["environment"]["POSTGRES_PASSWORD"].startswith(
        "${POSTGRES_PASSWORD:?"
    )
    assert services["postgres"]["user"] == "postgres"
    assert "\nUSER milemark\n" in (ROOT / "Dockerfile").read_text()


def test_the_maps_root_is_passed_on_and_never_mounted_since_it_may_be_an_address():
    services = YAML(typ="safe").load(COMPOSE)["services"]
    for name in ("worker", "gpu-worker", "dask-worker"):
        assert "${NUPLAN_MAPS_ROOT" in services[name]["environment"]["NUPLAN_MAPS_ROOT"]
        assert not any("NUPLAN_MAPS_ROOT" in volume for volume in services[name]["volumes"])


def test_the_services_start_pass_their_health_checks_and_run_a_deployment(tmp_path):
    (workspace := tmp_path / "workspace").mkdir()
    with postgres("milemark", "mlflow", "prefect") as server, ExitStack() as stack:
        ports = {port: str(free_port()) for port in ("5000", "4200", "8080")}
        text = COMPOSE.read_text()
        for inside, here in {
            "postgres:5432": f"127.0.0.1:{urlsplit(server).port}",
            "0.0.0.0": "127.0.0.1",
            "//mlflow:": "//127.0.0.1:",
            "//prefect:": "//127.0.0.1:",
            "${POSTGRES_PASSWORD:?choose a password of letters and digits}": PASSWORD,
            "${MILEMARK_DASK_SCHEDULER:-}": '""',
            "${GOOGLE_APPLICATION_CREDENTIALS:+/run/google.json}": '""',
            "${MILEMARK_MAPS:-${NUPLAN_MAPS_ROOT:-/maps}}": '""',
            **ports,
            " /artifacts": f" {tmp_path}/artifacts",
            "/home/milemark": str(tmp_path),
        }.items():
            assert inside in text
            text = text.replace(inside, here)
        services, home = YAML(typ="safe").load(text)["services"], {"PREFECT_HOME": str(tmp_path)}
        for name in ("mlflow", "prefect", "worker"):
            service, log = services[name], tmp_path / f"{name}.log"
            words = service["command"]
            words = shlex.split(words) if isinstance(words, str) else words
            given = {key: text for key, text in service["environment"].items() if text is not None}
            env = environment(given | home)
            process = stack.enter_context(running(words, log, cwd=workspace, env=env))
            health = service["healthcheck"]["test"][-1].split("'")[1]
            wait_for(lambda url=health, p=process: answers(url) or p.poll() is not None, 180)
            assert process.poll() is None, log.read_text()
        api = services["worker"]["environment"]["PREFECT_API_URL"]
        assert allows_origin(api, api.removesuffix("/api"))
        assert not allows_origin(api, "http://127.0.0.1:1")
        mlflow = services["worker"]["environment"]["MLFLOW_TRACKING_URI"]
        check_own_origin_only(api.removesuffix("/api"), mlflow, ("prefect", "mlflow"))
        start = ["deployment", "run", "pipeline/default", "--watch", "--watch-interval=1"]
        start += ["--param=until=cache", '--param=overrides=["demo.scenes=2"]']
        command("prefect", *start, cwd=workspace, env=home | {"PREFECT_API_URL": api})
        assert f"127.0.0.1:{ports['5000']}" in str(post(f"{api}/artifacts/filter"))
        for database, table in (("milemark", "counts"), ("mlflow", "metrics"), ("prefect", "log")):
            with psycopg.connect(server + database) as connection:
                assert connection.execute(f"select count(*) from {table}").fetchone()[0] > 0
