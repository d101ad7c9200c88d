import numpy as np
import pytest

from milemark.readers.problems import BadInput
from milemark.readers.waymo_scenario import decode
from milemark.scene import Link, MapKind, SignalState
from milemark.scene.resample import resample
from support.logs import car, scenario, scene


def test_positions_thousands_of_kilometres_out_keep_their_millimetres():
    log = scene([car(4_000_000.123, -500_000.456)])
    position = log.agents.position[0, 5] + log.origin
    assert position == pytest.approx([4_000_005.123, -500_000.456, 0.75], abs=1e-4)


def test_headings_are_wrapped_and_size_is_the_median_of_valid_states():
    message = scenario("s", [car(heading=10.0, steps=5, invalid=[3, 4])], fill=50.0)
    message.tracks[0].states[0].length, message.tracks[0].states[1].length = 9.0, 4.5
    agents = decode(message.SerializeToString()).agents
    assert agents.heading[0] == pytest.approx([10 - 4 * np.pi] * 3 + [0, 0], abs=1e-6)
    assert agents.size[0].tolist() == [4.5, 2, 1.5]


def test_lane_graph_speed_limits_and_lights():
    message = scenario("s", [car(steps=3)], edges=[[(0, 0), (1, 0)]], lanes=[[(0, 1), (9, 1)]] * 3)
    first, second, third = (feature.lane for feature in message.features[1:])
    first.mph = 25
    first.exits.extend([102, 999])  # 999 lies beyond the map
    third.entries.append(102)
    second.left.add(id=101)
    message.features.add(id=7, stop_sign={"position": {"x": 3, "y": 4}})
    message.frames.add()
    message.frames.add().lights.add(lane=102, state=4, stop_point={"x": 9, "y": 1})
    log = decode(message.SerializeToString())
    ids = log.map.id.tolist()
    assert {(ids[a], ids[b], link) for a, b, link in log.map.links} == {
        (101, 102, Link.SUCCESSOR),
        (102, 103, Link.SUCCESSOR),
        (102, 101, Link.LEFT),
    }
    assert log.map.speed_limit[log.map.has_speed_limit] == pytest.approx([11.176])
    assert log.map.kind[ids.index(7)] == MapKind.STOP_SIGN
    assert (log.map.polyline(ids.index(7)) + log.origin).tolist() == [[3, 4, 0]]
    assert log.signals.state.tolist() == [[0, SignalState.STOP, 0]]
    assert log.signals.valid.tolist() == [[False, True, False]]
    assert (log.signals.stop_point + log.origin).tolist() == [[9, 1, 0]]


@pytest.mark.parametrize(
    ("field", "value", "reason"),
    [
        ("x", np.nan, "non_finite"),
        ("z", -np.inf, "non_finite"),
        ("heading", np.inf, "non_finite"),
        ("vy", np.nan, "non_finite"),
        ("y", 1e20, "out_of_range"),
    ],
)
def test_a_bad_value_in_a_valid_state_costs_that_track_alone(field, value, reason):
    message = scenario("s", [car(), car(y=5)])
    setattr(message.tracks[0].states[7], field, value)
    log = decode(message.SerializeToString())
    (fault,) = log.faults
    assert (fault.agent, fault.reason) == (0, reason)
    assert "at step 7" in fault.detail
    assert log.agents.valid.sum(axis=1).tolist() == [0, 31]
    assert not log.agents.position[0].any()


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda m: m.tracks[0].states.pop(), "track 1 has 30 states for 31 steps"),
        (lambda m: m.times.reverse(), "timestamps"),
        (lambda m: m.ClearField("times"), "no timestamps"),
        (
            lambda m: m.features.add(road_edge={"points": [{"x": np.nan}]}),
            "map point is not finite",
        ),
        (lambda m: setattr(m, "id", b"\xff"), "not UTF-8"),
        (lambda m: setattr(m, "id", b"a\x1b[2J"), "not a printable name"),
    ],
)
def test_a_malformed_record_is_refused_with_its_cause(spoil, complaint):
    message = scenario("s", [car(), car(y=5)])
    spoil(message)
    with pytest.raises(BadInput, match=complaint):
        decode(message.SerializeToString())


def test_repeated_agent_ids_are_told_apart():
    message = scenario("s", [car(), car(y=5)])
    message.tracks[1].id = 1
    assert decode(message.SerializeToString()).agents.id.tolist() == ["1", "1~1"]


def test_another_rate_is_resampled_between_valid_states_only():
    mover = car(steps=4, invalid=[3])
    mover.heading[:] = [3.0, -3.0, -3.0, 0]
    log = resample(scene([mover], dt=0.2))
    assert log.dt == 0.1
    assert log.agents.valid[0].tolist() == [True] * 5 + [False] * 2
    assert log.agents.position[0, :5, 0] + log.origin[0] == pytest.approx([0, 0.5, 1, 1.5, 2])
    assert abs(log.agents.heading[0, 1]) == pytest.approx(np.pi, abs=1e-6)


@pytest.mark.parametrize(("value", "reason"), [(-1.3, "out_of_range"), (np.nan, "non_finite")])
def test_a_few_impossible_sizes_are_mended_and_many_cost_the_track(value, reason):
    message = scenario("s", [car(), car(y=5)])
    for state in [message.tracks[0].states[7], *message.tracks[1].states[:20]]:
        state.length = value
    log = decode(message.SerializeToString())
    assert log.agents.size[0].tolist() == [4, 2, 1.5]
    assert log.agents.valid.sum(axis=1).tolist() == [31, 0]
    assert [(fault.agent, fault.reason) for fault in log.faults] == [(1, reason)]
    assert [(note.kind, note.amount) for note in log.notes] == [("bad_sizes", 1)]


def test_prediction_metadata_and_the_lanes_of_stop_signs_are_kept():
    message = scenario("s", [car(), car(y=5)], lanes=[[(0, 0), (9, 0)], [(0, 4), (9, 4)]])
    message.MergeFrom(type(message)(now=10, of_interest=[2, 99]))
    message.to_predict.add(index=1, difficulty=2)
    message.features.add(id=7, stop_sign={"position": {"x": 0, "y": -3}, "lanes": [101, 999]})
    log = decode(message.SerializeToString())
    assert (log.current_time_index, log.tracks_to_predict, log.difficulty) == (10, (1,), (2,))
    assert log.objects_of_interest == (1,)
    assert log.map.id[log.map.sign_lanes].tolist() == [[7, 101]]


def logged_at(times, steps=None):
    """A car at 10 m/s, seen at these times."""
    mover = car(steps=steps or len(times))
    mover.position[: len(times), 0] = 10 * np.array(times)
    message = scenario("s", [mover])
    message.times[:] = times
    message.now = 3
    log = decode(message.SerializeToString())
    return log, (log.agents.position[0, :, 0] + log.origin[0])[log.agents.valid[0]]


@pytest.mark.parametrize(
    ("times", "metres", "now"),
    [
        ([0, 0.1, 0.3, 0.4, 0.5], [0, 1, 2, 3, 4, 5], 4),
        ([0, 0.1, 0.25, 0.35, 0.45], [0, 1, 2, 3, 4], 3),
        ([0, 0.1, 1.1, 1.2, 1.3], [0, 1, 11, 12, 13], 12),
    ],
    ids=["a dropped frame", "a late frame", "a gap too long to bridge"],
)
def test_uneven_timestamps_are_brought_to_an_even_clock(times, metres, now):
    log, x = logged_at(times)
    assert (log.dt, log.current_time_index) == (0.1, now)
    assert x == pytest.approx(metres, abs=1e-5)
    assert [note.kind for note in log.notes] == ["uneven_clock"]


def test_states_beyond_the_last_timestamp_stay_on_the_even_clock():
    log, x = logged_at([0, 0.1, 0.2, 0.3], steps=6)
    assert x == pytest.approx(range(6))
    assert [(note.kind, note.amount) for note in log.notes] == [("timestamp_count", 2)]
