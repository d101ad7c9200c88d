from pathlib import Path

import numpy as np
import pytest

from milemark.drivers.built_in import drive
from milemark.filters.controlled import controlled_agents
from milemark.geometry.contact import NOTHING
from milemark.geometry.log_contacts import log_contacts
from milemark.metrics.braking import braking_pairs
from milemark.pipeline.fingerprint import code_files
from milemark.scenarios.demo import logs
from milemark.scenarios.demo.config import DemoConfig
from milemark.scenarios.demo.logs import encode_scenario, synthetic_scenes, write_demo
from milemark.scene import AgentKind, Link, MapKind, SignalState, wrap_angle
from milemark.sim.config import SimConfig
from milemark.sim.simulator import Simulator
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
    assert {SignalState.ARROW_STOP, SignalState.GO} <= {
        s for scene in demo_scenes for s in scene.signals.state.flat
    }
    assert any((scene.agents.kind == AgentKind.PEDESTRIAN).any() for scene in demo_scenes)


def test_the_seed_decides_the_logs(tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        write_demo(tmp_path / name, DemoConfig(scenes=1, seed=seed))
    assert contents(tmp_path / "a") == contents(tmp_path / "b") != contents(tmp_path / "c")


def test_a_scene_does_not_depend_on_those_that_are_simulated_with_it():
    (alone,) = synthetic_scenes(["b"], 0)
    _, among_others, _ = synthetic_scenes(["a", "b", "c"], 0)
    assert encode_scenario(alone) == encode_scenario(among_others)


def test_the_logs_are_written_again_when_the_simulators_traffic_changes(tmp_path):
    modules = set(code_files(Path(logs.__file__), tmp_path))
    assert {"milemark.sim.traffic.idm", "milemark.scenarios.signal_plans"} <= modules


def test_tracks_have_no_gap_no_jump_and_no_contact(demo_scenes):
    for scene in demo_scenes:
        agents = scene.agents
        for position, valid in zip(agents.position, agents.valid, strict=True):
            assert (np.diff(np.flatnonzero(valid)) == 1).all()
            assert (np.linalg.norm(np.diff(position[valid], axis=0), axis=1) < 2.5).all()
        contacts = log_contacts(scene, agents.kind == AgentKind.VEHICLE)
        assert (contacts.collision_step == NOTHING).all()
        assert (contacts.offroad_step == NOTHING).all()


def test_cars_that_come_late_enter_far_from_the_middle_of_the_town():
    distances = [
        np.linalg.norm(track.xy[track.valid][0])
        for scene in synthetic_scenes(list("abcdef"), 0)
        for track in scene.tracks
        if track.kind is AgentKind.VEHICLE and not track.valid[0]
    ]
    assert min(distances) > 75


def test_junctions_have_lights_and_bends_have_none(demo_scenes):
    for scene in demo_scenes:
        assert bool(len(scene.signals)) == (scene.map.kind == MapKind.CROSSWALK).any()


def test_cars_turn_wait_at_red_lights_and_follow_each_other(demo_scenes):
    controlled = turning = waiting = 0
    for scene in demo_scenes:
        agents, signals = scene.agents, scene.signals
        is_red = np.isin(signals.state, [SignalState.STOP, SignalState.ARROW_STOP])
        for agent in controlled_agents(scene):
            valid = agents.valid[agent]
            heading = agents.heading[agent, valid]
            to_line = np.linalg.norm(agents.position[agent] - signals.stop_point[:, None], axis=-1)
            stands = valid & (np.linalg.norm(agents.velocity[agent], axis=-1) < 0.5)
            controlled += 1
            turning += abs(wrap_angle(heading[-1] - heading[0])) > np.pi / 4
            waiting += (is_red & stands & (to_line < 5)).any()
    scenes = len(demo_scenes)
    assert controlled >= 8 * scenes
    assert turning >= scenes
    assert waiting >= scenes / 2
    assert sum(len(list(braking_pairs(scene, 0))) for scene in demo_scenes) >= scenes


@pytest.mark.parametrize("task", ["goal", "route"])
def test_the_expert_drives_the_logs_without_a_contact(demo_scenes, task):
    sim = Simulator(demo_scenes, SimConfig(task=task))
    drive(sim, lambda sim, _: sim.expert_actions())
    events = sim.events()
    assert (events.collision_step < 0).all()
    assert (events.offroad_step < 0).all()
    assert events.ade.max() < 0.2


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
