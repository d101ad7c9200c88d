"""No run loses the user's files, or serves old work as new."""

import json
import os
import random
import shutil

import pytest

from milemark import FeatureDataset, MilemarkError, load_policy
from milemark.cli.explain import explain
from milemark.cli.rendering import render
from milemark.pipeline.output import batched
from milemark.runner.create import create_workspace
from milemark.runner.dvc_store import DvcStore, dvc
from milemark.runner.graph import read_graph
from milemark.runner.launch import launch, open_run
from milemark.runner.request import NewSettings, Request
from milemark.runner.runs import last_run
from milemark.runner.sweeps import put_back
from milemark.settings.params import load_params, save_params
from milemark.settings.schema import apply_overrides
from milemark.store.scenes import SceneStore
from milemark.store.workspace import Workspace
from support.commands import command, ledger, milemark, query, stages_that_ran
from support.logs import street
from support.protos import write_records
from support.stages import contents, mismatched_outs

pytestmark = pytest.mark.xdist_group("trust")
SEQUENCES = int(os.environ.get("SEQUENCES", 1))  # raise it for a longer hunt

# It runs the code in the file `once`, if there is one, as a user would act during the stage.
BUILDER = """
import pathlib, numpy, numbers_of_mine

DATA_FILES = ["declared.txt"]

def feature(frame):
    if (once := pathlib.Path("once")).exists():
        code = once.read_text()
        once.unlink()
        exec(code)
    files = [float(pathlib.Path(name).read_text()) for name in ("declared.txt", "hidden.txt")]
    return {"mine": numpy.array([numbers_of_mine.NUMBER, *files])}
"""
OWN_STAGE = """
from milemark.ledger.accounting import Contents
from milemark.runner.stage import run_stage

def work(run):
    params = run.workspace.params
    params.write_text(params.read_text().replace("\\nseed: 0", "\\nseed: 1"))

run_stage("mine", work, lambda folder: Contents({}))
"""
READER = """
import dataclasses, milemark

def count(path):
    return 1

def read(path, index):
    (scene,) = milemark.read(path)
    return dataclasses.replace(scene, location=path.with_name("place.txt").read_text())
"""
INPUTS = ("logs", "held", "builder.py", "numbers_of_mine.py", "declared.txt", "hidden.txt")


def run(folder, until="cache", **request):
    """Run through the real DVC. Return the stages that worked, the survey aside."""
    with launch(Workspace.at(folder), Request(until=until, **request), "milemark") as started:
        started.repro([until] if until else [], print)
    return [r.stage for r in started.view().records[1:] if r.status == "finished"]


@pytest.fixture(scope="module", autouse=True)
def without_mlflow():
    """It takes seconds a run, and other tests cover it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("milemark.runner.launch.publish", lambda state: True)
        patch.setattr("milemark.runner.launch.send", lambda state, skip: {})
        patch.setattr("milemark.runner.launch.warm_up", lambda state: None)
        patch.setattr("milemark.runner.request.load_plugins", lambda *_: None)  # not into pytest
        yield


@pytest.fixture(scope="module")
def filtered(tmp_path_factory):
    folder = create_workspace(tmp_path_factory.mktemp("trust")).root
    write_records(folder / "logs/a.tfrecord", street("a"))
    write_records(folder / "logs/b.tfrecord", street("b"))
    write_records(folder / "held/c.tfrecord", street("c"))
    (folder / "builder.py").write_text(BUILDER)
    (folder / "numbers_of_mine.py").write_text("NUMBER = 1\n")
    for name in ("declared.txt", "hidden.txt"):
        (folder / name).write_text("1")
    features = "cache.features=[builder:feature]"
    run(folder, "filter", sources=["logs"], validation=["held"], overrides=[features])
    return folder


@pytest.fixture
def folder(filtered, tmp_path):
    return copy_with_links(filtered, tmp_path / "w")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = create_workspace(tmp_path_factory.mktemp("traces"), "traces").root
    run(folder, None, overrides=["demo.episodes=20", "train.cloning.updates=2"])
    return folder


@pytest.fixture
def traces(trained, tmp_path):
    return copy_with_links(trained, tmp_path / "w")


def copy_with_links(source, target):
    """Copy a workspace so that its outputs still share their inodes with DVC's cache."""
    copies = {}

    def copy(file, new):
        first = copies.setdefault(os.stat(file).st_ino, new)  # noqa: PTH116
        return shutil.copy2(file, new) if first == new else os.link(first, new)

    return shutil.copytree(source, target, copy_function=copy)


def damage(path):
    """Change bytes in place. The file stays read-only, which is what makes DVC trust it."""
    status = path.stat()
    path.chmod(0o644)
    with path.open("r+b") as file:
        file.seek(status.st_size // 2)
        file.write(b"\xde\xad")
    path.chmod(status.st_mode)


def feature(folder):
    return FeatureDataset(folder, "all")[0]["mine"].tolist()


def cached_settings(folder):
    return json.loads((folder / "outputs/cache/summary.json").read_text())["settings"]["cache"]


def test_logs_and_another_projects_files_under_outputs_are_refused_and_stay(tmp_path):
    write_records(tmp_path / "outputs/train/a.tfrecord", street("a"))
    (policy := tmp_path / "outputs/train/policy.safetensors").write_text("of another project")
    with pytest.raises(MilemarkError, match=r"did not write .*policy\.safetensors"):
        create_workspace(tmp_path)
    policy.unlink()
    (tmp_path / "link").symlink_to("outputs/train")
    workspace = create_workspace(tmp_path)
    before = contents(workspace.outputs), workspace.params.read_bytes()
    for source in ("outputs/train", "link"):
        with pytest.raises(MilemarkError, match=rf"The source .*{source} is in .*outputs"):
            run(tmp_path, sources=[source])
    assert (contents(workspace.outputs), workspace.params.read_bytes()) == before


def test_the_users_files_in_the_stages_folders_outlast_a_bare_dvc(folder):
    (mine := folder / "outputs/filter/notes.txt").write_text("mine")
    (folder / "outputs/filter/tags.parquet").unlink()
    command("dvc", "repro", "--force", "-s", "filter", cwd=folder)
    assert (folder / "outputs/filter/tags.parquet").exists()
    assert mine.read_text() == "mine"


def test_a_file_of_the_users_among_the_shards_stops_the_run(folder):
    (folder / "outputs/cache/scenes/notes.txt").write_text("mine")
    with pytest.raises(MilemarkError, match=r"did not write .*scenes/notes\.txt"):
        run(folder, force=["cache"])
    assert (folder / "outputs/cache/scenes/notes.txt").read_text() == "mine"


def test_a_pulled_cache_that_dvc_knows_as_one_folder_still_stands_in_for_its_logs(folder):
    """Until 0.2.0, a stage's one out was its folder."""
    graph = folder / "dvc.yaml"
    present = graph.read_text()
    outs = "".join(f"      - {out}\n" for out in read_graph(Workspace(folder))["cache"].outs)
    graph.write_text(present.replace(outs, "      - outputs/cache\n"))
    dvc(Workspace(folder), "commit", "--force", "cache")
    graph.write_text(present)
    (mine := folder / "outputs/survey/notes.txt").write_text("mine")
    cache = contents(folder / "outputs/cache")
    shutil.rmtree(folder / "logs")
    assert run(folder) == []
    assert (contents(folder / "outputs/cache"), mine.read_text()) == (cache, "mine")


def test_the_outs_of_the_traces_pipeline_are_just_what_its_stages_write(trained):
    assert mismatched_outs(Workspace(trained)) == set()


def test_settings_edited_and_a_file_saved_during_a_stage_are_not_lost(folder):
    (folder / "once").write_text(
        "params = pathlib.Path('params.yaml')\n"
        "params.write_text(params.read_text().replace('anchor_step: 5', 'anchor_step: 6'))\n"
        "pathlib.Path('outputs/filter/notes.txt').write_text('mine')"
    )
    run(folder, "filter", overrides=["cache.anchor_step=5"])
    assert cached_settings(folder)["anchor_step"] == 5
    assert (folder / "outputs/filter/notes.txt").read_text() == "mine"
    assert run(folder) == ["cache"]
    assert FeatureDataset(folder, "all")[0]["step"] == 6


def test_what_a_stage_made_while_its_plugins_data_changed_is_never_served(folder):
    (folder / "once").write_text("pathlib.Path('declared.txt').write_text('22')")
    with pytest.raises(MilemarkError, match=r"declared\.txt changed while"):
        run(folder, overrides=["cache.anchor_step=5"])
    (folder / "declared.txt").write_text("1")
    run(folder)
    assert feature(folder) == [1, 1, 1]


def test_code_edited_after_the_survey_does_not_run_under_the_old_fingerprint(folder):
    edit = "with open('stages/filter.py', 'a') as file: file.write('EDITED = True')"
    (folder / "once").write_text(edit)
    with pytest.raises(MilemarkError, match="code of filter has changed since the survey"):
        run(folder, "filter", overrides=["cache.anchor_step=5"])


def test_an_edit_to_a_loaded_module_during_a_stage_counts_from_the_next_run(folder):
    (folder / "once").write_text("pathlib.Path('numbers_of_mine.py').write_text('NUMBER = 22')")
    run(folder, overrides=["cache.anchor_step=5"])
    assert feature(folder) == [1, 1, 1]
    run(folder)
    assert feature(folder) == [22, 1, 1]


def test_a_stage_that_the_user_added_is_not_recorded_under_settings_that_it_never_had(folder):
    (folder / "stages/mine.py").write_text(OWN_STAGE)
    graph = folder / "dvc.yaml"
    stage = "  mine: {cmd: python stages/mine.py, params: [seed], outs: [outputs/mine]}\n"
    graph.write_text(graph.read_text().replace("\nstages:\n", f"\nstages:\n{stage}"))
    with pytest.raises(MilemarkError, match="settings of mine changed during the run"):
        run(folder, "mine")


def test_editing_a_side_file_beside_a_lone_log_reruns_a_users_reader(tmp_path):
    folder = create_workspace(tmp_path / "w").root
    write_records(tmp_path / "logs/a.mine", street("a"))
    (tmp_path / "logs/place.txt").write_text("here")
    (folder / "reader.py").write_text(READER)
    settings = ["cache.readers=[reader]", "cache.features=[]"]
    run(folder, sources=[str(tmp_path / "logs/a.mine")], overrides=settings)
    assert run(folder) == []
    (tmp_path / "logs/place.txt").write_text("there")
    run(folder)
    assert [ref.load().location for ref in SceneStore(folder / "outputs/cache/scenes")] == ["there"]


def test_force_does_a_stage_from_nothing_and_its_earlier_outputs_never_come_back(folder):
    run(folder, overrides=["cache.anchor_step=5"])
    (folder / "hidden.txt").write_text("2")
    milemark("run", "--force", "cache", "--until", "cache", cwd=folder)
    assert feature(folder) == [1, 1, 2]
    run(folder, overrides=["cache.anchor_step=10"])
    assert feature(folder) == [1, 1, 2]
    with pytest.raises(MilemarkError, match="--force names train, but --until"):
        run(folder, force=["train"])


def test_outputs_that_do_not_belong_together_are_refused_by_every_reader(folder, filtered):
    workspace = Workspace(folder)
    assert {sample["scene_id"] for sample in FeatureDataset(folder, "train")} == {"a", "b"}
    run(folder, validation=["logs/b.tfrecord"])
    with pytest.raises(MilemarkError, match=r"selection\.parquet is older .* --until filter"):
        FeatureDataset(folder, "train")
    assert "outputs/filter" in workspace.older_note.read_text()
    shutil.rmtree(folder / "outputs/cache")  # as `dvc checkout` of another commit would
    shutil.copytree(filtered / "outputs/cache", folder / "outputs/cache")
    with pytest.raises(MilemarkError, match="is older than the output of survey"):
        render(workspace, "a", None, None, folder / "a.svg", None)
    with pytest.raises(MilemarkError, match="replaced since the last run"):
        explain(last_run(workspace), "a")


def test_without_one_source_the_cache_stands_in_only_while_the_rest_is_unchanged(folder):
    shutil.rmtree(folder / "held")
    assert "logs are not here" in milemark("run", "--until", "cache", cwd=folder).stderr
    added = write_records(folder / "logs/d.tfrecord", street("d"))
    refusal = milemark("run", "--until", "cache", cwd=folder, ok=False).stderr
    assert f"the source {folder}/logs has changed" in refusal
    added.unlink()
    (folder / "numbers_of_mine.py").write_text("NUMBER = 22\n")
    refusal = milemark("run", "--until", "cache", cwd=folder, ok=False).stderr
    assert "a plug-in that made it has changed" in refusal


def test_after_a_failed_run_the_last_good_policy_loads_and_is_marked_as_older(traces):
    policy = traces / "outputs/train/policy.safetensors"
    good = policy.read_bytes()
    script = traces / "stages/train.py"
    original = script.read_text()
    in_the_work = "from milemark.traces.stages import train\ntrain.work = lambda run: 1 / 0\n"
    for fault in (in_the_work, "1 / 0\n"):
        script.write_text(fault + original)
        with pytest.raises(MilemarkError):
            run(traces, None)
        assert policy.read_bytes() == good
        assert "outputs/train, outputs/evaluate" in (traces / "outputs/OLDER.txt").read_text()
    load_policy(policy)
    assert "Scores" not in milemark("ledger", cwd=traces).stdout
    script.write_text(original)
    assert run(traces, None) == []
    assert not (traces / "outputs/OLDER.txt").exists()


def test_a_policy_and_a_ledger_damaged_in_place_are_made_again_also_after_rm(traces, trained):
    damage(traces / "outputs/filter/ledger.parquet")
    damage(traces / "outputs/train/policy.safetensors")
    shutil.rmtree(traces / "outputs/train")
    assert run(traces, None) == ["filter", "train"]
    assert contents(traces / "outputs") == contents(trained / "outputs")


def test_a_damaged_shard_is_made_again_when_dvcs_cache_is_gone(folder, filtered):
    shutil.rmtree(folder / ".dvc/cache")
    damage(next(folder.glob("outputs/cache/features/*.shard")))
    run(folder, "filter")
    assert contents(folder / "outputs") == contents(filtered / "outputs")


def test_damage_to_an_output_that_dvc_restores_from_an_earlier_run_is_mended(folder, filtered):
    os.link(folder / "outputs/cache/ledger.parquet", folder / "same_inode")
    run(folder, overrides=["cache.features=[]"])
    damage(folder / "same_inode")
    assert run(folder, "filter", overrides=["cache.features=[builder:feature]"]) == ["cache"]
    assert contents(folder / "outputs") == contents(filtered / "outputs")


def test_every_state_file_may_be_empty_as_after_a_power_cut(traces, trained):
    milemark("run", "--until", "survey", cwd=traces)  # publishes, and so makes both databases
    counts = ledger(traces)
    for emptied in (".milemark/runs/*/stages/*", ".milemark/**/*"):
        for path in filter(os.path.isfile, traces.glob(emptied)):
            path.write_bytes(b"")
        assert ledger(traces) == counts
    (traces / "dvc.lock").write_bytes(b"")
    milemark("run", "--set", "filter.min_steps=2", "--until", "filter", cwd=traces)
    assert stages_that_ran(traces) == ["survey", "filter"]
    assert query(traces, "select distinct status from runs", "mlflow.db") == [("FINISHED",)]
    assert contents(traces / "outputs/cache") == contents(trained / "outputs/cache")


def set_in_file(folder, override):
    params = load_params(folder / "params.yaml", keep_comments=True)
    apply_overrides(params, [override])
    save_params(folder / "params.yaml", params)


def files_in(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def change_a_setting(folder, draw):
    set_in_file(
        folder, draw.choice(["cache.anchor_step=", "filter.min_steps="]) + draw.choice("34")
    )


def change_a_source(folder, draw):
    path = folder / "logs" / draw.choice(["b.tfrecord", "d.tfrecord"])
    if path.exists() and draw.random() < 0.5:
        path.unlink()
    else:
        write_records(path, street(draw.choice("bde")))


def append_a_digit(path, draw):
    path.write_text(path.read_text().strip() + draw.choice("123"))


def change_a_plugins_module(folder, draw):
    append_a_digit(folder / "numbers_of_mine.py", draw)


def change_a_plugins_data(folder, draw):
    append_a_digit(folder / "declared.txt", draw)


def damage_an_output(folder, draw):
    if files := files_in(folder / "outputs"):
        damage(draw.choice(files))


def damage_dvcs_cache(folder, draw):
    damage(draw.choice(files_in(folder / ".dvc/cache/files")))


def remove_an_output(folder, draw):
    shutil.rmtree(folder / "outputs" / draw.choice(["survey", "cache", "filter"]), True)


def empty_a_state_file(folder, draw):
    path = draw.choice(files_in(folder / ".milemark"))
    path.chmod(0o644)
    path.write_bytes(b"")


def fail_a_run(folder, draw):
    with pytest.raises(MilemarkError, match=r"filter\.min_steps"):
        run(folder, "filter", overrides=["filter.min_steps=99"])
    set_in_file(folder, "filter.min_steps=3")


def stop_a_run_early(folder, draw):
    run(folder, draw.choice(["survey", "cache"]))


def fresh_outputs(folder, fresh):
    create_workspace(fresh)
    for name in (*INPUTS, "params.yaml"):
        copy = shutil.copytree if (folder / name).is_dir() else shutil.copy
        copy(folder / name, fresh / name)
    run(fresh, "filter")
    return contents(fresh / "outputs")


EDITS = [
    change_a_setting,
    change_a_source,
    change_a_plugins_module,
    change_a_plugins_data,
    damage_an_output,
    damage_dvcs_cache,
    remove_an_output,
    empty_a_state_file,
    fail_a_run,
    stop_a_run_early,
]


@pytest.mark.parametrize("seed", range(1, 1 + SEQUENCES))
def test_after_any_sequence_of_edits_the_outputs_are_those_of_a_fresh_workspace(
    folder, tmp_path, seed
):
    draw = random.Random(seed)
    edits = draw.sample(EDITS, len(EDITS))
    # Compare every few edits, or one that reruns a stage would hide another that should have.
    for number, some in enumerate(batched(edits, 3)):
        for edit in some:
            print(edit.__name__)
            edit(folder, draw)
        run(folder, "filter")
        assert contents(folder / "outputs") == fresh_outputs(folder, tmp_path / f"fresh{number}")


def test_a_sweep_in_a_new_workspace_leaves_no_trials_outputs(tmp_path):
    workspace = create_workspace(tmp_path, "traces")
    NewSettings(workspace, Request(overrides=["demo.episodes=5"])).save()
    saved = workspace.params.read_bytes()
    trial = Request(overrides=["demo.episodes=4"], until="cache")
    with put_back(workspace, "prefect", print):
        with open_run(workspace, trial, "prefect", temporary=True) as started:
            started.repro(["cache"], print)
        (workspace.outputs / "cache/mine.txt").write_text("mine")
    assert workspace.params.read_bytes() == saved
    assert contents(workspace.outputs / "cache") == {"mine.txt": b"mine"}
    assert DvcStore(workspace).locked_stages() == ["survey"]


def test_a_stages_line_that_starts_like_dvcs_error_hides_nothing(tmp_path):
    workspace = create_workspace(tmp_path, "traces")
    workspace.graph.write_text(
        "stages: {mine: {cmd: 'echo \"ERROR: first\" >&2; printf second >&2; exit 3'}}"
    )
    said = []
    with (
        pytest.raises(MilemarkError, match="exited with 3") as failure,
        launch(workspace, Request(), "milemark") as started,
    ):
        started.repro([], said.append)
    assert said[-2:] == ["ERROR: first\n", "second\n"]
    assert str(failure.value).startswith("mine failed to run: ")
