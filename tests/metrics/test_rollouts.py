"""Scores are functions of a scene and its stored rollouts, which come from one drive."""

import numpy as np
import pytest

from milemark import SimConfig
from milemark.drivers.built_in import BUILT_IN
from milemark.metrics import closed_loop
from milemark.metrics.closed_loop import drive_modes
from milemark.metrics.judging import Judge
from milemark.metrics.rows import TERMS, read_rows
from milemark.sim.spec import WorldSpec
from milemark.store.rollouts import decode_rollouts, encode_rollouts, read_rollouts
from milemark.store.scenes import SceneStore
from support.driving import hold
from support.logs import KERBS, car, scene
from support.scoring import score

COAST = {"d": BUILT_IN["constant-velocity"]}


def test_the_stored_rollouts_give_the_stored_rows_again(route_run):
    folder = route_run.outputs / "evaluate"
    log = SceneStore(route_run.outputs / "cache/scenes").find(["convoy"])[0].load()
    stored = read_rollouts(folder / "rollouts.parquet", "convoy")
    assert len(stored) == 6 * 3  # drivers and modes
    columns = ["track", "step", "collision", "ade", "acceleration", "score", *TERMS]
    for (driver, mode), rollouts in stored.items():
        again = Judge([log], [rollouts], {}).judge(driver, mode, [rollouts]).rows
        own = [("driver", "=", driver), ("mode", "=", mode)]
        rows = read_rows(folder / "agents.parquet", columns, own)
        assert again.select(columns).to_pylist() == rows.to_pylist()


def test_storing_loses_nothing_and_keeps_only_the_tracks_that_leave_their_logs():
    log = scene([car(steps=61), car(-25, steps=61), car(y=40, steps=61, invalid=[0])])
    drives = drive_modes(
        [WorldSpec(log, np.array([0]))], {"d": lambda sim, _: hold(sim)}, SimConfig()
    )
    (replayed,), (reactive,) = drives["d", "log_replay"], drives["d", "idm"]
    assert (replayed.tracks.tolist(), reactive.tracks.tolist()) == ([[0, 0]], [[0, 0], [0, 1]])
    np.testing.assert_equal(decode_rollouts(encode_rollouts(reactive)), reactive)
    x = reactive.played(log, 0).agents.position[:, :, 0]
    assert x[0, -1] - x[0, 0] == pytest.approx(10**2 / (2 * 6), abs=0.2)  # braking at 6 m/s2
    assert x[1, -1] < x[0, -1] - 4
    assert reactive.actions[0, 0].tolist() == [-1, 0]


def test_in_a_crowded_scene_each_world_keeps_the_reactive_tracks_nearest_its_agent(monkeypatch):
    def tracks():
        world = WorldSpec(log, np.array([0, 2]))
        drives = drive_modes([world], {"d": lambda sim, _: hold(sim)}, SimConfig())
        return drives["d", "idm"][0].tracks.tolist()

    log = scene([car(x, steps=91) for x in (0, -60, -15, -45, -30)])
    assert len(tracks()) == 2 + 4 + 3  # all who are behind them have to brake
    monkeypatch.setattr(closed_loop, "MAX_STATES", 2 * 2 * 91)
    monkeypatch.setattr(closed_loop, "MIN_OTHERS", 1)
    assert tracks() == [[0, 0], [1, 2], [0, 2], [0, 4], [1, 3], [1, 4]]


def test_a_driver_is_asked_once_for_each_decision_of_each_mode():
    def driver(sim, obs):
        steps.append(int(sim.steps[0]))
        return [[0, 0]]

    steps = []
    drive_modes([WorldSpec(scene([car()]), np.array([0]))], {"d": driver}, SimConfig())
    assert steps == [*range(0, 28, 3)] * 3


def test_what_follows_a_contact_counts_for_the_score_but_not_for_the_episode():
    turning_off = car(steps=61)
    turning_off.position[25:, 1] += 3
    behind = car(-10, speed=15, steps=61, invalid=range(20, 61))  # it hits at 1.2 s
    log = scene([turning_off, behind], edges=[*KERBS, [(40, -5), (40, 9)]])
    rows, _ = score([WorldSpec(log, np.array([0]))], COAST, SimConfig())
    for mode, drivable_area in (("log_replay", 0), ("self_play", 1)):
        row = rows["d", mode, "s/1"]
        assert (row["outcome"], row["step"], row["offroad"]) == ("collision", 13, False)
        assert row["ade"] == pytest.approx(0, abs=1e-3)
        assert row["drivable_area"] == drivable_area
    # In self-play the contact ends the drive, which has kept up with the human until then.
    assert rows["d", "self_play", "s/1"]["progress"] == 1
