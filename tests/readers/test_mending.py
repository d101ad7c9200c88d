"""What is checked and mended alike in every format, and how that is shown."""

import gzip
import json
import zipfile

import pytest

import milemark
from milemark import MilemarkError
from milemark.cli.inspection import describe, inspect_logs
from milemark.readers.mending import with_true_clock
from milemark.scene import AgentKind
from milemark.store.scenes import SceneStore
from support.logs import KERBS, car, json_scene, scenario, scene, street
from support.protos import SequenceExample, record, write_records
from support.stages import Pipeline, count

LANE = [(-20, 0), (200, 0)]


def read(tmp_path, message):
    (log,) = milemark.read(write_records(tmp_path / "a.tfrecord", message))
    return log


def kinds(log):
    return [(note.kind, note.amount) for note in log.notes]


def clocked(*steps):
    """Cars whose speeds and positions agree on these time steps."""
    movers = [car(y=4 * number) for number in range(len(steps))]
    for mover, step in zip(movers, steps, strict=True):
        mover.position[:, 0] *= step / 0.1
    return movers


@pytest.mark.parametrize(
    ("steps", "dt"),
    [((0.2, 0.2), 0.2), ((0.49, 0.5, 0.51, 0.9), 0.5), ((0.04,), 0.04), ((0.1, 0.1, 0.3), 0.1)],
)
def test_a_scene_is_read_at_the_step_on_which_its_tracks_agree(tmp_path, steps, dt):
    log = read(tmp_path, scenario("s", clocked(*steps)))
    assert log.dt == dt
    assert kinds(log) == ([] if dt == 0.1 else [("wrong_clock", len(steps))])


def test_tracks_that_agree_on_no_step_fail_their_scene(tmp_path):
    with pytest.raises(MilemarkError, match=r"states 0\.1 s a step.* 0\.2 to 0\.5 s.* no one time"):
        read(tmp_path, scenario("s", clocked(0.2, 0.5)))


def test_a_jump_is_no_wrong_clock_and_a_users_odd_speeds_are_only_noted():
    jumper = car()
    jumper.position[15:, 0] += 500
    assert with_true_clock(scene([jumper])).notes == ()
    log = with_true_clock(scene(clocked(0.1 / 3.6)), strict=False)
    assert (log.dt, kinds(log)) == (0.1, [("speeds_disagree", 1)])


@pytest.mark.parametrize(
    ("bottoms", "lanes", "has_heights"),
    [
        ((65, 65), [], False),
        ((-5, -5), [[(x, 0) for x in range(0, 40, 2)]], False),
        ((6, 0), [LANE], True),
        ((6, 6), [], True),
    ],
    ids=["far over the map", "under its lanes", "one on a bridge", "over a map of edges alone"],
)
def test_heights_that_disagree_throughout_are_not_used(tmp_path, bottoms, lanes, has_heights):
    movers = [car(y=4 * number, bottom=bottom) for number, bottom in enumerate(bottoms)]
    log = read(tmp_path, scenario("s", movers, edges=[[(0, -3), (9, -3)]], lanes=lanes))
    assert log.has_heights == has_heights
    assert kinds(log) == ([] if has_heights else [("heights_disagree", 1)])


def test_a_light_without_its_lane_is_moved_to_the_one_at_its_stop_point_or_counted(tmp_path):
    message = scenario("s", [car()], lanes=[LANE])
    frame = message.frames.add()
    frame.lights.add(lane=7, state=4, stop_point={"x": 20, "y": 0})
    frame.lights.add(lane=8, state=4, stop_point={"x": 20, "y": 30})
    log = read(tmp_path, message)
    assert log.signals.lane_id.tolist() == [100, 8]
    assert kinds(log) == [("light_moved", 1), ("light_without_lane", 1)]


def test_gzipped_json_gets_a_lane_graph_its_metadata_and_types_however_spelled(tmp_path):
    document = json.loads(json_scene("s", [car(), car(y=4), car(y=8)]))
    for item, name in zip(document["objects"], ["Vehicle", "vehicle ", "tram"], strict=True):
        item["type"] = name
    for ends in ((0, 9), (9, 20)):
        geometry = [{"x": x, "y": 0, "z": 0} for x in ends]
        document["roads"].append({"type": "lane", "geometry": geometry})
    document["metadata"] |= {"tracks_to_predict": [{"track_index": 1}], "objects_of_interest": [3]}
    (tmp_path / "s.json.gz").write_bytes(gzip.compress(json.dumps(document).encode()))
    (log,) = milemark.read(tmp_path)
    assert log.agents.kind.tolist() == [AgentKind.VEHICLE, AgentKind.VEHICLE, AgentKind.UNKNOWN]
    assert log.map.links.tolist() == [[0, 1, 0]]
    assert (log.tracks_to_predict, log.objects_of_interest) == ((1,), (2,))
    assert kinds(log) == [("unknown_type", 1), ("inferred_links", 1)]


JSON = json_scene("s", [car()], edges=KERBS).encode()


@pytest.mark.parametrize(
    ("name", "content", "reason", "detail"),
    [
        ("a.db", b"", "empty_file", "empty"),
        ("a.xml", bytes(9000), "empty_file", "only zeros"),
        ("a.tfrecord-00001-of-00002", bytes(9000), "empty_file", "only zeros"),
        ("a.pkl", b"version https://git-lfs.github.com/spec/v1\n", "empty_file", "Git LFS"),
        ("a.json", JSON.replace(b"vehicle", b"v\xe9hicle"), "malformed", "not UTF-8"),
        ("a.json", JSON.replace(b'"s"', b'"\\ud800"'), "malformed", "not a printable name"),
        ("a.json.gz", gzip.compress(JSON)[:-40], "truncated", "gzip"),
        ("a.tar.gz", gzip.compress(b"a.json"), "archive", "unpack it"),
        ("dataset_summary.pkl", b"\x80\x04}.", "not_a_log", "not in a log format"),
    ],
    ids=range(9),
)
def test_any_fault_of_a_file_is_its_own_row(tmp_path, name, content, reason, detail):
    write_records(tmp_path / "good.tfrecord", street("good"))
    (tmp_path / name).write_bytes(content)
    problems = []
    assert [log.id for log in milemark.read(tmp_path, on_problem=problems.append)] == ["good"]
    assert [problem.reason for problem in problems] == [reason]
    assert detail in problems[0].detail


def test_control_characters_in_ids_and_file_names_are_spelled_out(tmp_path):
    document = json.loads(json_scene("s", [car(777)]))
    document["objects"][0]["id"] = "a\x1b[2J"
    (tmp_path / "s.json").write_text(json.dumps(document).replace("778.0", "NaN"))
    (tmp_path / "b\x1b[2J.txt").write_text("")
    text = " ".join(describe(inspect_logs([tmp_path])))
    assert "\x1b" not in text
    assert "s/a\\x1b[2J" in text
    assert "b\\x1b[2J.txt" in text


def test_inspect_recognises_traces(tmp_path):
    steps = [{"floats": {"value": [1.0]}}] * 3
    episode = SequenceExample(lists={"entries": [{"key": b"reward", "value": {"steps": steps}}]})
    report = inspect_logs([write_records(tmp_path / "t.tfrecord", episode, episode)])
    assert [(t["episodes"], t["steps"], t["keys"]) for t in report["traces"]] == [
        (2, 6, ["reward"])
    ]
    assert "--template traces" in describe(report)[-1]


def test_the_cache_counts_and_shows_what_was_mended_and_what_the_sources_lack(tmp_path):
    for shard in range(3):
        message = scenario(f"s{shard}", clocked(0.2 if shard else 0.1))
        write_records(tmp_path / f"logs/v.tfrecord-0000{shard}-of-00010", message)
    zipfile.ZipFile(tmp_path / "logs/more.zip", "w").close()
    run = Pipeline(tmp_path / "w", [tmp_path / "logs"]).run("cache")
    shards, archives, clocks = run.summaries["cache"].notes
    assert shards == "Only 3 of 10 shards of v.tfrecord were given."
    assert "more.zip" in archives
    assert clocks.startswith("wrong_clock in 2 scenes, such as s1: it states 0.1 s")
    assert run.summaries["cache"].metrics["noted.wrong_clock"] == 2
    assert sum("wrong_clock" in row.detail for row in run.rows("cache", "scene")) == 2
    store = SceneStore(run.outputs / "cache/scenes")
    assert [ref.load().steps for ref in store] == [31, 61, 61]


def test_damaged_files_stop_the_cache_however_many_scenes_the_others_hold(tmp_path):
    write_records(tmp_path / "logs/0.tfrecord", *(scenario(str(n), [car(n)]) for n in range(30)))
    for number in (1, 2):
        (tmp_path / f"logs/{number}.tfrecord").write_bytes(record(street("cut"))[:500])
    with pytest.raises(MilemarkError, match=r"2 of 3 files.*cache\.max_failed_share"):
        Pipeline(tmp_path / "w", [tmp_path / "logs"]).run("cache")


@pytest.mark.parametrize(("least", "dropped"), [(1, ["early", "test"]), (0, [])])
def test_scenes_without_a_future_are_cached_and_then_dropped(tmp_path, least, dropped):
    early = scenario("early", [car(y=2, invalid=range(21, 31))])
    early.now = 20
    bare_map = scenario("map", [], lanes=[LANE])
    messages = [street("a"), street("b"), street("test", steps=11), early, bare_map]
    logs = write_records(tmp_path / "a.tfrecord", *messages)
    settings = [f"filter.scenes.min_future_steps={least}"]
    run = Pipeline(tmp_path / "w", [logs], settings=settings).run("filter")
    assert run.counts["cache"]["scene"] == count(5, 5)
    lost = [(row.id, row.reason) for row in run.rows("filter", "scene") if row.reason]
    assert lost == [(name, "no_future") for name in dropped]
