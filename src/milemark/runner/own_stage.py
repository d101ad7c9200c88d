"""`milemark.run_as_stage`: a user's own stage, with its settings, counts, metrics and planner."""

import math
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from milemark.base.errors import MilemarkError
from milemark.base.hashing import file_hash
from milemark.ledger.accounting import LEDGER_FILE, Contents, OwnReason, Row, kept_rows
from milemark.ledger.reasons import Outcome, Unit
from milemark.pipeline.cache.config import CacheConfig
from milemark.runner import stage as wrapper
from milemark.runner.stage_code import surveyed_start
from milemark.settings.params import convert, leaves
from milemark.sim.config import SimConfig
from milemark.store.features import FEATURES_FOLDER
from milemark.store.scenes import SCENES_FOLDER
from milemark.store.selection import SELECTION_FILE

if TYPE_CHECKING:
    from milemark.drivers.planners import Planner
    from milemark.features.dataset import FeatureDataset

Setting = TypeVar("Setting")
ReopenOwn = Callable[[Path], Mapping[str, Iterable[str]]]
_NAME = re.compile(r"\w[\w.-]{0,99}", re.ASCII)
_SELECTION = f"outputs/filter/{SELECTION_FILE}"


def _checked_name(name: str, what: str) -> str:
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise MilemarkError(
            f"{name!r} cannot name {what}. Use up to 100 letters, digits, and `_`, `.` or `-`."
        )
    return name


def _number(name: str, value: Any) -> float:
    try:
        number = float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise MilemarkError(f"The metric {name} is {value!r}, but must be a number.") from error
    if not math.isfinite(number):
        raise MilemarkError(f"The metric {name} is {number}, but must be finite.")
    return number


class Stage:
    """The argument of your stage's function: its settings, inputs, counts and metrics.

    It reaches only the `deps` and `params` that dvc.yaml lists for the stage. `run_as_stage`
    creates it.

    Example::

        def work(stage: milemark.Stage) -> None:
            samples = stage.samples("validation")
            (stage.folder / "ids.json").write_text(json.dumps(samples.ids))
            stage.log_metrics({"samples": len(samples)})

    Attributes:
        folder: Where to write. It becomes `outputs/<stage>` if the stage succeeds.
    """

    def __init__(self, run: wrapper.StageRun) -> None:
        self._run, self._ledger = run, run.out.ledger
        self.folder = run.out.folder
        self._trained_on: set[str] = set()
        self._parent: Path | None = None
        self._reasons: dict[str, OwnReason] = {}

    def setting(self, key: str, kind: type[Setting]) -> Setting:
        """Return the value of a `key` of params.yaml, checked against the type `kind`.

        For a whole section, the type is a dataclass.
        """
        return self._run.setting(key, kind)

    def input(self, path: str) -> Path:
        """Return the location of a `path` that is one of the stage's `deps`, or lies within one."""
        return self._run.input(path)

    def samples(self, split: str) -> "FeatureDataset":
        """Return the cached features of the `split` "train" or "validation"."""
        from milemark.features.dataset import FeatureDataset

        if split not in ("train", "validation"):
            raise MilemarkError(f"The split is {split!r}, but must be train or validation.")
        self.input(f"outputs/cache/{FEATURES_FOLDER}")
        self.input(_SELECTION)
        samples = FeatureDataset(self._run.workspace.root, split)
        self._trained_on.update(samples.scene_ids if split == "train" else ())
        return samples

    def expect(self, unit: str, amount: int) -> None:
        """Declare the `amount` of items of a `unit` that came in, such as 100 of "sample".

        Each must then be kept, dropped or failed, or the stage fails.
        """
        if unit in (Unit.EPISODE, Unit.STEP):
            raise MilemarkError(f"The unit {unit} is Milemark's own. Choose another name.")
        self._ledger.expect(_checked_name(unit, "a unit"), int(amount))

    def keep(self, unit: str, item: str, detail: str = "") -> None:
        """Count the `item` of a `unit`, by its id, as kept. `milemark explain` shows `detail`."""
        self._add(unit, item, None, detail)

    def drop(self, unit: str, item: str, reason: str, detail: str = "") -> None:
        """Count the `item` of a `unit` as left out by a rule.

        `reason` is a name of your choice, and `milemark explain` shows `detail`.
        """
        self._add(unit, item, self._reason(reason, Outcome.DROPPED), detail)

    def fail(self, unit: str, item: str, reason: str, detail: str = "") -> None:
        """Count the `item` of a `unit` as lost to a fault in the input.

        `reason` is a name of your choice, and `milemark explain` shows `detail`.
        """
        self._add(unit, item, self._reason(reason, Outcome.FAILED), detail)

    def _reason(self, name: str, outcome: Outcome) -> OwnReason:
        reason = OwnReason.of(_checked_name(name, "a reason"), outcome)
        if self._reasons.setdefault(name, reason).outcome is not outcome:
            raise MilemarkError(f"The reason {name} is given for both dropped and failed items.")
        return reason

    def _add(self, unit: str, item: str, reason: OwnReason | None, detail: str) -> None:
        if unit not in self._ledger.counts:
            raise MilemarkError(f"First say how many came in, with stage.expect({unit!r}, N).")
        self._ledger.add(Row(unit, str(item), "", reason, str(detail)))

    def require_some(self, unit: str, advice: str = "") -> None:
        """Fail now, with the reasons and your `advice`, if no item of a `unit` has been kept."""
        if unit in self._ledger.counts and not self._ledger.counts[unit].kept:
            raise self._run.out.nothing_left(unit, advice)

    def log_metrics(self, metrics: Mapping[str, Any]) -> None:
        """Record `metrics`, which are finite numbers by name.

        Nested mappings get dotted names, and None is left out.
        """
        for name, value in leaves(metrics):
            if value is not None:
                self._run.out.metrics[_checked_name(name, "a metric")] = _number(name, value)

    def log_point(self, curve: str, step: int, value: Any) -> None:
        """Add the point (`step`, `value`) to a named `curve`, which MLflow shows as it grows."""
        out, point = self._run.out, (int(step), _number(curve, value))
        out.curves.setdefault(_checked_name(curve, "a curve"), []).append(point)
        out.report_curves(out.curves)

    def parent(self) -> "Planner | None":
        """Return the planner that `train.start_from` names, or None if that is not set."""
        from milemark.pipeline.planner_file import load_planner

        self.setting("train.start_from", str)
        self.input("outputs/survey/train.source")  # which holds the planner's hash
        self._parent = surveyed_start(self._run.workspace)
        return load_planner(self._parent) if self._parent else None

    def save_planner(
        self, planner: "Planner", arguments: Mapping[str, Any] | None = None, shield: bool = False
    ) -> None:
        """Write a `planner` as the stage's policy.safetensors.

        `arguments` and `shield` are as for `milemark.save_planner`. The file also gets the
        workspace's settings, and hashes of the training scenes.
        """
        from milemark.learn.policy import POLICY_FILE
        from milemark.learn.policy_file import read_policy_file
        from milemark.pipeline.held_out import training_groups
        from milemark.pipeline.planner_file import save_planner

        scenes = self.input(f"outputs/cache/{SCENES_FOLDER}")
        groups = training_groups(scenes, self.input(_SELECTION), self._trained_on)
        parent = self._parent
        save_planner(
            planner,
            self.folder / POLICY_FILE,
            arguments,
            sim=self.setting("sim", SimConfig),
            features=convert(CacheConfig, self._run.params.get("cache", {}), "cache"),
            shield=shield,
            training_groups=groups.joined(read_policy_file(parent).training_groups)
            if parent
            else groups,
            parent=file_hash(parent) if parent else None,
        )


def adapted(
    work: Callable[[Stage], None], reopen: ReopenOwn | None = None
) -> tuple[Callable[[wrapper.StageRun], None], Callable[[Path], Contents]]:
    """Return a user's two functions in the form that the stage wrapper takes."""
    units: list[str] = []

    def do_work(run: wrapper.StageRun) -> None:
        if (folder := f"outputs/{run.spec.name}") not in run.spec.outs:
            raise MilemarkError(f"dvc.yaml must list {folder} among the outs of {run.spec.name}.")
        work(stage := Stage(run))
        units[:] = run.out.ledger.counts
        for unit in units:
            stage.require_some(unit, "A stage that keeps nothing fails.")

    def contents(folder: Path) -> Contents:
        found = {unit: list(ids) for unit, ids in (reopen(folder) if reopen else {}).items()}
        kept = {unit: kept_rows(folder / LEDGER_FILE, unit)["id"] for unit in units}
        return Contents(kept | found)

    return do_work, contents


def run_as_stage(name: str, work: Callable[[Stage], None], reopen: ReopenOwn | None = None) -> None:
    """Run a function as a stage of dvc.yaml, check its counts, and record it in SQL and MLflow.

    Args:
        name: The stage's name. Its `outs` must include `outputs/<name>`.
        work: The function, which is given a `Stage`.
        reopen: A function that takes the finished folder, and returns the ids that it holds, by
            unit. The stage fails unless they are those that were kept.

    Example::

        if __name__ == "__main__":
            milemark.run_as_stage("mine", work)
    """
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    wrapper.run_stage(name, *adapted(work, reopen))
