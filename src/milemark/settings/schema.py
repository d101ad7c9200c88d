"""All of a workspace's settings, and changing them from the command line."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
from ruamel.yaml.comments import CommentedSeq

from milemark.base.errors import SettingError, check_range
from milemark.filters.config import FilterConfig
from milemark.learn.config import TrainConfig
from milemark.pipeline.cache.config import CacheConfig
from milemark.pipeline.config import EvaluateConfig, RolloutConfig
from milemark.scenarios.demo.config import DemoConfig, TraceDemoConfig
from milemark.settings.params import (
    convert,
    leaves,
    load_params,
    parse_yaml,
    setting_types,
    unknown_setting,
)
from milemark.sim.config import SimConfig
from milemark.store.workspace import Workspace
from milemark.traces.config import (
    TraceCacheConfig,
    TraceFilterConfig,
    TraceKeys,
    TraceTrainConfig,
)


@dataclass(frozen=True, kw_only=True)
class _Sources:
    sources: tuple[str, ...] = ()
    validation: tuple[str, ...] = ()
    seed: int = 0

    def __post_init__(self) -> None:
        check_range("seed", self.seed, 0, 2**63 - 1)
        if self.validation and not self.sources:
            raise SettingError("A validation source needs a source to train on as well.")
        if "" in (*self.sources, *self.validation):
            raise SettingError("A source is the empty text. Give a file or a folder.")


@dataclass(frozen=True, kw_only=True)
class Settings(_Sources):
    demo: DemoConfig = field(default_factory=DemoConfig)
    cache: CacheConfig = field(default_factory=CacheConfig)
    filter: FilterConfig = field(default_factory=FilterConfig)
    sim: SimConfig = field(default_factory=SimConfig)
    rollout: RolloutConfig = field(default_factory=RolloutConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    evaluate: EvaluateConfig = field(default_factory=EvaluateConfig)


@dataclass(frozen=True, kw_only=True)
class TraceSettings(_Sources):
    demo: TraceDemoConfig = field(default_factory=TraceDemoConfig)
    traces: TraceKeys = field(default_factory=TraceKeys)
    cache: TraceCacheConfig = field(default_factory=TraceCacheConfig)
    filter: TraceFilterConfig = field(default_factory=TraceFilterConfig)
    train: TraceTrainConfig = field(default_factory=TraceTrainConfig)


def settings_class(params: dict[str, Any]) -> type[Settings | TraceSettings]:
    return TraceSettings if "traces" in params else Settings


def checked(params: dict[str, Any], origin: object) -> Settings | TraceSettings:
    """The settings in `params`. An error names the `origin` that they came from."""
    try:
        return convert(settings_class(params), plain(params))
    except SettingError as error:
        raise SettingError(f"{origin}: {error}") from error


def plain(params: dict[str, Any]) -> dict[str, Any]:
    return msgspec.to_builtins(params, enc_hook=_plain)


def _plain(value: object) -> object:
    """ruamel's comment-keeping scalars as the types that they stand for."""
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    return str(value)


def assign(params: dict[str, Any], name: str, value: object) -> None:
    """Set a dotted name. Lists stay on one line, so that their comment stays beside them."""
    *sections, key = name.split(".")
    for section in sections:
        if not isinstance(params.get(section), dict):
            params[section] = {}
        params = params[section]
    if isinstance(value, list | tuple):
        value = CommentedSeq(value)
        value.fa.set_flow_style()
    params[key] = value


def apply_overrides(params: dict[str, Any], overrides: Sequence[str]) -> None:
    """Each is KEY=VALUE, with the value in YAML."""
    types = setting_types(settings_class(params))
    for override in overrides:
        name, equals, text = (part.strip() for part in override.partition("="))
        if not equals:
            raise SettingError(
                f"--set takes KEY=VALUE, as in filter.min_steps=5, not {override!r}."
            )
        if name not in types:
            raise unknown_setting(name, types)
        assign(params, name, convert(types[name], parse_yaml(text, f"The value of {name}"), name))


def fill_in(params: dict[str, Any], settings: Settings | TraceSettings) -> None:
    """Write out the values that are missing or differ from `settings`, so that DVC sees all."""
    present = dict(leaves(plain(params)))
    for name, value in leaves(msgspec.to_builtins(settings)):
        if name not in present or present[name] != (
            list(value) if isinstance(value, tuple) else value
        ):
            assign(params, name, value)


def current_settings(overrides: Sequence[str]) -> Settings:
    """For commands that need no workspace: those of the one in this folder, or else the
    defaults.
    """
    workspace = Workspace(Path.cwd())
    params = load_params(workspace.params) if workspace.exists() else {}
    if settings_class(params) is not Settings:
        raise SettingError("This command is for driving logs, and this workspace is for traces.")
    apply_overrides(params, overrides)
    settings = checked(params, "The settings")
    assert isinstance(settings, Settings)
    return settings


def source_paths(names: Sequence[str], root: Path) -> list[Path]:
    """Saved sources as paths. A relative one starts from the workspace."""
    return [root / Path(name).expanduser() for name in names]


def plugins(settings: Settings | TraceSettings) -> dict[str, list[str]]:
    """By stage: the import paths of the user's own code that its settings name."""
    if not isinstance(settings, Settings):
        return {}
    builders, network = (
        [n for n in names if ":" in n]
        for names in (settings.cache.features, [settings.train.network.kind])
    )
    return {"cache": [*settings.cache.readers, *builders], "train": network, "evaluate": network}
