"""`milemark improve`: rounds of search, training and judgement, which go on after a kill.

The command line and the Prefect flow share this. Every step can be done again at little cost: the
searches keep their batches, DVC its outputs, and training its checkpoint.
"""

import json
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count, takewhile
from pathlib import Path

from milemark.base.errors import MilemarkError, SettingError
from milemark.base.files import link_or_copy, remove_tree, written_aside
from milemark.base.hashing import file_hash, seed_of
from milemark.base.plugins import load_plugin
from milemark.base.state import read_state, write_state
from milemark.falsification.config import SearchConfig
from milemark.pipeline.changes import FOUND_AGAIN, objection
from milemark.pipeline.driver_spec import DriverSpec
from milemark.pipeline.improving import Searches, drive_again, trial
from milemark.pipeline.search import check_task
from milemark.runner.dvc_store import dvc
from milemark.runner.graph import read_graph
from milemark.runner.launch import Launch, Tell, open_run
from milemark.runner.request import NewSettings, Request
from milemark.settings.sections import Settings
from milemark.store.outputs import checked_outputs
from milemark.store.workspace import Workspace
from milemark.tracking.mlflow_store import MODEL_NAME
from milemark.tracking.publish import open_mlflow
from milemark.tracking.records import new_run_id, now
from milemark.tracking.registry import POLICY_PATH
from milemark.tracking.rounds import VERSION, Found, Round, source_of

# Does one named step. A flow makes a task of it.
Perform = Callable[[str, Callable[[], None]], object]


def _checked_settings(workspace: Workspace, overrides: Sequence[str]) -> Settings:
    settings = NewSettings(workspace, Request(overrides=overrides)).settings
    if not isinstance(settings, Settings) or settings.sim.task != "route":
        raise SettingError("improve needs a workspace of the route task, which the search is for.")
    scenes = settings.filter.scenes
    sampling = {
        "cache.limit": settings.cache.limit,
        "filter.scenes.count": scenes.count,
        "filter.scenes.share": scenes.share < 1,
        "filter.scenes.ids": scenes.ids,
    }
    if names := [name for name, is_set in sampling.items() if is_set]:
        raise SettingError(
            f"improve cannot run with {' and '.join(names)}: the failures that it adds would be "
            "left out, or would take the place of logs."
        )
    if names := list(settings.evaluate.slice.settings()):
        raise SettingError(f"improve cannot run with {names[0]}: a slice is never promoted.")
    return settings


class Improvement:
    """A series of rounds in one workspace. The caller must hold the workspace's `turn`.

    `tell` takes lines for the user, and `echo` what the stages say, with its line ends.
    """

    def __init__(
        self, workspace: Workspace, launcher: str, perform: Perform, tell: Tell, echo: Tell
    ) -> None:
        self._workspace, self._launcher = workspace, launcher
        self._perform, self._tell, self._echo = perform, tell, echo
        self._work = workspace.state / "improve"
        self._state = self._work / f"rounds-{VERSION}.json"
        self._rounds = read_state(self._state, list[Round])

    def run(
        self, rounds: int, overrides: Sequence[str], on_round: Callable[[Round], None]
    ) -> list[Round]:
        """Do so many rounds, those of a series that was stopped included, and return them all."""
        if rounds < 1:
            raise SettingError(f"rounds is {rounds}, but must be 1 or more.")
        self._settings = _checked_settings(self._workspace, overrides)
        if self._rounds:
            self._tell(
                f"Going on with round {self._rounds[-1].number}, where an earlier try stopped."
            )
        else:
            self._champion()  # fails before any work is done
        self._run_pipeline(Request(overrides=overrides, until="filter"))
        for place in count():
            if place == len(self._rounds):
                if place >= rounds or self._has_stalled():
                    break
                self._begin_round()
            if not self._rounds[place].decision:
                self._play(self._rounds[place])
            with open_mlflow(self._workspace.state) as log:
                log.write_round(self._rounds[place], self._artifacts(self._rounds[place]))
            on_round(self._rounds[place])
        self._state.unlink()
        remove_tree(self._work)
        return self._rounds

    def _has_stalled(self) -> bool:
        refused = list(takewhile(lambda own: not own.promoted, reversed(self._rounds)))
        if len(refused) >= self._settings.improve.patience:
            self._tell(
                f"It stops, as improve.patience is {len(refused)} rounds without a promotion."
            )
            return True
        return bool(refused) and not refused[0].has_scenes

    def _champion(self) -> str:
        with open_mlflow(self._workspace.state) as log:
            if champion := log.registry.champion():
                return champion
        raise MilemarkError(
            "improve starts from the champion, and MLflow has none. `milemark run` promotes its "
            "policy, or says why not."
        )

    def _save(self) -> None:
        write_state(self._state, self._rounds)

    def _artifacts(self, own: Round) -> Path:
        return self._work / f"round-{own.number}"

    def _begin_round(self) -> None:
        def is_taken(number: int) -> bool:
            source = source_of(number)
            places = (self._workspace.root / name for name in (source, f"{source}.dvc"))
            return source in self._settings.failures or any(map(Path.exists, places))

        number = next(n for n in count(1) if not is_taken(n))
        self._rounds.append(Round(new_run_id(now()), number, now(), self._champion()))
        self._save()

    def _run_pipeline(
        self, request: Request, before_scoring: Callable[[Launch], None] | None = None
    ) -> str:
        """Run a step for each stage, and return the run's id."""
        # With or without overrides, those that a flow left are undone, and these are saved.
        undoes = not request.overrides
        with open_run(
            self._workspace, request, self._launcher, temporary=undoes, tell=self._tell
        ) as run:
            for stage in run.stages:
                if stage == "evaluate" and before_scoring:
                    self._perform("trial", partial(before_scoring, run))
                self._perform(stage, partial(run.repro, ["--single-item", stage], self._echo))
        self._settings = _checked_settings(self._workspace, ())
        return run.journal.run().id

    def _driver(self, file: Path) -> DriverSpec:
        subject = DriverSpec.trained(file)._replace(lattice=self._settings.evaluate.lattice)
        check_task(subject)
        if subject.features:  # a user's planner; a flow's current folder need not be the workspace
            load_plugin(subject.name, "The driver's file", self._workspace.root)
        return subject

    def _searches(self) -> Searches:
        names = ("cache/scenes", "filter/selection.parquet")
        scenes, selection = checked_outputs(self._workspace.root, *names)
        return Searches(scenes, selection, self._work)

    def _play(self, own: Round) -> None:
        uri = f"models:/{MODEL_NAME}/{own.champion}"
        with tempfile.TemporaryDirectory(prefix="milemark-") as temporary:
            with open_mlflow(self._workspace.state) as log:
                champion = self._driver(log.registry.fetch(uri, Path(temporary)))
            self._perform("search", partial(self._find, own, champion))
            if not own.has_scenes:
                own.decision = (
                    "There is nothing to learn from. Raise improve.agents or improve.rollouts."
                )
                self._save()
                return
            request = self._training_request(own.source, uri)
            own.run = self._run_pipeline(request, partial(self._try, own, champion))
        with open_mlflow(self._workspace.state) as log:
            registry = log.registry
            version = registry.version_of(file_hash(self._workspace.root / POLICY_PATH))
            if not (version and (decision := registry.decision(version))):
                raise MilemarkError(
                    f"MLflow has no verdict on the policy of round {own.number}. Mend what the "
                    "warning above names, and run improve again."
                )
            own.candidate, own.promoted = version, own.champion != version == registry.champion()
        if version == own.champion:
            decision = (
                f"Training on the failures gave version {version} again, so nothing is gained."
            )
        own.decision = decision
        self._save()

    def _training_request(self, source: str, champion: str) -> Request:
        """Add a source. A `train` that reads `train.start_from` also goes on from the champion."""
        failures = json.dumps([*dict.fromkeys([*self._settings.failures, source])])
        goes_on = {"train", "train.start_from"} & {*read_graph(self._workspace)["train"].params}
        start = [f"train.start_from={champion}"] if goes_on else []
        return Request(overrides=[f"failures={failures}", *start])

    def _find(self, own: Round, champion: DriverSpec) -> None:
        """Search the training side, and put what is found under DVC as the round's source."""
        folder, config = self._workspace.root / own.source, self._settings.improve
        if not (own.found and folder.exists()):
            seed = seed_of("improve", self._settings.seed, own.number)
            scenes, summary = self._searches().to_learn_from(
                champion,
                config.agents,
                SearchConfig(rollouts=config.rollouts, seed=seed),
                self._artifacts(own),
            )
            failures = {failure["id"]: failure["other"] for failure in summary["results"]}
            own.found = Found(
                summary["passed"], summary["failed"], failures, summary["near_misses"]
            )
            self._save()
            if not own.has_scenes:
                return
            with written_aside(folder) as aside:
                aside.mkdir()
                for file in scenes.iterdir():
                    link_or_copy(file, aside / file.name)
        dvc(self._workspace, "add", own.source)

    def _try(self, own: Round, champion: DriverSpec, run: Launch) -> None:
        """Try the candidate, and leave any objection where its promotion will find it."""
        assert own.found
        candidate, config = self._driver(self._workspace.root / POLICY_PATH), self._settings.improve
        budget = SearchConfig(rollouts=config.rollouts, seed=self._settings.seed)
        changes = trial(champion, candidate, self._searches(), config.trial_agents, budget)
        mended = drive_again(self._workspace.root / own.source, own.found.failures, candidate)
        own.changes = {FOUND_AGAIN: mended} | changes
        run.journal.save_objection(objection(changes))
