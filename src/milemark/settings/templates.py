"""The kinds of workspace. All that shared code needs to know of one is in its record."""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from milemark.base.errors import SettingError
from milemark.base.versions import Migrations
from milemark.settings.migrations import DRIVING_MIGRATIONS, Values
from milemark.settings.presets import DRIVING_PRESETS, PresetTable
from milemark.settings.sections import CommonSettings, Settings


@dataclass(frozen=True)
class Plugin:
    """The user's own code, as a setting names it."""

    path: str  # module or module:object
    setting: str
    stages: tuple[str, ...]  # those that run it
    fits: Callable[[Any], bool]  # whether the loaded object is of the right kind
    misfit: str  # what to say if it is not


@dataclass(frozen=True, kw_only=True)
class Template:
    name: str
    folder: str  # of its dvc.yaml, params.yaml and stages, within the template files
    settings: type[CommonSettings]
    migrations: Migrations[Values]  # of its params.yaml
    demo_writer: str  # module:function, which is called with a folder and the `demo` settings
    headlines: tuple[str, ...]  # of evaluate's metrics; the first that a run has stands for it
    lineage: Mapping[str, str]  # the outputs that a policy descends from, by label
    presets: PresetTable = field(default_factory=dict)
    rehearsal: str | None = None  # module:function, which compiles the simulator's kernels
    inspector: str | None = None  # module:function, which describes a file for `milemark inspect`
    plugins: Callable[[Any], list[Plugin]] = lambda settings: []
    # A hash of what the cache may go by besides the files' names and contents, if anything.
    surroundings: Callable[[Any, list[Path]], str] = lambda settings, paths: ""


def _is_reader(loaded: Any) -> bool:
    is_simple = all(callable(getattr(loaded, name, None)) for name in ("count", "read"))
    return is_simple or hasattr(loaded, "recognises")


def _is_network(loaded: Any) -> bool:
    from torch import nn  # slow, but a network's module has imported it already

    return isinstance(loaded, type) and issubclass(loaded, nn.Module)


_reader = partial(
    Plugin,
    setting="cache.readers",
    stages=("cache",),
    fits=_is_reader,
    misfit="needs count(path) and read(path, index), or to be a readers.protocol.Reader",
)
_builder = partial(
    Plugin, setting="cache.features", stages=("cache",), fits=callable, misfit="is not a function"
)
_network = partial(
    Plugin,
    setting="train.network.kind",
    stages=("train", "evaluate"),
    fits=_is_network,
    misfit="is no torch.nn.Module class",
)
_reward = partial(
    Plugin,
    setting="train.ppo.rewards",
    stages=("train",),
    fits=callable,
    misfit="is not a function",
)


def _driving_plugins(settings: Settings) -> list[Plugin]:
    plugins = [_reader(path) for path in settings.cache.readers]
    plugins += [_builder(name) for name in settings.cache.features if ":" in name]
    plugins += [_reward(path) for path in settings.train.ppo.rewards]
    if ":" in settings.train.network.kind:
        plugins.append(_network(settings.train.network.kind))
    return plugins


def _driving_surroundings(settings: Settings, paths: list[Path]) -> str:
    from milemark.readers.users import surroundings

    return surroundings(paths, settings.cache.readers)


DRIVING = Template(
    name="driving",
    folder=".",
    settings=Settings,
    migrations=DRIVING_MIGRATIONS,
    demo_writer="milemark.scenarios.demo.logs:write_demo",
    headlines=(
        "self_play.success",
        "endurance.km_per_incident",
        "endurance.km_per_incident_lower_bound",
    ),
    lineage={
        "policy": "train/policy.safetensors",
        "episodes": "rollout/episodes",
        "selection": "filter/selection.parquet",
        "scenes": "cache/scenes",
        "source files": "survey/files.parquet",
    },
    presets=DRIVING_PRESETS,
    rehearsal="milemark.pipeline.rehearsal:rehearse",
    plugins=_driving_plugins,
    surroundings=_driving_surroundings,
)
# The other templates, by name. Each is imported when params.yaml has a section of that name.
REGISTERED = {"traces": "milemark.traces.template:TRACES"}
TEMPLATE_NAMES = (DRIVING.name, *REGISTERED)


def template_named(name: str) -> Template:
    if name not in TEMPLATE_NAMES:
        raise SettingError(f"The template is {name!r}, but must be {' or '.join(TEMPLATE_NAMES)}.")
    return pkgutil.resolve_name(REGISTERED[name]) if name in REGISTERED else DRIVING


def template_of(params: Mapping[str, Any]) -> Template:
    """Return the template that these settings belong to."""
    return template_named(next((name for name in REGISTERED if name in params), DRIVING.name))
