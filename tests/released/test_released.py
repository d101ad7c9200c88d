"""The workspaces that 0.1.0 and 0.2.0 wrote. They are frozen: never make them again."""

import json
import tarfile

import numpy as np
import pytest

from milemark import FeatureDataset, Simulator, load_policy, read
from milemark.gated.policy import unpacked
from milemark.runner.create import create_workspace
from milemark.runner.request import NewSettings, Request
from milemark.settings.params import assign, load_params, save_params
from milemark.settings.saved import saved_values
from milemark.settings.schema import flat_values
from milemark.store.rollouts import read_rollouts
from milemark.store.workspace import Workspace
from milemark.tracking.mlflow_model import _load_pyfunc
from milemark.tracking.publish import open_mlflow
from support.commands import command, ledger, milemark, output_of, query
from support.frozen import RELEASED, archive_of, frozen_drives
from support.logs import UNSEEN_LANES, car, convoy, scene
from support.protos import write_records
from support.stages import contents

TEMPLATES = {"driving": "driving", "traces": "traces", "route": "driving"}
KINDS = list(TEMPLATES)
POLICY = "outputs/train/policy.safetensors"


@pytest.fixture
def folder(kind, tmp_path, monkeypatch):
    with tarfile.open(archive_of(kind)) as archive:
        archive.extractall(tmp_path, filter="tar")
    monkeypatch.chdir(tmp_path / kind)
    return tmp_path / kind


def stored_counts(folder):
    summaries = folder.glob("outputs/*/summary.json")
    return {path.parent.name: json.loads(path.read_text())["counts"] for path in summaries}


def pipeline_files(folder):
    """Without their comments, so that a file which no template has changed equals a new copy."""
    paths = [folder / "dvc.yaml", folder / "prefect.yaml", *folder.glob("[sf]*s/*.py")]
    return {
        path.relative_to(folder): [line for line in path.read_text().split("\n") if line[:1] != "#"]
        for path in paths
    }


@pytest.mark.parametrize("kind", KINDS)
def test_the_records_open_and_the_first_command_updates_the_pipeline_files(folder, kind, tmp_path):
    outputs, params = contents(folder / "outputs"), (folder / "params.yaml").read_bytes()
    assert json.loads(output_of("ledger", "--json")) == stored_counts(folder)
    new = create_workspace(tmp_path / "new", TEMPLATES[kind])
    assert pipeline_files(folder) == pipeline_files(new.root)
    assert "Scores of" in output_of("ledger")
    assert "awkward.tfrecord" in output_of("explain", "awkward.tfrecord")
    ((run,),) = query(folder, "select id from runs")
    assert run in output_of("runs", "--all")
    assert "policy" in output_of("runs", run)
    assert contents(folder / "outputs") == outputs
    assert (folder / "params.yaml").read_bytes() == params


@pytest.mark.parametrize("kind", ["driving", "route"])
def test_driving_scenes_features_episodes_and_the_policy_open(folder):
    counts = stored_counts(folder)
    output_of("render", "synthetic-0000", "-o", "scene.svg")
    assert "<animateTransform" in (folder / "scene.svg").read_text()
    samples = FeatureDataset(folder, "all")
    assert len(samples) * 5 == counts["cache"]["feature"]["kept"]  # five builders
    assert {sample["ego_future"].shape for sample in samples} == {(80, 4)}
    assert len(FeatureDataset(folder, "train")) < len(samples)
    episodes = counts["rollout"]["episode"]["kept"]
    assert f"Wrote {episodes} episodes" in output_of("export", "episodes", "episodes")
    policy = load_policy(folder / "outputs/train/policy.safetensors")
    actions = policy(Simulator([scene([car()])], policy.sim).reset())
    assert actions.shape == (1, 2)
    assert actions.abs().max() <= 1


@pytest.mark.parametrize("kind", ["traces"])
def test_trace_episodes_and_the_policy_open(folder):
    episodes = stored_counts(folder)["filter"]["episode"]["kept"]
    assert f"Wrote {episodes} episodes" in output_of("export", "episodes", "episodes")
    output_of("export", "model", "model")
    assert (folder / "model/saved_model.pb").exists()


@pytest.mark.parametrize("kind", ["route"])
def test_a_released_route_policy_drives_as_it_did(folder):
    expected = np.load(RELEASED / "route-v2-actions.npy")
    np.testing.assert_allclose(frozen_drives(folder, expected), expected, atol=2e-3)


@pytest.mark.parametrize("kind", ["route"])
def test_a_released_route_policy_is_served_by_tensorflow_and_mlflow(folder):
    tf = pytest.importorskip("tensorflow")
    output_of("export", "model", "model")
    serve = tf.saved_model.load(folder / "model").signatures["serving_default"]
    model = _load_pyfunc(str(folder / POLICY))
    policy = load_policy(folder / POLICY)
    sim = Simulator(list(read(next(folder.glob(".milemark/demo/synthetic.*"))))[:2], policy.sim)
    obs = sim.reset()
    for _ in range(20):
        actions, fields = policy(obs), obs._asdict() | unpacked(obs.extra)
        served = serve(**{name: tf.constant(fields[name].numpy()) for name in policy.fields})
        np.testing.assert_allclose(served["action"], actions, atol=1e-4)
        predicted = model.predict({name: array.numpy() for name, array in obs._asdict().items()})
        np.testing.assert_array_equal(predicted, actions)
        obs = sim.step(actions).obs


@pytest.mark.parametrize("kind", ["route"])
def test_a_released_route_policy_is_scored_shielded_and_used_as_traffic(folder):
    logs = write_records(folder / "a.tfrecord", convoy("convoy", lanes=UNSEEN_LANES))
    words = ("evaluate", logs, "--json", "--no-track", "--set", "evaluate.endurance_worlds=0")
    alone = json.loads(output_of(*words, "--policy", POLICY, "--traffic", POLICY))
    assert (alone["shield"], alone["braking"]["hits"]) == (None, 0)
    assert alone["log_replay"]["success"] == alone["learned_traffic"]["success"] == 1
    shielded = json.loads(output_of(*words, "--policy", POLICY, "--shield"))
    assert shielded["unshielded"]["log_replay"] == alone["log_replay"]
    assert shielded["shield"]["logs"]["decisions"] > 0


@pytest.mark.parametrize("kind", ["route"])
def test_a_route_workspace_moves_to_todays_recipe_but_for_what_the_user_chose(folder, tmp_path):
    workspace = Workspace(folder)
    before = flat_values(load_params(workspace.params, keep_comments=True))
    chosen = {name: saved.value for name, saved in saved_values(workspace).items()}
    assert chosen["train.network.width"] == 32
    lines = NewSettings(workspace, Request()).save()
    after = flat_values(load_params(workspace.params, keep_comments=True))
    new = create_workspace(tmp_path / "new", "driving")
    NewSettings(new, Request()).save()
    # The search makes a run longer, so only new workspaces have it.
    kept = {"evaluate.search_agents": 0}
    # A model that was trained on the cached map must get the same segments.
    kept |= {"cache.max_segments": 256, "cache.segment_length": 10, "cache.segment_tolerance": 0.1}
    assert after == flat_values(load_params(new.params)) | chosen | kept
    changed = {name for name in before | after if before.get(name) != after.get(name)}
    assert {line.split()[1].rstrip(":") for line in lines} == changed
    assert "params.yaml: train.network.kind: mlp -> table" in lines
    assert NewSettings(workspace, Request()).save() == []


@pytest.mark.parametrize("kind", ["route"])
def test_a_goal_workspace_of_that_release_only_loses_the_retired_settings(folder):
    params = load_params(folder / "params.yaml", keep_comments=True)
    assign(params, "sim.task", "goal")
    assign(params, "train.network.inputs", ["ego", "rays", "conflicts"])
    save_params(folder / "params.yaml", params)
    NewSettings(Workspace(folder), Request()).save()
    after = flat_values(load_params(folder / "params.yaml", keep_comments=True))
    lost = [name for name, value in flat_values(params).items() if after.get(name) != value]
    retired = ("idm", "braking", "caution", "pulling_away")
    costs = {"train.ppo.acceleration_cost", "train.ppo.red_light_cost"}
    assert {*lost} == {f"train.ppo.{name}_weight" for name in retired} | costs
    assert not (after["sim.manoeuvres"] or after["train.ppo.teacher_weight"])


@pytest.mark.parametrize("kind", ["route"])
def test_released_rollouts_rows_and_the_champion_open(folder):
    scores = json.loads((folder / "outputs/evaluate/scores.json").read_text())
    (scene_id,) = scores["scene_ids"]
    rollouts = read_rollouts(folder / "outputs/evaluate/rollouts.parquet", scene_id)
    assert len(rollouts) == 4 * 3  # drivers and modes
    assert {len(own.episodes) for own in rollouts.values()} == {scores["agents"]}
    blind = rollouts["blind", "log_replay"].episodes
    collided = scores["baselines"]["blind"]["log_replay"]["collision"]
    assert (blind["collision_step"] >= 0).mean() == pytest.approx(collided)
    assert json.loads(output_of("compare", "idm", ".", "--json"))["agents"] == scores["agents"]
    with open_mlflow(folder / ".milemark") as log:
        champion = log.registry.fetch("models:/milemark-policy@champion", folder)
    assert champion.read_bytes() == (folder / "outputs/train/policy.safetensors").read_bytes()


@pytest.mark.parametrize("kind", KINDS)
def test_a_run_succeeds_with_the_released_settings_and_adds_to_the_history(folder, kind):
    settings = flat_values(load_params(folder / "params.yaml"))
    counts = stored_counts(folder)
    assert "Scores of" in milemark("run", cwd=folder).stdout
    assert settings.items() <= flat_values(load_params(folder / "params.yaml")).items()
    if kind == "driving":
        assert json.loads((folder / "outputs/evaluate/scores.json").read_text())["task"] == "goal"
        assert (folder / "outputs/rollout/maps.parquet").exists()
    assert ledger(folder).keys() == counts.keys()
    assert ledger(folder)["cache"]["file"] == counts["cache"]["file"]
    assert query(folder, "select status from runs") == [("finished",)] * 2
    assert query(folder, "select distinct status from runs", "mlflow.db") == [("FINISHED",)]


@pytest.mark.parametrize("kind", ["route"])  # its params.yaml holds retired settings
def test_a_bare_dvc_runs_once_the_scripts_are_new_and_updates_the_graph_itself(folder, tmp_path):
    graph = (folder / "dvc.yaml").read_bytes()
    output_of("init", ".")
    (folder / "dvc.yaml").write_bytes(graph)
    first = command("dvc", "repro", "survey", cwd=folder, ok=False)
    assert "same command again" in first.stderr
    assert pipeline_files(folder) == pipeline_files(
        create_workspace(tmp_path / "new", "driving").root
    )
    command("dvc", "repro", "survey", cwd=folder)


@pytest.mark.parametrize("kind", ["driving"])
def test_the_files_of_a_workspace_without_stamps_are_kept_beside_the_new_ones(folder):
    script = folder / "stages/train.py"
    edited = script.read_text() + "# mine\n"
    script.write_text(edited)
    output_of("ledger")
    assert (folder / "stages/train.py.edited").read_text() == edited
    assert "milemark.stages.train" in script.read_text()
