"""Training's curves in MLflow, while it runs and after it fails."""

import mlflow

from milemark.tracking.addresses import mlflow_uri
from milemark.tracking.publish import publish
from milemark.tracking.records import Journal, Owner, StageRecord, Status, now


def test_each_point_is_logged_once_as_it_comes_and_outlasts_a_failure(tmp_path):
    state = tmp_path / ".milemark"
    journal = Journal.begin(state, "milemark", Owner(0, 0), {})
    record = StageRecord("train", 0, Status.RUNNING, now())
    record.summary.inputs = {"outputs/rollout/episodes": "a hash"}
    points = [(100, 0.5), (200, 0.25), (300, 0.125)]
    for count, status in enumerate([Status.RUNNING, Status.RUNNING, Status.FAILED], start=1):
        record.status, record.summary.curves = status, {"ppo.kl": points[:count]}
        journal.save_stage(record)
        assert publish(state)
        client = mlflow.MlflowClient(mlflow_uri(state))
        experiment = client.get_experiment_by_name("milemark").experiment_id
        (run,) = client.search_runs([experiment], "tags.`milemark.stage` = 'train'")
        history = client.get_metric_history(run.info.run_id, "ppo.kl")
        assert sorted((metric.step, metric.value) for metric in history) == points[:count]
        assert (run.info.status, run.data.tags["milemark.status"]) == (status.upper(), status)
