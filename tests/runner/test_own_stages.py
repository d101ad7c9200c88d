"""A user's stages: their settings, their counts, and a dvc.yaml that still takes upgrades."""

import re
from dataclasses import dataclass

import pytest
import torch

import milemark
from milemark import MilemarkError
from milemark.base.hashing import file_hash
from milemark.learn.policy_file import read_policy_file
from milemark.ledger.accounting import read_rows
from milemark.pipeline.held_out import was_trained_on
from milemark.runner import pipeline_files, runs
from milemark.runner.commands import recorded
from milemark.runner.create import create_workspace, init_workspace
from milemark.runner.graph import read_graph
from milemark.runner.own_stage import adapted
from milemark.runner.pipeline_files import bring_up_to_date
from milemark.runner.request import NewSettings, Request
from milemark.runner.stage import perform
from milemark.settings.params import load_params
from milemark.settings.schema import plain
from milemark.tracking.records import Journal, Owner, Status, Summary
from support.logs import convoy, street
from support.protos import write_records
from support.stages import SMALL_PPO, Pipeline

MINE = """
  # Counts what matters to us.
  mine:
    cmd: python mine.py

    deps: [mine.py]
    params: [mine]
    outs: [outputs/mine]
"""
TRAIN = "  train:\n    cmd: python ours.py\n    deps: [outputs/cache]\n    outs: [outputs/train]\n"


@dataclass
class Mine:
    least: int


def append(path, text):
    path.write_text(path.read_text() + text)


@pytest.fixture
def workspace(tmp_path):
    made = create_workspace(tmp_path)
    append(made.graph, MINE)
    append(made.params, "mine:\n  least: 2\n")
    (tmp_path / "mine.py").write_text("first")
    return made


@pytest.fixture
def upgrade(monkeypatch):
    """Gives the template's evaluate stage another setting."""

    def read_newer(path):
        content, stamps = read(path)
        if path == pipeline_files.template_home() / "dvc.yaml":
            content = content.replace(b"params: [evaluate", b"params: [seed, evaluate")
        return content, stamps

    read = pipeline_files._read
    return lambda: monkeypatch.setattr(pipeline_files, "_read", read_newer)


@pytest.mark.parametrize("own_train", [False, True])
def test_an_upgrade_keeps_the_users_stages_and_reaches_the_others(workspace, upgrade, own_train):
    before = workspace.graph.read_text()
    if own_train:
        workspace.graph.write_text(re.sub(r"  train:\n(    .*\n)+", TRAIN, before))
    else:
        assert bring_up_to_date(workspace).describe() == []
    upgrade()
    assert bring_up_to_date(workspace).describe() == ["Brought up to date: dvc.yaml"]
    assert bring_up_to_date(workspace).describe() == []
    graph, text = read_graph(workspace), workspace.graph.read_text()
    assert graph["evaluate"].params[0] == "seed"
    assert MINE in text
    assert (TRAIN in text, "outputs/rollout" in text) == (own_train, not own_train)
    if own_train:
        assert graph["train"].inputs == {"outputs/cache": "cache"}
        workspace.graph.write_text(text.replace(TRAIN, ""))
        bring_up_to_date(workspace)
        assert read_graph(workspace)["train"].inputs["outputs/rollout/episodes"] == "rollout"


def test_an_edit_of_a_built_in_stage_is_kept_and_update_then_keeps_the_users(workspace, upgrade):
    workspace.graph.write_text(workspace.graph.read_text().replace("[seed, train]", "[train]"))
    upgrade()
    assert bring_up_to_date(workspace).describe() == ["Kept as you edited: dvc.yaml"]
    init_workspace(workspace.root, replace_edited=True)
    assert read_graph(workspace)["train"].params == ["seed", "train"]
    assert MINE in workspace.graph.read_text()


def test_a_section_is_the_users_if_a_stage_lists_it(workspace):
    NewSettings(workspace, Request(overrides=["mine.least=5"])).save()
    assert load_params(workspace.params)["mine"] == {"least": 5}
    with pytest.raises(MilemarkError, match=r"Did you mean mine\.least\?"):
        NewSettings(workspace, Request(overrides=["mine.lest=5"]))
    append(workspace.params, "other:\n  most: 2\n")
    with pytest.raises(MilemarkError, match=r"no setting other.* `params` of a stage in dvc\.yaml"):
        NewSettings(workspace, Request())


def run(workspace, work, reopen=None):
    perform(workspace, read_graph(workspace)["mine"], *adapted(work, reopen), summary := Summary())
    return summary


def sort_words(stage, words=("a", "bb", "ccc", "?"), extra=0):
    stage.expect("word", len(words) + extra)
    for word in words:
        if not word.isalpha():
            stage.fail("word", word, "no_letters")
        elif len(word) < stage.setting("mine", Mine).least:
            stage.drop("word", word, "too_few_letters", f"it has {len(word)}")
        else:
            stage.keep("word", word)
            (stage.folder / f"{word}.txt").touch()
    stage.log_metrics({"letters": {"mean": 2.5, "unknown": None}})


def files(folder):
    return {"word": [path.stem for path in folder.glob("*.txt")]}


def test_a_stage_counts_in_units_and_reasons_of_its_own(workspace):
    summary = run(workspace, sort_words, files)
    lost = {"dropped": {"too_few_letters": 1}, "failed": {"no_letters": 1}}
    assert summary.counts == {"word": {"in": 4, "kept": 2, **lost}}
    assert (summary.metrics, summary.settings) == ({"letters.mean": 2.5}, {"mine": {"least": 2}})
    (row,) = read_rows(workspace.outputs / "mine/ledger.parquet", [("id", "=", "a")])
    assert (row.unit, row.outcome, row.reason) == ("word", "dropped", "too_few_letters")


@pytest.mark.parametrize(
    ("work", "reopen", "message"),
    [
        (lambda stage: sort_words(stage, extra=1), None, "5 words came in"),
        (sort_words, lambda folder: {"word": ["bb"]}, "It lacks ccc"),
        (lambda stage: sort_words(stage, ["a"]), None, "kept 0 of 1 words.\n  1 too_few_letters"),
        (lambda stage: stage.keep("word", "a"), None, r"stage\.expect\('word', N\)"),
        (lambda stage: stage.log_metrics({"loss": float("nan")}), None, "must be finite"),
        (lambda stage: stage.log_metrics({"ade (m)": 1}), None, "cannot name a metric"),
        (lambda stage: stage.setting("seed", int), None, "does not list seed"),
        (lambda stage: stage.samples("train"), None, "does not list outputs/cache/features"),
    ],
)
def test_a_stage_that_goes_wrong_says_how_and_leaves_no_output(workspace, work, reopen, message):
    with pytest.raises(MilemarkError, match=message):
        run(workspace, work, reopen)
    assert not (workspace.outputs / "mine").exists()


@pytest.mark.parametrize("is_plain", [False, True])
def test_a_skipped_stage_is_up_to_date_until_its_script_or_settings_change(workspace, is_plain):
    def begin():
        return Journal.begin(
            workspace.state, "dvc", Owner(0, 0), plain(load_params(workspace.params))
        )

    def status():
        record = runs.view(workspace, begin()).stages["mine"]
        return record and record.status

    assert status() is None
    if is_plain:
        with recorded(workspace, begin(), read_graph(workspace)["mine"]):
            (workspace.outputs / "mine").mkdir(parents=True)
    else:
        run(workspace, sort_words)
    assert status() is Status.UP_TO_DATE
    (workspace.root / "mine.py").write_text("second")
    assert status() is None
    (workspace.root / "mine.py").write_text("first")
    NewSettings(workspace, Request(overrides=["mine.least=3"])).save()
    assert status() is None


class Counter(torch.nn.Module):
    features = ()

    def __init__(self):
        super().__init__()
        self.register_buffer("trainings", torch.zeros(()))


def test_a_planner_goes_on_from_its_parent_and_remembers_what_both_trained_on(tmp_path):
    def work(stage):
        planner = stage.parent() or Counter()
        planner.trainings += 1
        stage.save_planner(planner)

    def trained(name, log, settings=()):
        source = write_records(tmp_path / f"{name}.tfrecord", log)
        own = Pipeline(tmp_path / name, [source], settings=settings).run("filter").workspace
        deps = "outputs/cache, outputs/filter, outputs/survey/train.source]\n"
        train = TRAIN.replace("outputs/cache]\n", f"{deps}    params: [sim, train.start_from]\n")
        own.graph.write_text(re.sub(r"  train:\n(    .*\n)+", train, own.graph.read_text()))
        perform(own, read_graph(own)["train"], *adapted(work), Summary())
        return own.outputs / "train/policy.safetensors", next(iter(milemark.read(source)))

    first, old = trained("first", street("a"))
    second, new = trained("second", convoy("b", 9), [f"train.start_from={first}", *SMALL_PPO])
    assert milemark.load_planner(second).trainings == 2
    assert read_policy_file(second).about["parent"] == file_hash(first)
    groups = [read_policy_file(file).training_groups for file in (first, second)]
    seen = [was_trained_on(log, own) for own in groups for log in (old, new)]
    assert seen == [True, False, True, True]
