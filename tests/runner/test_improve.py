"""`improve`: its rounds, its verdict, the split, and going on after a kill."""

from dataclasses import replace

import pytest

import milemark
from milemark import MilemarkError
from milemark.pipeline import improving as work
from milemark.pipeline import search
from milemark.pipeline.changes import (
    EXAM,
    FOUND_AGAIN,
    SEARCH,
    SEARCH_UNSHIELDED,
    Changes,
    objection,
)
from milemark.pipeline.training import training_corpus
from milemark.runner import improving, processes, stage
from milemark.runner.create import create_workspace
from milemark.runner.launch import Launch, launch, turn
from milemark.runner.request import Request
from milemark.scenarios.exam import exam_cases
from milemark.settings.params import load_params
from milemark.tracking.publish import open_mlflow
from support.commands import TINY
from support.stages import Pipeline, stage_module
from support.streets import street

SMALL = [*TINY, "cache.features=[]", "train.cloning.updates=60", "train.ppo.steps=100"]
SMALL += ["train.ppo.shards=1", "train.ppo.learning_rate=1e-5", "evaluate.endurance_worlds=0"]
SMALL += ["train.fine_tuning.learning_rate=1e-5", "promote.min_agents=1", "improve.rollouts=32"]


def in_this_process(run, arguments, _echo):
    """Stands in for DVC, which would take seconds for each stage."""
    script = stage_module(run.workspace, arguments[-1])
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(processes.RUN_VARIABLE, str(run.journal.folder))
        record = stage._run(run.workspace, arguments[-1], script["work"], script["reopen"])
    assert not record.error


def improve(workspace, rounds, perform=lambda _, step: step()):
    with turn(workspace, queue=False):
        improvement = improving.Improvement(workspace, "milemark", perform, print, print)
        return improvement.run(rounds, (), lambda _: None)


def test_two_rounds_outlast_a_kill_and_train_on_nothing_of_the_validation_side(
    tmp_path, monkeypatch
):
    milemark.write([street(f"train{n}", 9.0 + n) for n in range(3)], tmp_path / "logs")
    milemark.write([street(f"held{n}", 9.5 + n) for n in range(2)], tmp_path / "held")
    workspace = create_workspace(tmp_path / "w")
    monkeypatch.setattr(Launch, "repro", in_this_process)
    monkeypatch.setattr(work, "exam_cases", lambda: exam_cases(["pedestrian"])[:3])
    with pytest.raises(MilemarkError, match="MLflow has none"):
        improve(workspace, 1)
    logs = {"sources": [str(tmp_path / "logs")], "validation": [str(tmp_path / "held")]}
    with launch(workspace, Request(**logs, overrides=SMALL), "milemark") as run:
        for name in run.stages:
            run.repro([name], print)

    # So short a training mends nothing, so the trial's word is given: for, and then against.
    words = iter(["", "of the trial"])
    monkeypatch.setattr(improving, "objection", lambda _: next(words))
    searched, search_task = [], search._search_task

    def noted(task, *rest, **named):
        searched.append({job.scene.id[:-1] for job in task})
        return search_task(task, *rest, **named)

    def killed_in_round_2(name, step):
        if name == "rollout" and (workspace.root / "failures/round-002").exists():
            raise KeyboardInterrupt
        step()

    monkeypatch.setattr(search, "_search_task", noted)
    with pytest.raises(KeyboardInterrupt):
        improve(workspace, 2, killed_in_round_2)
    assert searched == [{"train"}, *[{"held"}] * 4, {"train"}]
    searched.clear()
    first, second = improve(workspace, 2)
    assert searched == [{"held"}] * 2  # the new candidate alone, with and without its shield

    assert [(own.champion, own.candidate, own.promoted) for own in (first, second)] == [
        ("1", "2", True),
        ("2", "3", False),
    ]
    assert second.decision.endswith("is not promoted: of the trial.")
    assert first.changes[SEARCH_UNSHIELDED].before > 0  # so there was something to leak
    assert first.changes[FOUND_AGAIN].remaining
    folders = [workspace.root / own.source for own in (first, second)]
    assert load_params(workspace.params)["failures"] == [first.source, second.source]
    assert all(folder.with_suffix(".dvc").exists() for folder in folders)
    found = [scene for folder in folders for scene in milemark.read(folder)]
    assert {scene.derived_from[:-1] for scene in found} == {"train"}
    outputs = workspace.outputs
    corpus = training_corpus(outputs / "cache/scenes", outputs / "filter/selection.parquet")
    assert len(corpus.scenarios) == len(found)

    with open_mlflow(workspace.state) as log:
        client = log._client
        assert client.get_model_version("milemark-policy", "3").tags["milemark.parent"] == "2"
        (shown,) = client.search_runs([log._experiment], "metrics.round = 2")
        assert shown.data.metrics["search_unshielded.champion"] == (
            second.changes[SEARCH_UNSHIELDED].before
        )
        files = {file.path for file in client.list_artifacts(shown.info.run_id)}
    assert files == {"changes.json", "report.html"}


@pytest.mark.parametrize("has_validation", [True, False])
def test_a_failure_of_a_validation_scene_is_never_practised(tmp_path, has_validation):
    logs = [street(f"log{n}", 8.0 + n) for n in range(6)]
    found = [
        replace(street(f"found{n}", 8.5 + n), chosen=(0,), derived_from=log.id)
        for n, log in enumerate(logs)
    ]
    held = milemark.write(logs[:2], tmp_path / "held") if has_validation else []
    milemark.write(logs[len(held) :], tmp_path / "logs")
    milemark.write(found, tmp_path / "found")
    settings = [
        f"failures=[{tmp_path / 'found'}]",
        "cache.features=[ego_future]",
        "filter.validation_share=0.5",
    ]
    outputs = Pipeline(tmp_path / "w", [tmp_path / "logs"], held, settings).run("filter").outputs
    corpus = training_corpus(outputs / "cache/scenes", outputs / "filter/selection.parquet")
    trained_on = {corpus.loaders[number]()[0].id for number in corpus.logged}
    assert 0 < len(trained_on) < len(logs)
    assert {corpus.loaders[n]()[0].derived_from for n in corpus.scenarios} == trained_on
    assert set(milemark.FeatureDataset(tmp_path / "w").scene_ids) == trained_on  # nor imitated


def test_changes_are_of_those_that_both_were_tried_on():
    champion = {"mended": False, "added": True, "remains": False, "fine": True, "alone": False}
    candidate = {"mended": True, "added": False, "remains": False, "fine": True}
    assert Changes.between(champion, candidate) == Changes(4, ["mended"], ["added"], ["remains"])


@pytest.mark.parametrize(
    ("shielded", "alone", "exam", "why"),
    [
        ((1, 2), (5, 1), (3, 8), ""),
        ((1, 2), (2, 1), (9, 0), "finds 3 failures against 3"),
        ((4, 0), (5, 1), (1, 9), "newly fails 9 cases and mends 1"),
    ],
)
def test_a_trial_needs_fewer_failures_and_an_exam_that_is_not_clearly_worse(
    shielded, alone, exam, why
):
    counts = {SEARCH: shielded, SEARCH_UNSHIELDED: alone, EXAM: exam}
    said = objection({k: Changes(50, ["m"] * a, ["a"] * b, []) for k, (a, b) in counts.items()})
    assert why in said
    assert bool(said) == bool(why)


@pytest.mark.parametrize("setting", ["cache.limit=9", "filter.scenes.count=9", "sim.task=goal"])
def test_settings_under_which_failures_would_not_be_learned_are_refused(tmp_path, setting):
    workspace = create_workspace(tmp_path)
    before = workspace.params.read_bytes()
    with pytest.raises(MilemarkError, match=r"improve (cannot run with|needs a workspace)"):
        improving.Improvement(workspace, "milemark", None, print, print).run(1, [setting], print)
    assert workspace.params.read_bytes() == before
