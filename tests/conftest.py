import os
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings

from milemark.tracking.addresses import OFFLINE

os.environ.update(OFFLINE, NO_GCE_CHECK="true", AWS_EC2_METADATA_DISABLED="true")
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


SHARED_RUNS = {"route_run", "map_run"}
LONGEST_FIRST = ("demo", "learn/test_behaviours", "end_to_end", "released")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Let one worker build each costly fixture, and start long tests first, so that none idles."""
    sharing = {item.path for item in items if SHARED_RUNS & set(item.fixturenames)}
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            name = "shared_runs" if item.path in sharing else item.path.stem
            item.add_marker(pytest.mark.xdist_group(name))

    def place(item):
        is_long = [item.nodeid.startswith(f"tests/{name}") for name in LONGEST_FIRST]
        return [*is_long, True].index(True)

    items.sort(key=place)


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


@pytest.fixture(scope="session")
def route_run(tmp_path_factory):
    """A finished run of the route task, on `logs` beside it. Tests must not change it."""
    from support.logs import LANES, UNSEEN_LANES, convoy, street
    from support.protos import write_records
    from support.stages import Pipeline

    folder = tmp_path_factory.mktemp("route")
    logs = write_records(folder / "logs/a.tfrecord", street("a", lanes=LANES), convoy("b", 9))
    held = write_records(folder / "logs/v.tfrecord", convoy("convoy", lanes=UNSEEN_LANES))
    return Pipeline(folder / "w", [logs], [held], ["train.cloning.updates=50"]).run()


@pytest.fixture(scope="session")
def map_run(tmp_path_factory):
    """A finished run on bare maps: two to learn on, one too short to drive, and one held out."""
    from support.stages import Pipeline
    from support.towns import write_town

    folder = tmp_path_factory.mktemp("maps")
    for name, length in {"A": 200, "B": 180, "stub": 8}.items():
        write_town(folder / "towns" / f"{name}.xodr", length)
    held = write_town(folder / "held/C.xodr", 220)
    settings = ["rollout.max_episodes=60", "train.ppo.steps=500", "train.ppo.generated_worlds=2"]
    settings += ["evaluate.endurance_worlds=2"]
    return Pipeline(folder / "w", [folder / "towns"], [held], settings).run()
