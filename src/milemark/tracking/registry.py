"""Policies in MLflow's model registry: their versions, their scores, and the alias `champion`."""

import re
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from milemark.base.errors import MilemarkError
from milemark.base.plugins import load_plugin
from milemark.base.progress import say
from milemark.metrics.comparison import Evaluation
from milemark.metrics.record import Record, check_conditions, sim_conditions, unlike_conditions
from milemark.metrics.rows import AGENTS_FILE
from milemark.pipeline.config import EvaluateConfig
from milemark.settings.sections import PromoteConfig
from milemark.store.workspace import Workspace
from milemark.tracking.descriptions import HEADLINES, TRAINED_ON, headlines, scores_text
from milemark.tracking.mlflow_library import mlflow
from milemark.tracking.mlflow_store import MODEL_NAME, is_in_other_workspace, run_file
from milemark.tracking.promotion import challenge, incomparable, meets_thresholds, misses_threshold

CHAMPION = "champion"
POLICY_PATH = "outputs/train/policy.safetensors"
_EVALUATION_TAG = "milemark.evaluation"  # the MLflow run that holds a version's rows
_DRIVEN_AGAIN_TAG = "milemark.driven_again"  # the run that holds its rows on a challenger's scenes
_PROMOTION_TAG = "milemark.promotion"
_MODEL_URI = re.compile(r"models:/([\w.-]+)(?:@([\w-]+)|/([0-9]+))")
# Milemark is on no package index, so it is not listed: whoever loads the model installs it.
_MODEL_NEEDS = ["numpy", "safetensors", "torch"]


def hash_tag(path: str) -> str:
    return f"hash.{path.removeprefix('outputs/')}"


def _label(champion: str) -> str:
    return f"version {champion}"


class Scored(NamedTuple):
    """What the evaluate stage found of a policy."""

    run_id: str  # in MLflow
    metrics: Mapping[str, float]
    rows: Path
    config: EvaluateConfig
    objection: str = ""  # of the trial that `improve` holds


class Registry:
    def __init__(self, client: mlflow.MlflowClient, state: Path) -> None:
        self._client = client
        self._state = state

    def _aliases(self, name: str) -> dict[str, str]:
        """Return a model's versions by alias; none if there is no such model."""
        if not self._client.search_registered_models(f"name = '{name}'"):
            return {}
        return {k: str(v) for k, v in self._client.get_registered_model(name).aliases.items()}

    def champion(self) -> str | None:
        return self._aliases(MODEL_NAME).get(CHAMPION)

    def decision(self, version: str) -> str:
        """Return what was last decided of a version's promotion, or "" if it was never judged."""
        return self._tags(version).get(_PROMOTION_TAG, "")

    def parent_tags(self, policy: Path) -> dict[str, str]:
        """Return the tags that name what a policy file was trained on from."""
        from milemark.learn.policy_file import read_policy_file  # imports PyTorch

        digest = read_policy_file(policy).about.get("parent")
        tags = {"hash.parent": digest, "milemark.parent": digest and self.version_of(digest)}
        return {name: value for name, value in tags.items() if value}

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
        champion = self.champion()

        def preference(found: Any) -> tuple[bool, bool, int]:
            is_lasting = not is_in_other_workspace(found.source, self._state)
            return is_lasting, str(found.version) == champion, int(found.version)

        versions = self._client.search_model_versions(query)
        return str(max(versions, key=preference).version) if versions else None

    def _tags(self, version: str) -> dict[str, str]:
        return dict(self._client.get_model_version(MODEL_NAME, version).tags)

    def _set_tag(self, version: str, name: str, value: str) -> None:
        self._client.set_model_version_tag(MODEL_NAME, version, name, value)

    def describe(self, version: str, run_id: str, metrics: Mapping[str, float]) -> None:
        """Put the scores of the evaluation `run_id` on a version, in the place of any earlier."""
        sizes = ("agents", "held_out")
        tags = {name: f"{value:.4g}" for name, value in headlines(metrics).items()}
        tags |= {name: f"{metrics[name]:.0f}" for name in sizes if name in metrics}
        for name in self._tags(version).keys() & {*HEADLINES, *sizes} - tags.keys():
            self._client.delete_model_version_tag(MODEL_NAME, version, name)
        for name, value in (tags | {_EVALUATION_TAG: run_id}).items():
            self._set_tag(version, name, value)
        old = self._client.get_model_version(MODEL_NAME, version).description or ""
        training = [old.partition("\n")[0], ""] if old.startswith(TRAINED_ON) else []
        text = "\n".join([*training, *scores_text(metrics)])
        self._client.update_model_version(MODEL_NAME, version, text)

    def describe_training(self, run_id: str, sentence: str, tags: Mapping[str, str]) -> None:
        """Say what a version was trained on, if the stage's run `run_id` has registered one."""
        for found in self._client.search_model_versions(f"run_id = '{run_id}'"):
            for name, value in tags.items():
                self._set_tag(found.version, name, value)
            scores = (found.description or "").removeprefix(sentence).strip()
            self._client.update_model_version(MODEL_NAME, found.version, f"{sentence}\n\n{scores}")

    def _kept_rows(self, champion: str, folder: Path) -> list[Evaluation]:
        """Return the champion's own evaluation and that on a challenger's scenes, if in reach."""
        tags, found = self._tags(champion), []
        places = {_EVALUATION_TAG: AGENTS_FILE, _DRIVEN_AGAIN_TAG: f"{CHAMPION}/{AGENTS_FILE}"}
        for tag, path in places.items():
            if tag in tags and (
                file := run_file(self._client, self._state, tags[tag], path, folder)
            ):
                with suppress(MilemarkError):  # it drove no logged agent
                    found.append(Evaluation.read(file, _label(champion)))
        return found

    def _champions_rows(
        self, champion: str, scored: Scored, own: Record, folder: Path
    ) -> Evaluation:
        """Return the champion's evaluation on a candidate's scenes, driving it again if need be."""
        for kept in self._kept_rows(champion, folder):
            if kept.record:
                check_conditions(kept.record.conditions, own.conditions, kept.label, "it")
                if kept.record.course == own.course:
                    return kept

        from milemark.pipeline.driver_spec import DriverSpec  # imports PyTorch, which takes seconds
        from milemark.pipeline.standalone import evaluate_in_workspace

        file = self.fetch(f"models:/{MODEL_NAME}/{champion}", folder)
        subject = DriverSpec.trained(file)._replace(lattice=scored.config.lattice)
        check_conditions(sim_conditions(subject.sim), own.conditions, _label(champion), "it")
        say(f"promotion: driving {_label(champion)} again, on this run's validation scenes")
        workspace = Workspace(self._state.parent)
        if subject.features:  # a flow's current folder need not be the workspace
            load_plugin(subject.name, _label(champion), workspace.root)
        rows = evaluate_in_workspace(workspace, subject, scored.config, folder / "evaluate")
        driven = Evaluation.read(rows, _label(champion))
        if not driven.record or driven.record.course != own.course:
            raise MilemarkError(
                "The workspace's scenes or Milemark's code have changed since it was scored, so "
                "run it again with --force evaluate."
            )
        self._client.log_artifact(scored.run_id, str(rows), CHAMPION)
        self._set_tag(champion, _DRIVEN_AGAIN_TAG, scored.run_id)
        return driven

    def _verdict(
        self, champion: str | None, scored: Scored, own: Record, config: PromoteConfig
    ) -> tuple[bool, str]:
        """Return whether a policy has earned the champion's place, and why."""
        if missed := misses_threshold(scored.metrics, config):
            return False, missed
        if scored.objection:
            return False, scored.objection
        if champion is None:
            return True, meets_thresholds(scored.metrics)
        with tempfile.TemporaryDirectory() as temporary:
            try:
                theirs = self._champions_rows(champion, scored, own, Path(temporary))
            except MilemarkError as error:
                return False, incomparable(error)
        return challenge(theirs, Evaluation.read(scored.rows, "it"), config)

    def _is_only_a_look(self, champion: str, scored: Scored, own: Record) -> bool:
        """Return whether an evaluation of the champion is smaller than its own, or unlike it."""
        if scored.metrics["agents"] < float(self._tags(champion).get("agents", 0)):
            return True
        with tempfile.TemporaryDirectory() as temporary:
            kept = self._kept_rows(champion, Path(temporary))
        return any(
            k.record and unlike_conditions(k.record.conditions, own.conditions) for k in kept
        )

    def promote(self, version: str, scored: Scored, config: PromoteConfig) -> str:
        """Put scores on a version, and make it the champion if it has earned that.

        Returns what was decided, and why. A look at a slice changes nothing in the registry.
        """
        own = Record.read(scored.rows) or Record()
        if own.slice:
            settings = " and ".join(own.slice)
            return f"Version {version} is not judged for promotion: {settings} chose only a slice."
        champion = self.champion()
        crowned = f"Version {version} is the champion: models:/{MODEL_NAME}@{CHAMPION}"
        if champion == version:
            if not self._is_only_a_look(champion, scored, own):
                self.describe(version, scored.run_id, scored.metrics)
            return crowned
        self.describe(version, scored.run_id, scored.metrics)
        has_won, why = self._verdict(champion, scored, own, config)
        decision = f"Version {version} of {MODEL_NAME} is not promoted: {why}."
        if has_won:
            decision = f"{crowned}\nIt was promoted because {why}."
            self._client.set_registered_model_alias(MODEL_NAME, CHAMPION, version)
            if champion:
                fate = f"Version {champion} was replaced by version {version}, because {why}."
                self._set_tag(champion, _PROMOTION_TAG, fate)
        self._set_tag(version, _PROMOTION_TAG, decision)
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
