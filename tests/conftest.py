import os
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings

from milemark.tracking.addresses import OFFLINE

os.environ.update(OFFLINE)
# A developer's own servers must never receive the tests' runs.
for name in [*os.environ]:
    if name.startswith(("MILEMARK_", "MLFLOW_TRACKING", "MLFLOW_EXPERIMENT", "PREFECT_API")):
        del os.environ[name]

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_environment():
    """Libraries export settings, such as MLflow's address, that later tests' commands would get."""
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture(scope="session")
def demo_folder(tmp_path_factory):
    from milemark.scenarios.demo.config import DemoConfig
    from milemark.scenarios.demo.logs import write_demo

    folder = tmp_path_factory.mktemp("demo") / "logs"
    write_demo(folder, DemoConfig(scenes=12))
    return folder


@pytest.fixture(scope="session")
def demo_scenes(demo_folder):
    import milemark

    return list(milemark.read(next(demo_folder.glob("synthetic.*"))))
