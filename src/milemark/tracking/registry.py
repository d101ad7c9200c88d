"""Policies in MLflow's model registry: their versions, their scores, and the alias `champion`."""

import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from milemark.base.errors import MilemarkError
from milemark.metrics.comparison import Evaluation
from milemark.metrics.rows import AGENTS_FILE
from milemark.settings.promotion import PromoteConfig
from milemark.tracking.experiments import is_in_other_workspace, run_file
from milemark.tracking.mlflow_library import mlflow
from milemark.tracking.promotion import falls_behind, misses_threshold

MODEL_NAME = "milemark-policy"
CHAMPION = "champion"
POLICY_PATH = "outputs/train/policy.safetensors"
_EVALUATION_TAG = "milemark.evaluation"  # the MLflow run that holds a version's rows
_MODEL_URI = re.compile(r"models:/([\w.-]+)(?:@([\w-]+)|/([0-9]+))")
# Milemark is on no package index, so it is not listed: whoever loads the model installs it.
_MODEL_NEEDS = ["numpy", "safetensors", "torch"]


def hash_tag(path: str) -> str:
    return f"hash.{path.removeprefix('outputs/')}"


class Registry:
    def __init__(self, client: mlflow.MlflowClient, state: Path) -> None:
        self._client = client
        self._state = state

    def _aliases(self, name: str) -> dict[str, str]:
        """Return a model's versions by alias; none if there is no such model."""
        if not self._client.search_registered_models(f"name = '{name}'"):
            return {}
        return {k: str(v) for k, v in self._client.get_registered_model(name).aliases.items()}

    def register(self, run_id: str, policy: Path, tags: dict[str, str]) -> None:
        """Make a policy file a new version, unless this run has made one."""
        if self._client.search_model_versions(f"run_id = '{run_id}'"):
            return
        with tempfile.TemporaryDirectory() as temporary:
            model = f"{temporary}/model"
            loader = "milemark.tracking.mlflow_model"
            mlflow.pyfunc.save_model(
                model, loader_module=loader, data_path=str(policy), pip_requirements=_MODEL_NEEDS
            )
            self._client.log_artifacts(run_id, model, "model")
        if not self._client.search_registered_models(f"name = '{MODEL_NAME}'"):
            self._client.create_registered_model(MODEL_NAME)
        source = f"{self._client.get_run(run_id).info.artifact_uri}/model"
        self._client.create_model_version(MODEL_NAME, source, run_id, tags)

    def version_of(self, policy_hash: str) -> str | None:
        """Return the version that holds a policy: the champion, or else the newest that does.

        Versions whose files are in another workspace come last, as they may go with its folder.
        """
        query = f"name = '{MODEL_NAME}' and tags.`{hash_tag(POLICY_PATH)}` = '{policy_hash}'"
        champion = self._aliases(MODEL_NAME).get(CHAMPION)

        def preference(found: Any) -> tuple[bool, bool, int]:
            is_lasting = not is_in_other_workspace(found.source, self._state)
            return is_lasting, str(found.version) == champion, int(found.version)

        versions = self._client.search_model_versions(query)
        return str(max(versions, key=preference).version) if versions else None

    def describe(self, version: str, run_id: str, scores: Mapping[str, float], text: str) -> None:
        """Put the scores of the evaluation `run_id` on a version."""
        tags = {name: f"{value:.4g}" for name, value in scores.items()} | {_EVALUATION_TAG: run_id}
        for name, value in tags.items():
            self._client.set_model_version_tag(MODEL_NAME, version, name, value)
        self._client.update_model_version(MODEL_NAME, version, text)

    def _behind_champion(self, champion: str, rows: Path, config: PromoteConfig) -> str | None:
        label = f"the champion (version {champion})"
        run_id = self._client.get_model_version(MODEL_NAME, champion).tags.get(_EVALUATION_TAG)
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            theirs = run_id and run_file(self._client, self._state, run_id, AGENTS_FILE, folder)
            if not theirs:
                return (
                    f"{label} has no evaluation within reach to be compared with. To start anew, "
                    f"delete the alias {CHAMPION} in MLflow"
                )
            return falls_behind(Evaluation.read(theirs, label), Evaluation.read(rows, "it"), config)

    def promote(
        self, version: str, metrics: Mapping[str, float], rows: Path, config: PromoteConfig
    ) -> str:
        """Make a version the champion if it has earned that. Return what was decided, and why."""
        champion = self._aliases(MODEL_NAME).get(CHAMPION)
        refusal = None
        if champion != version:
            refusal = misses_threshold(metrics, config)
            if champion and not refusal:
                refusal = self._behind_champion(champion, rows, config)
        if refusal:
            decision = f"Version {version} of {MODEL_NAME} is not promoted: {refusal}."
        else:
            self._client.set_registered_model_alias(MODEL_NAME, CHAMPION, version)
            decision = f"Version {version} is the champion: models:/{MODEL_NAME}@{CHAMPION}"
        self._client.set_model_version_tag(MODEL_NAME, version, "milemark.promotion", decision)
        return decision

    def _named_version(self, uri: str) -> Any:
        parts = _MODEL_URI.fullmatch(uri)
        if not parts:
            raise MilemarkError(
                f"{uri} names no version. Write models:/{MODEL_NAME}@{CHAMPION}, or /NUMBER."
            )
        name, alias, number = parts.groups()
        number = number or self._aliases(name).get(alias)
        versions = self._client.search_model_versions(f"name = '{name}'")
        for version in versions:
            if str(version.version) == number:
                return version
        if not versions:
            raise MilemarkError(f"MLflow has no model {name}. `milemark run` registers its policy.")
        raise MilemarkError(
            f"MLflow has no {uri}. The newest version is "
            f"{max(int(version.version) for version in versions)}, and each one's tag "
            "milemark.promotion says why it was not promoted."
        )

    def fetch(self, uri: str, folder: Path) -> Path:
        """Download the policy file of models:/NAME@ALIAS or models:/NAME/VERSION."""
        version = self._named_version(uri)
        path = f"model/data/{Path(POLICY_PATH).name}"
        if file := run_file(self._client, self._state, version.run_id, path, folder):
            return file
        raise MilemarkError(
            f"The files of {uri} are not at {version.source}. They were deleted, or are on "
            "another machine."
        )
