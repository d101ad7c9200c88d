"""Prefect's and MLflow's servers, closed to other web pages: `python -m milemark.runner.serve`.

Neither has a login, and whoever reaches Prefect's API can run code through the worker. A browser
lets any page open a WebSocket or send a simple POST to loopback, and DNS rebinding lets it read the
answers. So every request must name one of the server's own hosts, and come from no other origin.
"""

import argparse
import os
from collections.abc import Collection
from pathlib import Path
from urllib.parse import urlsplit

import uvicorn
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

HOSTS_VARIABLE = "MILEMARK_ALLOWED_HOSTS"
LOOPBACK = ("127.0.0.1", "localhost")


def refusal(headers: Headers, hosts: Collection[str]) -> str:
    """Say why a request is refused, or return "" if it is not.

    The host may have any port, as at the end of a tunnel. An origin must have the same one.
    """
    try:
        host = urlsplit(f"//{headers.get('host', '')}")
        if host.hostname not in hosts:
            return f"This server does not go by that host name. {HOSTS_VARIABLE} adds names."
        origin = urlsplit(headers["origin"]) if "origin" in headers else host
        if origin.hostname not in hosts or origin.port != host.port:
            return "This server takes no request from a page of another origin."
    except ValueError:
        return "The request's Host or Origin is no address."
    return ""


def same_origin_only(app: ASGIApp, hosts: Collection[str]) -> ASGIApp:
    """Wrap an application, so that it answers 403 to a foreign request or WebSocket."""

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        answer = app
        if scope["type"] != "lifespan" and (why := refusal(Headers(scope=scope), hosts)):
            answer = PlainTextResponse(why, 403) if scope["type"] == "http" else WebSocketClose()
        await answer(scope, receive, send)

    return guarded


def _prefect() -> ASGIApp:
    from prefect.server.api.server import create_app

    return create_app(final=True)


def _mlflow(artifacts: Path, is_proxy: bool, hosts: Collection[str]) -> ASGIApp:
    """Set the application up as `mlflow server` does, which has no place for a wrapper."""
    # MLflow's own check of the host reads this as the package is imported.
    os.environ["MLFLOW_SERVER_ALLOWED_HOSTS"] = ",".join(f"{host},{host}:*" for host in hosts)
    os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    from mlflow.server import constants

    store = os.environ["MLFLOW_BACKEND_STORE_URI"]  # not an argument, which anyone could read
    root = "mlflow-artifacts:/" if is_proxy else artifacts.resolve().as_uri()
    os.environ.update(
        {
            constants.BACKEND_STORE_URI_ENV_VAR: store,
            constants.REGISTRY_STORE_URI_ENV_VAR: store,
            constants.ARTIFACT_ROOT_ENV_VAR: root,
            constants.ARTIFACTS_DESTINATION_ENV_VAR: str(artifacts),
            constants.SERVE_ARTIFACTS_ENV_VAR: str(is_proxy).lower(),
        }
    )
    from mlflow.server.fastapi_app import create_fastapi_app
    from mlflow.server.handlers import initialize_backend_stores

    initialize_backend_stores(store, store, root)
    app: ASGIApp = create_fastapi_app()
    return app


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("service", choices=["prefect", "mlflow"])
    parser.add_argument("--host", default=LOOPBACK[0], help="the address to listen on")
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--artifacts", type=Path, default="mlartifacts", help="MLflow's folder")
    parser.add_argument("--proxy-artifacts", action="store_true", help="for clients without it")
    given = parser.parse_args()
    hosts = [*LOOPBACK, *os.environ.get(HOSTS_VARIABLE, "").lower().replace(",", " ").split()]
    is_prefect = given.service == "prefect"
    app = _prefect() if is_prefect else _mlflow(given.artifacts, given.proxy_artifacts, hosts)
    uvicorn.run(same_origin_only(app, hosts), host=given.host, port=given.port, access_log=False)


if __name__ == "__main__":
    main()
