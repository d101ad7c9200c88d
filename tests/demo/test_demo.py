import numpy as np

from milemark.scenarios.demo.config import DemoConfig
from milemark.scenarios.demo.logs import write_demo
from milemark.scene import AgentKind, Link, SignalState
from support.protos import Scenario, payloads
from support.stages import Pipeline, contents


def test_the_protobuf_runtime_reads_the_demo_as_we_do(demo_folder, demo_scenes):
    content = next(demo_folder.glob("synthetic.*")).read_bytes()
    for payload, scene in zip(payloads(content), demo_scenes, strict=True):
        message = Scenario.FromString(payload)
        assert message.id.decode() == scene.id
        x = [state.x for track in message.tracks for state in track.states if state.valid]
        np.testing.assert_allclose(
            scene.agents.position[scene.agents.valid][:, 0] + scene.origin[0], x, atol=1e-4
        )


def test_towns_have_lanes_side_by_side_changing_lights_and_pedestrians(demo_scenes):
    assert {link for scene in demo_scenes for link in scene.map.links[:, 2]} == set(Link)
    assert {SignalState.STOP, SignalState.GO} <= {
        s for scene in demo_scenes for s in scene.signals.state.flat
    }
    assert any((scene.agents.kind == AgentKind.PEDESTRIAN).any() for scene in demo_scenes)


def test_the_seed_decides_the_logs(tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        write_demo(tmp_path / name, DemoConfig(scenes=1, seed=seed))
    assert contents(tmp_path / "a") == contents(tmp_path / "b") != contents(tmp_path / "c")


def test_the_awkward_scenes_show_in_the_ledger(tmp_path, demo_folder):
    counts = Pipeline(tmp_path, [demo_folder]).run("filter").counts
    assert counts["cache"]["file"]["dropped"] == {"not_a_log": 1}
    assert counts["cache"]["scene"] == {
        "in": 18,
        "kept": 16,
        "dropped": {"duplicate": 1},
        "failed": {"bad_checksum": 1},
    }
    tracks = counts["filter"]["track"]
    assert (
        tracks["failed"],
        tracks["dropped"]["gap_too_long"],
        tracks["dropped"]["heading_jump"],
    ) == ({"non_finite": 1}, 1, 1)
