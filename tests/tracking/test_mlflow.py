"""What runs and evaluations leave in MLflow, and what is read back from there."""

import json
import shutil

import mlflow
import pytest

from milemark import MilemarkError
from milemark.metrics.comparison import Evaluation
from milemark.metrics.record import Record
from milemark.pipeline import standalone
from milemark.runner.artifacts import keep_artifacts
from milemark.settings.params import load_params
from milemark.store.workspace import Workspace
from milemark.tracking.addresses import mlflow_uri
from milemark.tracking.publish import publish
from milemark.tracking.records import Journal, Owner, StageRecord, Status, Summary, load, now
from support.commands import output_of
from support.evaluations import failing

MODEL = "milemark-policy"
CHAMPION = "models:/milemark-policy@champion"


def publish_run(workspace, number, rows, held_out=True, agents=120):
    """Record the workspace's outputs as a run of a policy of its own, which drove as `rows` say."""
    params = load_params(workspace.params)
    params["promote"]["min_agents"], params["seed"] = 1, number
    journal = Journal.begin(workspace.state, "milemark", Owner(0, 0), params)
    policy = {"outputs/train/policy.safetensors": f"policy{number}"}
    for position, stage in enumerate(("survey", "filter", "train", "evaluate")):
        folder = workspace.outputs / stage
        summary = load(folder / "summary.json", Summary)
        keep_artifacts(folder, folder / "ledger.parquet", journal.artifacts(stage))
        if stage == "train":
            summary.outputs |= policy
        if stage == "evaluate":
            rows.record.write(journal.artifacts(stage) / "agents.parquet", rows.rows)
            summary.inputs |= policy
            summary.outputs["outputs/evaluate/agents.parquet"] = f"rows{number}"
            summary.metrics |= {"held_out": held_out, "agents": agents, "log_replay.success": 0.9}
            summary.metrics["log_replay.at_fault_collision"] = 0.01
        journal.save_stage(StageRecord(stage, position, Status.FINISHED, now(), summary=summary))
    run = journal.run()
    run.status, run.ended = Status.FINISHED, now()
    journal.save_run(run)
    assert publish(workspace.state)
    return run.id, journal.promotion()


@pytest.fixture(scope="module")
def history(route_run, tmp_path_factory):
    """A workspace with four runs, and what was decided of each one's policy."""
    folder = tmp_path_factory.mktemp("tracked") / "w"
    workspace = Workspace(shutil.copytree(route_run.workspace.root, folder))
    runs = [
        publish_run(workspace, 1, failing(0), held_out=False),
        publish_run(workspace, 2, failing(10)),
        publish_run(workspace, 3, failing(2)),
        publish_run(workspace, 4, failing(3)),
    ]
    uri = mlflow_uri(workspace.state)
    return workspace, runs, mlflow.MlflowClient(uri, uri)


@pytest.fixture(autouse=True)
def in_the_workspace(history, monkeypatch):
    monkeypatch.chdir(history[0].root)


def test_the_champion_is_the_best_held_out_version_and_not_the_newest(history):
    _, runs, client = history
    said = [
        "not held out",
        "Version 2 is the champion",
        "Version 3 is the champion",
        "beside version 3",
    ]
    assert [words in decision for words, (_, decision) in zip(said, runs, strict=True)] == [
        True
    ] * 4
    champion = client.get_model_version_by_alias("milemark-policy", "champion")
    assert (int(champion.version), champion.tags["log_replay.success"]) == (3, "0.9")


def test_each_version_says_what_happened_to_it_and_on_which_figures(history):
    said = [history[2].get_model_version(MODEL, n).tags["milemark.promotion"] for n in "234"]
    assert said[0].startswith("Version 2 was replaced by version 3")
    assert all("log_replay.success 0.983 against 0.917" in text for text in said[:2])
    assert "is not promoted" in said[2] and "0.975 against 0.983" in said[2]


@pytest.fixture
def registry(route_run, tmp_path):
    """A workspace with no model yet, and a function that gives its champion's tags."""
    workspace = Workspace(shutil.copytree(route_run.workspace.root, tmp_path / "w"))

    def champions_tags():
        client = mlflow.MlflowClient(*[mlflow_uri(workspace.state)] * 2)
        return client.get_model_version_by_alias(MODEL, "champion").tags

    return workspace, champions_tags


def test_neither_a_slice_nor_an_easier_task_changes_the_champion(registry):
    workspace, champions_tags = registry
    publish_run(workspace, 1, failing(10))
    before, left = champions_tags(), Record(slice={"evaluate.track_tags": ["left"]})
    assert "evaluate.track_tags" in publish_run(workspace, 1, failing(0, record=left))[1]
    publish_run(workspace, 1, failing(0, of=2), agents=6)
    short = Record({"sim.start_step": 70}, course="same")
    refusal = publish_run(workspace, 2, failing(0, record=short))[1]
    assert "not promoted" in refusal and "sim.start_step is 0 for version 1 and 70" in refusal
    assert champions_tags() == before


def test_the_champion_is_driven_once_more_on_scenes_that_it_was_not_scored_on(
    registry, monkeypatch
):
    def spy(*arguments):
        drives.append(arguments)
        return evaluate(*arguments)

    drives, evaluate = [], standalone.evaluate_in_workspace
    monkeypatch.setattr(standalone, "evaluate_in_workspace", spy)
    workspace = registry[0]
    real = Evaluation.read(workspace.outputs / "evaluate/agents.parquet")  # of the same weights
    elsewhere = Record(real.record.conditions, course="other scenes")
    publish_run(workspace, 1, failing(0, record=elsewhere))
    refusal = publish_run(workspace, 2, with_outcome(real, "too_slow"))[1]
    assert "log_replay.success is 0.000 against" in refusal
    assert "Version 3 is the champion" in publish_run(workspace, 3, real)[1]
    assert len(drives) == 1


def with_outcome(own, outcome):
    column = own.rows.schema.get_field_index("outcome")
    return own._replace(rows=own.rows.set_column(column, "outcome", [[outcome] * len(own.rows)]))


def test_a_run_has_a_name_an_origin_its_data_and_its_scores_first(history):
    _, runs, client = history
    first, run = (
        client.search_runs(["1"], f"attributes.run_name like '{own[-6:]} %'")[0]
        for own, _ in runs[:2]
    )
    assert first.info.run_name[7:] == "route on logs/a.tfrecord"
    assert run.info.run_name[7:] == "seed=2 on logs/a.tfrecord"
    assert run.data.tags["mlflow.source.name"] == "milemark run in w"
    note = run.data.tags["mlflow.note.content"].replace("&emsp;", "")
    assert note.startswith("Changed since the last finished run: `seed: 1 -> 2`.")
    assert "| Score | this driver | unshielded | lattice | idm | blind |" in note
    assert run.data.metrics["_headline/log_replay.success"] == 0.9
    data = {own.dataset.name for own in client.get_run(run.info.run_id).inputs.dataset_inputs}
    assert data == {"logs/a.tfrecord", "logs/v.tfrecord"}


def test_a_version_says_what_it_was_trained_on_and_has_few_hashes(history):
    version = history[2].get_model_version(MODEL, "2")
    assert version.description.startswith("Trained on 2 scenes and ")
    assert "logs/a.tfrecord`, by the run " + history[1][1][0][-6:] in version.description
    assert version.description.count("Success in log replay") == 1
    assert (version.tags["train.data"], version.tags["train.scenes"]) == ("logs/a.tfrecord", "2")
    assert len([tag for tag in version.tags if tag.startswith("hash.")]) == 3


def test_a_failed_run_begins_with_its_stages_error_as_plain_text(history):
    workspace, _, client = history
    journal = Journal.begin(workspace.state, "milemark", Owner(0, 0), {})
    error = "No track is left.\n<b>Lower</b> filter.min_steps."
    journal.save_stage(StageRecord("filter", 2, Status.FAILED, now(), error=error))
    run = journal.run()
    run.status, run.ended = Status.FAILED, now()
    journal.save_run(run)
    assert publish(workspace.state)
    (parent,) = client.search_runs(["1"], f"attributes.run_name like '{run.id[-6:]} %'")
    assert (parent.info.status, parent.data.tags["milemark.error"]) == ("FAILED", error)
    assert parent.data.tags["mlflow.note.content"].startswith(
        "**The stage filter failed:**\n\n    No track is left.\n    <b>Lower</b>"
    )


def test_an_id_may_be_pasted_with_a_space(history, tmp_path):
    run = history[1][0][0]
    assert f"Run {run} on" in output_of("runs", f"{run} ")
    assert "as logged" in output_of("render", "convoy/1 ", "-o", tmp_path / "a.svg")


def test_scores_rows_lost_ids_and_a_report_that_names_its_run_are_artifacts(history, tmp_path):
    _, ((run_id, _), *_), client = history

    def artifacts(stage):
        own = f"tags.`milemark.run` = '{run_id}' and attributes.run_name = '{stage}'"
        (run,) = client.search_runs(["1"], own)
        (tmp_path / stage).mkdir()
        client.download_artifacts(run.info.run_id, "", str(tmp_path / stage))
        return {path.name: path.read_bytes() for path in (tmp_path / stage).iterdir()}

    scored, filtered = artifacts("evaluate"), artifacts("filter")
    assert {"scores.json", "agents.parquet"} < scored.keys()
    assert run_id.encode() in scored["report.html"]
    assert b'"a/4","dropped","not_a_vehicle"' in filtered["lost.csv"]
    assert json.loads(filtered["failures.json"]) == {"sample": []}


def test_compare_and_runs_pair_the_agents_of_past_runs(history):
    _, (_, (second, _), (third, _), (fourth, _)), _ = history
    comparison = json.loads(output_of("compare", second[-6:], third, "--json"))
    success = comparison["modes"]["log_replay"]["success"]
    assert (success["difference"], success["verdict"]) == (pytest.approx(8 / 120), "better")
    one_agent_better = output_of("runs", fourth, third)
    assert "120 agents in 40 scenes that both have" in one_agent_better
    assert ("+0.8%" in one_agent_better, "better" in one_agent_better) == (True, False)
    with pytest.raises(MilemarkError, match="no run or evaluation ends in it"):
        output_of("compare", third, "it's")


def test_the_champion_is_evaluated_by_its_alias_as_a_run_of_its_own(history, route_run, tmp_path):
    logs, report = route_run.workspace.root.parent / "logs/v.tfrecord", tmp_path / "r.html"
    words = ["--policy", CHAMPION, "--report", report, "--json"]
    scores = json.loads(output_of("evaluate", logs, *words))
    assert (scores["driver"], scores["held_out"]) == ("policy", True)
    assert scores["run"] in report.read_text()
    (run,) = history[2].search_runs(["1"], f"tags.`milemark.run` = '{scores['run']}'")
    assert run.data.metrics["evaluate.log_replay.ade"] == scores["log_replay"]["ade"]
    same = json.loads(output_of("compare", ".", scores["run"], "--json"))
    assert same["modes"]["log_replay"]["ade"]["difference"] == 0
    for uri in ("models:/milemark-policy@other", "models:/milemark-policy/9", "models:/x/1"):
        with pytest.raises(MilemarkError, match="MLflow has no"):
            output_of("evaluate", logs, "--policy", uri)


def test_a_run_of_1000_files_or_with_a_value_that_mlflow_rejects_still_ends(registry, capsys):
    workspace, _ = registry
    sources = [f"/data/{'waymo/' * 12}training.tfrecord-{n:05}-of-01000" for n in range(1000)]
    params = load_params(workspace.params) | {"sources": sources}
    journal = Journal.begin(workspace.state, "milemark", Owner(0, 0), params)
    for position, stage in enumerate(("survey", "cache")):
        summary = load(workspace.outputs / stage / "summary.json", Summary)
        summary.metrics |= {"n" * 300: 1} if stage == "cache" else {}
        journal.save_stage(StageRecord(stage, position, Status.FINISHED, now(), summary=summary))
    run = journal.run()
    run.status, run.ended = Status.FINISHED, now()
    journal.save_run(run)
    assert publish(workspace.state)
    assert capsys.readouterr().err.count("rejects a value") == 1
    client = mlflow.MlflowClient(*[mlflow_uri(workspace.state)] * 2)
    runs = client.search_runs([found.experiment_id for found in client.search_experiments()])
    assert [found.info.status for found in runs] == ["FINISHED"] * 3
    datasets = [given.dataset for found in runs for given in found.inputs.dataset_inputs]
    assert any(sources[0] in data.source and "and 990 more" in data.source for data in datasets)
