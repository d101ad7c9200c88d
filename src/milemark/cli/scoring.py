"""The driver that `--policy` names, and the settings that it is scored with."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from milemark.base.errors import MilemarkError, SettingError
from milemark.filters.config import SceneChoice
from milemark.settings.schema import Settings
from milemark.store.workspace import Workspace

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

    from milemark.pipeline.driver_spec import DriverSpec

# Settings, and sections of them, by when they have an effect on the scores.
_ALWAYS_USED = (
    "cache.readers",
    "cache.json_headings",
    "cache.assumed_sizes",
    "cache.nuplan",
    "cache.limit",
    "cache.max_failed_share",
    "filter.scenes",
    "evaluate",
)
_USED_BY_BUILDERS = (
    "cache.history_steps",
    "cache.max_agents",
    "cache.max_segments",
    "cache.max_signals",
    "cache.max_lanes",
    "cache.radius",
    "cache.segment_length",
    "cache.segment_tolerance",
    "cache.area_cells",
    "cache.area_cell_size",
)

Section = TypeVar("Section", bound="DataclassInstance")


def _names(overrides: Sequence[str]) -> list[str]:
    return [override.partition("=")[0].strip() for override in overrides]


def _overridden(base: Section, given: Section, section: str, overrides: Sequence[str]) -> Section:
    """Return `base`, with the values from `given` that `overrides` name within `section`."""
    prefix = f"{section}."
    keys = [name.removeprefix(prefix) for name in _names(overrides) if name.startswith(prefix)]
    return replace(base, **{key: getattr(given, key) for key in keys})


def _why_unused(name: str, subject: "DriverSpec") -> str | None:
    """Return why a setting would have no effect on this driver's scores, if it would have none."""
    from milemark.drivers.built_in import IMPAIRMENTS
    from milemark.metrics.record import sim_conditions

    if name == "evaluate.search_agents":
        return "it is for `milemark run`; use `milemark search`"
    if name.startswith("evaluate.lattice.") and subject.sim.task != "route":
        return "lattice and the shield are for sim.task=route"
    if subject.name == "expert" and name.removeprefix("sim.") in IMPAIRMENTS:
        return "the expert stands for the human, and is never impaired"
    if any(f"{name}.".startswith(f"{used}.") for used in _ALWAYS_USED):
        return None
    if name in sim_conditions(subject.sim) and name != "sim.task":
        return None
    if name == "seed" and subject.features is not None:
        return None
    if name == "sim.traffic":
        return "it scores among both replayed and IDM traffic"
    if name.startswith("sim."):
        if subject.file:
            return "a policy file carries its own task, observation and action settings"
        if name == "sim.task":
            return None
        if "_reward." in name:
            return "no score depends on the reward"
        is_planner = subject.features is not None
        if is_planner or name == "sim.action_repeat":
            return None
        return f"the driver {subject.name} reads no observation and takes no discrete action"
    if name in _USED_BY_BUILDERS:
        if subject.file:
            return "a policy file carries its own observation and feature settings"
        if subject.has_builders:
            return None
        return "it is for a planner that names builders in its `features`"
    return "it is for `milemark run`"


def subject_named(policy: str, settings: Settings, overrides: list[str]) -> "DriverSpec":
    """Return the driver to score. An override that would not affect its scores is refused."""
    from milemark.pipeline.driver_spec import DriverSpec  # imports PyTorch, which takes seconds

    subject = DriverSpec.named(policy, settings.sim, settings.cache)
    for name in _names(overrides):
        if reason := _why_unused(name, subject):
            raise SettingError(f"milemark evaluate does not use {name}: {reason}.")
    sim = _overridden(subject.sim, settings.sim, "sim", overrides)
    if policy in ("idm", "blind", "lattice") and sim.task != "route":
        raise SettingError(f"The driver {policy} follows a route, so it needs sim.task=route.")
    if "evaluate.endurance_worlds" in _names(overrides) and sim.task != "route":
        raise SettingError(
            "milemark evaluate does not use evaluate.endurance_worlds on the goal task."
        )
    return subject._replace(sim=sim, seed=settings.seed, lattice=settings.evaluate.lattice)


@contextmanager
def opened_subject(
    policy: str, settings: Settings, overrides: list[str], shield: bool | None
) -> Iterator["DriverSpec"]:
    """As `subject_named`. A policy from MLflow's registry is downloaded for the block."""
    if not policy.startswith("models:/"):
        yield subject_named(policy, settings, overrides).with_shield(shield)
        return
    from milemark.tracking.publish import open_mlflow

    workspace = Workspace(Path.cwd())
    if not (workspace.exists() or os.environ.get("MLFLOW_TRACKING_URI")):
        raise MilemarkError(f"{policy} needs a workspace, or MLFLOW_TRACKING_URI.")
    with tempfile.TemporaryDirectory(prefix="milemark-") as temporary:
        with open_mlflow(workspace.state) as log:
            file = log.registry.fetch(policy, Path(temporary))
        yield subject_named(str(file), settings, overrides).with_shield(shield)


def with_traffic(subject: "DriverSpec", name: str, settings: Settings) -> "DriverSpec":
    """Return the subject among vehicles that a policy file or a planner drives."""
    from milemark.pipeline.driver_spec import DriverSpec

    if not (Path(name).is_file() or ":" in name):
        raise MilemarkError(f"--traffic names {name}, which is neither a file nor module:object.")
    traffic = DriverSpec.named(name, replace(settings.sim, task="route"), settings.cache)
    if traffic.sim.task != "route":
        raise MilemarkError(f"--traffic needs a policy of the route task, and {name} is not one.")
    return subject._replace(traffic=traffic)


def chosen_scenes(settings: Settings, overrides: list[str]) -> SceneChoice:
    """A workspace's saved choice of scenes is about its own sources, so only --set counts."""
    return _overridden(SceneChoice(), settings.filter.scenes, "filter.scenes", overrides)
