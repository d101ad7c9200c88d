"""Sources in object storage, against an S3 server on loopback."""

import gzip
import os
import re
import shutil
import sys
from collections import Counter
from pathlib import Path

import fsspec.config
import pytest
from s3fs import S3FileSystem
from werkzeug.wrappers import Response

import milemark
from milemark.base.errors import MilemarkError, TransientError
from milemark.cli.inspection import inspect_logs
from milemark.pipeline.cache import reading
from milemark.readers.sources import source_files
from milemark.readers.storage import client
from milemark.readers.storage.copies import Copies
from milemark.readers.storage.urls import parse_source
from milemark.runner.create import create_workspace
from milemark.runner.request import NewSettings, Request
from milemark.store.scenes import SceneStore
from milemark.traces.config import TraceDemoConfig
from milemark.traces.demo import write_traces
from support import commands
from support.cluster import dask_cluster
from support.logs import json_scene, street
from support.nuplan import write_log, write_map
from support.object_store import (
    KEY_ID,
    SECRET,
    gcs_emulator,
    gcs_error,
    gcs_server,
    s3_error,
    s3_server,
)
from support.protos import record, write_records
from support.stages import Pipeline, contents, count

pytestmark = pytest.mark.xdist_group("object_storage")
BARE = ["cache.features=[]"]
SIDE_FILE_READER = """
import numpy as np, milemark

def companions(path):
    return [path.with_name("city.txt"), "../country.txt"]

def count(path):
    return path.suffix == ".drive"

def read(path, index):
    place = path.with_name("city.txt").read_text() + (path.parent / "../country.txt").read_text()
    return milemark.build_scene(
        path.stem, position=np.zeros((1, 2, 2)), heading=np.zeros((1, 2)), size=(4, 2),
        velocity=np.zeros((1, 2, 2)), valid=np.ones((1, 2)), location=place,
    )
"""


@pytest.fixture
def s3(monkeypatch):
    monkeypatch.setattr(client, "PATIENCE_SECONDS", 0)
    with s3_server() as server:
        os.environ.update(server.environment, MILEMARK_WORKERS="1")
        S3FileSystem.clear_instance_cache()
        yield server


@pytest.fixture
def gcs(monkeypatch):
    monkeypatch.setattr(client, "PATIENCE_SECONDS", 0)
    with gcs_server() as server:
        os.environ.update(MILEMARK_WORKERS="1")
        yield server


def corpus(folder, files, scenes=1):
    for number in range(files):
        names = (f"{number}-{scene}" for scene in range(scenes))
        write_records(folder / f"{number}.tfrecord", *(street(n, 31 + number) for n in names))
    return folder


def cached(folder, source, *settings, kind="driving"):
    settings = [*BARE, *settings] if kind == "driving" else settings
    return Pipeline(folder, [source], settings=settings, kind=kind).run("cache")


def test_a_run_from_s3_gives_the_outputs_of_the_same_files_on_disk(s3, tmp_path, monkeypatch):
    monkeypatch.setattr(client, "BLOCK_BYTES", 100_000)
    monkeypatch.setattr(reading, "PART_BYTES", 1000)
    logs = corpus(tmp_path / "logs", 2, scenes=2)
    write_map(logs / "nuplan")
    write_log(logs / "nuplan/splits/a.db")
    odd = {
        "a b/scène #1?.json": json_scene("j", []).encode(),
        "cut.tfrecord": record(street("cut"))[:-9],
        "copy/0.tfrecord": (logs / "0.tfrecord").read_bytes(),
        "README": b"text",
        ".gitkeep": b"",
        ".hidden/a.tfrecord": record(street("hidden")),
        "nuplan/sensor_blobs/a/1.jpg": b"image",
    }
    for name, content in odd.items():
        (logs / name).parent.mkdir(parents=True, exist_ok=True)
        (logs / name).write_bytes(content)
    s3.put("all/folder marker/", b"")
    s3.put("all-but-this/a.tfrecord", record(street("outside")))
    remote = cached(tmp_path / "remote", s3.upload(logs, "all"))
    assert contents(remote.outputs) == contents(cached(tmp_path / "local", logs).outputs)
    assert remote.counts["survey"]["file"] == count(10, 9, {"not_a_log": 1})
    assert remote.counts["cache"]["scene"]["kept"] == 6
    assert not any("sensor_blobs" in prefix for prefix in s3.listings)
    assert not list(remote.workspace.objects.glob("reading/*"))
    assert not list(remote.workspace.objects.glob("held/*"))


def test_a_first_run_downloads_once_what_it_has_room_to_hold(s3, tmp_path, monkeypatch):
    logs = corpus(tmp_path / "logs", 4)
    run = cached(tmp_path / "w", source := s3.upload(logs, "all"))
    assert sorted(s3.downloads) == [f"all/{number}.tfrecord" for number in range(4)]

    s3.downloads.clear()
    room = sum((logs / f"{number}.tfrecord").stat().st_size for number in range(3))
    monkeypatch.setattr(Copies, "room_to_hold", lambda _: room)
    tight = Pipeline(tmp_path / "tight", [source], settings=BARE).run("survey")
    held = sorted(tight.workspace.objects.glob("held/*"), key=lambda path: path.stat().st_size)
    held[0].write_bytes(b"damaged")
    tight.run_stage("cache")
    assert [s3.downloads.count(f"all/{n}.tfrecord") for n in range(4)] == [2, 1, 1, 2]
    assert contents(tight.outputs) == contents(run.outputs)


def test_a_clone_whose_cache_is_up_to_date_holds_no_copies(s3, tmp_path):
    run = cached(tmp_path / "w", s3.upload(corpus(tmp_path / "logs", 2), "all"))
    shutil.rmtree(run.workspace.objects)
    run.run_stage("survey")
    assert len(s3.downloads) == 4
    assert not list(run.workspace.objects.glob("held/*"))


def test_a_rerun_downloads_only_what_has_changed(s3, tmp_path):
    logs = corpus(tmp_path / "logs", 4)
    run = cached(tmp_path / "w", s3.upload(logs, "all"))
    s3.downloads.clear()
    run.run("cache")
    assert s3.downloads == []
    write_records(logs / "1.tfrecord", street("1-x", 32))  # of the same size as before
    write_records(logs / "new.tfrecord", street("new"))
    s3.upload(logs, "all")
    run.run("cache")
    assert set(s3.downloads) == {"all/1.tfrecord", "all/new.tfrecord"}
    assert contents(run.outputs) == contents(cached(tmp_path / "fresh", logs).outputs)


def test_a_limit_fetches_its_sample_once_and_takes_the_sample_of_the_disk(s3, tmp_path):
    logs = corpus(tmp_path / "logs", 12, scenes=2)
    run = cached(tmp_path / "remote", s3.upload(logs, "all"), "cache.limit=3")
    assert len(s3.downloads) == 2
    assert run.counts["cache"]["file"] == count(12, 2, {"not_sampled": 10})
    local = cached(tmp_path / "local", logs, "cache.limit=3")
    ours, theirs = contents(run.outputs / "cache"), contents(local.outputs / "cache")
    del ours["summary.json"], theirs["summary.json"]  # it names the survey's hashes
    assert ours == theirs
    assert run.rows("survey", "file") == local.rows("survey", "file")
    cached(tmp_path / "remote", "s3://logs/all", "cache.limit=5")
    assert len(s3.downloads) == 3


@pytest.mark.parametrize("stage", ["survey", "cache"])
def test_a_stage_that_loses_the_server_says_so_and_the_next_run_resumes(s3, tmp_path, stage):
    logs = corpus(tmp_path / "logs", 12)
    run = Pipeline(tmp_path / "w", [s3.upload(logs, "all")], settings=BARE)
    if stage == "cache":
        Copies(run.run("survey").workspace.objects).release_held()
    s3.downloads.clear()
    allowed = iter(range(5))
    s3.fault = lambda key: next(allowed, None) is None and s3_error(503, "ServiceUnavailable")
    with pytest.raises(TransientError, match=r"s3://logs/all/\d+.tfrecord cannot be read"):
        run.run_stage(stage)
    assert len(s3.downloads) == 5
    s3.fault = lambda key: None
    run.run_stage(stage)
    assert sorted(Counter(s3.downloads).values()) == [1] * 12
    assert contents(run.run("cache").outputs) == contents(cached(tmp_path / "local", logs).outputs)


def test_a_download_that_breaks_off_or_meets_an_outage_is_tried_again(s3, monkeypatch):
    monkeypatch.setattr(client, "PATIENCE_SECONDS", 60)
    monkeypatch.setattr(client, "PAUSE_SECONDS", 0)
    s3.put("a.tfrecord", content := record(street("a")))
    cut = Response(iter([content[:9]]), 206, {"Content-Length": len(content)})
    faults = [cut, *[s3_error(503, "ServiceUnavailable")] * 10]
    s3.fault = lambda key: faults and faults.pop()
    assert [scene.id for scene in milemark.read("s3://logs/a.tfrecord")] == ["a"]
    assert not faults


def test_a_server_that_is_down_is_a_transient_error_and_no_missing_source(s3):
    s3.stop()
    with pytest.raises(TransientError, match="s3://logs/all cannot be read: Could not connect"):
        inspect_logs(["s3://logs/all"])


def test_a_listing_of_2500_objects_is_whole(s3):
    flat = [f"flat/{number:04}.json" for number in range(2500)]
    nested = [f"nested/{number:02}/{number}.json" for number in range(20)]
    for key in [*flat, *nested, "odd//a.json", "odd/b/c/d/e/f.json", "odd/b/c/d/.g/h.json"]:
        s3.put(key, b"{}")

    def names(prefix):
        return [
            f"{prefix}/{file.name}" for file in source_files(parse_source(f"s3://logs/{prefix}"))
        ]

    assert names("flat") == flat
    assert s3.listings == ["flat/"] * 3
    assert names("nested") == nested
    assert s3.listings.count("nested/") == len(s3.listings) - 3  # and none for each subfolder
    assert names("odd") == ["odd//a.json", "odd/b/c/d/e/f.json"]
    assert s3.downloads == []


def test_an_object_that_changes_after_the_survey_is_not_cached_under_its_old_hash(s3, tmp_path):
    s3.put("all/a.tfrecord", record(street("a")))
    run = Pipeline(tmp_path / "w", ["s3://logs/all"], settings=BARE).run("survey")
    Copies(run.workspace.objects).release_held()
    s3.put("all/a.tfrecord", record(street("b")))
    with pytest.raises(MilemarkError, match="changed"):
        run.run_stage("cache")
    assert [ref.id for ref in SceneStore(run.run("cache").outputs / "cache/scenes")] == ["b"]


def test_a_forbidden_object_is_counted_but_expired_credentials_stop_the_run(s3, tmp_path):
    source = s3.upload(corpus(tmp_path / "logs", 2), "all")
    s3.fault = lambda key: key == "all/0.tfrecord" and s3_error(403, "AccessDenied")
    run = cached(tmp_path / "w", source)
    assert run.counts["survey"]["file"] == count(2, 1, failed={"unreadable": 1})
    s3.fault = lambda key: s3_error(400, "ExpiredToken", f"{KEY_ID} and {SECRET} have expired")
    with pytest.raises(MilemarkError, match=r"have expired\. Check your AWS credentials") as caught:
        run.run("cache")
    assert not isinstance(caught.value, TransientError)
    assert KEY_ID not in str(caught.value)
    assert SECRET not in str(caught.value)


def permanent_error(source):
    with pytest.raises(MilemarkError) as caught:
        list(milemark.read(source))
    assert not isinstance(caught.value, TransientError)
    return str(caught.value)


@pytest.mark.parametrize(
    ("status", "code"),
    [(400, "InvalidToken"), (400, "TokenRefreshRequired"), (403, "InvalidAccessKeyId")],
)
def test_a_token_that_the_store_rejects_is_permanent_and_names_the_credentials(s3, status, code):
    s3.gate = lambda request: s3_error(status, code)
    assert "Check your AWS credentials" in permanent_error("s3://logs/all")


SSO = "sso_account_id = 123456789012\nsso_role_name = reader\n"
SSO_PORTAL = "sso_start_url = http://127.0.0.1:{port}/start\nsso_region = us-east-1\n"
ROLE = "role_arn = arn:aws:iam::123456789012:role/reader\n"
LOGINS = {
    "no SSO login": f"{SSO}sso_session = work\n[sso-session work]\n{SSO_PORTAL}",
    "no legacy SSO login": SSO + SSO_PORTAL,
    "no token file": ROLE + "web_identity_token_file = {home}/absent",
    "a role that is denied": ROLE + "web_identity_token_file = {home}/config",
    "a helper that fails": "credential_process = false",
}


@pytest.mark.parametrize("profile", LOGINS.values(), ids=LOGINS)
def test_a_login_that_fails_is_permanent_and_names_the_credentials(s3, tmp_path, profile):
    (tmp_path / "config").write_text("[default]\n" + profile.format(home=tmp_path, port=s3.port))
    del os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"]
    os.environ.update(AWS_CONFIG_FILE=str(tmp_path / "config"), HOME=str(tmp_path))
    denial = "<ErrorResponse><Error><Code>AccessDenied</Code></Error></ErrorResponse>"
    s3.gate = lambda request: request.method == "POST" and Response(denial, 403)
    with pytest.raises(MilemarkError, match="Check your AWS credentials") as caught:
        client.stream(client.StoredObject("s3://logs/a.tfrecord", 1, ""))
    assert type(caught.value) is MilemarkError  # neither transient nor the object's fault


@pytest.mark.parametrize(("settings", "stage"), [([], "survey"), (["cache.limit=9"], "cache")])
def test_objects_that_cannot_be_decrypted_are_rows_of_the_ledger(s3, tmp_path, settings, stage):
    faults = {
        "all/0.tfrecord": s3_error(400, "KMS.DisabledException", "The key is disabled."),
        "all/1.tfrecord": s3_error(403, "AccessDenied", "Not authorized to perform: kms:Decrypt"),
        "all/2.tfrecord": s3_error(400, "InvalidRequest", "Stored with Server Side Encryption."),
    }
    s3.fault = faults.get
    source = s3.upload(corpus(tmp_path / "logs", 4), "all")
    run = cached(tmp_path / "w", source, "cache.max_failed_share=1", *settings)
    assert run.counts[stage]["file"] == count(4, 1, failed={"unreadable": 3})
    assert {row.detail for row in run.rows(stage, "file") if row.reason} == {
        "It cannot be decrypted"
    }


def test_a_throttled_key_service_is_transient_and_a_rejected_request_is_not(s3):
    s3.put("a.tfrecord", record(street("a")))
    s3.fault = lambda key: s3_error(400, "KMS.ThrottlingException")
    with pytest.raises(TransientError):
        list(milemark.read("s3://logs/a.tfrecord"))
    s3.fault = lambda key: s3_error(400, "InvalidArgument", "No such argument")
    assert "No such argument" in permanent_error("s3://logs/a.tfrecord")


def follow_advice(message, value, monkeypatch):
    """Set the variable that a message names, as fsspec would read it in a new process."""
    monkeypatch.setattr(fsspec.config, "conf", {})
    name = re.search(r"requester-pays bucket, set (\w+)", message)[1]
    fsspec.config.set_conf_env(fsspec.config.conf, {name: value})


def test_the_advice_for_a_requester_pays_bucket_works_on_s3(s3, monkeypatch):
    s3.put("all/a.tfrecord", record(street("a")))
    denial = s3_error(403, "AccessDenied")
    s3.gate = lambda request: "x-amz-request-payer" not in request.headers and denial
    follow_advice(permanent_error("s3://logs/all"), "true", monkeypatch)
    assert [scene.id for scene in milemark.read("s3://logs/all")] == ["a"]


def test_the_advice_for_a_requester_pays_bucket_works_on_gcs(gcs, monkeypatch):
    gcs.objects = {"a.tfrecord": record(street("a")), "b": gzip.compress(record(street("b")))}
    gcs.encoded = {"b"}
    denial = gcs_error(400, "Bucket is a requester pays bucket but no user project provided.")
    gcs.gate = lambda request: request.args.get("userProject") != "ours" and denial
    follow_advice(permanent_error("gs://logs/all"), "ours", monkeypatch)
    assert [scene.id for scene in milemark.read("gs://logs/all")] == ["a", "b"]


def test_gcs_tells_a_rejected_token_from_an_object_that_cannot_be_decrypted(gcs):
    gcs.objects = {f"{name}.tfrecord": record(street(name)) for name in "ab"}
    locked = gcs_error(400, "The target object is encrypted by a customer-supplied encryption key.")
    gcs.gate = lambda request: request.path.endswith("a.tfrecord") and locked
    problems = []
    assert [s.id for s in milemark.read("gs://logs/all", on_problem=problems.append)] == ["b"]
    assert [problem.detail for problem in problems] == ["It cannot be decrypted"]
    gcs.gate = lambda request: gcs_error(401, "Anonymous caller does not have access.")
    assert "Check your Google credentials" in permanent_error("gs://logs/all")


@pytest.mark.parametrize("transcodes", [False, True])
def test_a_gcs_object_encoded_as_gzip_is_the_file_that_was_uploaded(
    gcs, tmp_path, monkeypatch, transcodes
):
    monkeypatch.setattr(client, "BLOCK_BYTES", 100)
    logs = corpus(tmp_path / "logs", 2)
    gcs.objects = {name: gzip.compress(content) for name, content in contents(logs).items()}
    gcs.encoded, gcs.transcodes = set(gcs.objects), transcodes
    run = cached(tmp_path / "remote", "gs://logs/all").run("survey")
    assert sorted(gcs.downloads) == ["0.tfrecord", "1.tfrecord"]
    assert contents(run.outputs) == contents(cached(tmp_path / "local", logs).outputs)


def test_maps_outside_the_source_are_found_and_fetched_once_for_all_logs(s3, tmp_path):
    map_key = f"nuplan/{write_map(tmp_path / 'nuplan').relative_to(tmp_path / 'nuplan')}"
    for number in (1, 2):
        write_log(tmp_path / f"nuplan/splits/mini/{number}.db", number=number)
    source = s3.upload(tmp_path / "nuplan", "nuplan") + "/splits/mini"
    assert cached(tmp_path / "w", source).counts["cache"]["file"] == count(3, 3)
    assert s3.downloads.count(map_key) == 1
    os.environ["NUPLAN_MAPS_ROOT"] = "s3://logs/nuplan/maps"
    assert len(list(milemark.read(write_log(tmp_path / "elsewhere/a.db")))) == 1
    for name in ("scenario_x.parquet", "log_map_archive_x.json", "log_map_archive_y.json"):
        s3.put(f"argoverse/{name}", b"x")
    lone = source_files(parse_source("s3://logs/argoverse/scenario_x.parquet"))
    assert [file.name for file in lone] == ["scenario_x.parquet", "log_map_archive_x.json"]


def test_a_users_reader_finds_its_side_files_beside_the_log(s3, tmp_path, monkeypatch):
    (tmp_path / "stored_drives.py").write_text(SIDE_FILE_READER)
    monkeypatch.syspath_prepend(tmp_path)
    objects = {"a/1.drive": "1", "a/city.txt": "Ulm", "b/2.drive": "2", "b/city.txt": "Kiel"}
    for key, text in (objects | {"country.txt": ", DE"}).items():
        s3.put(f"all/{key}", text.encode())
    run = cached(tmp_path / "w", "s3://logs/all", "cache.readers=[stored_drives]")
    del sys.modules["stored_drives"]
    assert set(Counter(s3.downloads).values()) == {1}
    index = SceneStore(run.outputs / "cache/scenes").index
    assert index["location"].to_pylist() == ["Ulm, DE", "Kiel, DE"]


def test_traces_are_read_as_from_disk_and_none_is_fetched_again(s3, tmp_path):
    write_traces(tmp_path / "traces", TraceDemoConfig())
    source = s3.upload(tmp_path / "traces", "all")
    run = cached(tmp_path / "remote", source, kind="traces")
    local = cached(tmp_path / "local", tmp_path / "traces", kind="traces")
    assert contents(run.outputs) == contents(local.outputs)
    s3.downloads.clear()
    s3.put("all/README", b"text")
    run.run("cache")
    assert set(s3.downloads) == {"all/README"}


def test_dask_workers_fetch_the_objects_themselves(s3, tmp_path, monkeypatch):
    logs = corpus(tmp_path / "logs", 3)
    local = cached(tmp_path / "local", logs)
    with dask_cluster(tmp_path, {"AWS_ACCESS_KEY_ID": "WORKER"}) as dask:
        monkeypatch.setenv("MILEMARK_DASK_SCHEDULER", dask.address)
        remote = cached(tmp_path / "remote", s3.upload(logs, "all"))
    assert s3.downloaders == {"WORKER"}
    assert contents(remote.outputs) == contents(local.outputs)


def test_a_run_from_a_gcs_emulator_gives_the_outputs_of_the_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(client, "BLOCK_BYTES", 1000)
    logs = corpus(tmp_path / "logs/deep", 2).parent
    with gcs_emulator(logs) as source:
        remote = cached(tmp_path / "remote", source)
    assert contents(remote.outputs) == contents(cached(tmp_path / "local", logs).outputs)


def test_inspect_names_objects_by_their_addresses(s3, tmp_path):
    logs = corpus(tmp_path / "logs", 2)
    (logs / "README").write_text("text")
    remote = inspect_logs([s3.upload(logs, "all")])
    assert repr(remote) == repr(inspect_logs([logs])).replace(str(logs), "s3://logs/all")
    for absent in ("s3://logs/al", "s3://no-such-bucket"):
        with pytest.raises(MilemarkError, match=f"The source {absent} does not exist"):
            inspect_logs([absent])


def test_the_command_saves_the_address_and_no_credential(s3, tmp_path):
    source = s3.upload(corpus(tmp_path / "logs", 2), "all")
    workspace = create_workspace(tmp_path / "w")
    done = commands.milemark("run", f"{source}/", "--until", "survey", cwd=workspace.root)
    assert "sources: [s3://logs/all]" in workspace.params.read_text().replace("'", "")
    assert commands.ledger(workspace.root)["survey"]["file"] == count(2, 2)
    written = [(done.stdout + done.stderr).encode(), *contents(workspace.root).values()]
    assert not any(secret.encode() in text for secret in (KEY_ID, SECRET) for text in written)


@pytest.mark.parametrize(
    "address",
    [
        f"s3://{KEY_ID}:{SECRET}@logs/all",
        f"s3://logs/a.tfrecord?X-Amz-Credential={KEY_ID}",
        f"https://{KEY_ID}@127.0.0.1/logs",
    ],
)
def test_an_address_with_credentials_is_refused_without_being_quoted(tmp_path, address):
    workspace = create_workspace(tmp_path)
    for request in (Request(sources=[address]), Request(overrides=[f"sources=['{address}']"])):
        with pytest.raises(MilemarkError, match="s3://BUCKET/PREFIX") as caught:
            NewSettings(workspace, request)
        assert KEY_ID not in str(caught.value)


def test_the_usual_spellings_of_an_address_are_one_source():
    spellings = ["gs://b/a", "gs://b/a/", "GS://b/a", "gcs://b/a", " gs://b/a\n"]
    assert {str(parse_source(text)) for text in spellings} == {"gs://b/a"}
    assert parse_source("s3/a:b", Path("/w")) == Path("/w/s3/a:b")
