"""What each input of a driving policy means. A policy file records it, and is checked by it."""

from collections.abc import Mapping
from itertools import zip_longest
from types import ModuleType
from typing import Any

import numpy as np

from milemark.base.errors import MilemarkError
from milemark.sim import dynamics, steering
from milemark.sim.observation import Group
from milemark.sim.observe import conflicts, forecast, hazards, risks, sensors
from milemark.sim.observe.table import courses, movers, obstacles, paths, scratch, stalls, writing
from milemark.sim.tasks import route

# By observation group: each column's name, and the quantity that its value is measured against.
InputLayout = dict[str, list[tuple[str, float]]]
# The modules whose constants decide the values of each group.
_DEPENDS_ON = {
    "ego": (dynamics,),
    "conflicts": (conflicts, sensors),
    "stops": (route,),
    "hazards": (forecast, hazards, sensors),
    "route_risks": (forecast, risks, sensors),
    "manoeuvres": (steering, route, scratch, paths, obstacles, courses, movers, stalls, writing),
}


def _constants_of(module: ModuleType) -> dict[str, list[float]]:
    """Return a module's real numbers, and tuples of them. Whole numbers are only indices."""
    prefix, found = module.__name__.rpartition(".")[2], {}
    for name, value in vars(module).items():
        values = value if isinstance(value, tuple) else (value,)
        if name.isupper() and values and all(isinstance(v, float | np.floating) for v in values):
            found[f"{prefix}.{name}"] = [float(f"{v:.5g}") for v in values]
    return found


def describe_inputs(groups: Mapping[str, Group]) -> dict[str, Any]:
    """Return the columns, the slots and the constants of these groups, for a policy file."""
    layout: InputLayout = {
        name: [(column.name, float(column.scale)) for column in group.columns]
        for name, group in groups.items()
    }
    if "conflicts" in layout:  # as the first files have it
        layout["conflicts"] = [
            (f"{way} at {rate}", scale)
            for rate in groups["conflicts"].slot_names
            for way, scale in layout["conflicts"]
        ]
    modules = [module for name in groups for module in _DEPENDS_ON.get(name, ())]
    return {
        "observation": layout,
        "slots": {name: list(group.slot_names) for name, group in groups.items()},
        "constants": {name: v for module in modules for name, v in _constants_of(module).items()},
    }


def check_inputs(what: object, recorded: Mapping[str, Any], present: Mapping[str, Any]) -> None:
    """Refuse a policy that would be given other inputs than those that it learned from."""
    then, now = _facts(recorded), _facts(present)
    for subject, facts in then.items():
        for number, (old, new) in enumerate(zip_longest(facts, now.get(subject, []))):
            if old != new:
                raise MilemarkError(
                    f"{what} was trained on another observation: {subject.format(number)} was "
                    f"{old or 'absent'}, and is now {new or 'absent'}. Train it again, or use "
                    "the release that wrote it."
                )


def _facts(described: Mapping[str, Any]) -> dict[str, list[str]]:
    """Return lists of facts, each under a phrase that has a place for the fact's number."""
    facts = {
        f"column {{}} of {group}": [f"{name} / {scale:.5g}" for name, scale in columns]
        for group, columns in described["observation"].items()
    }
    facts |= {f"slot {{}} of {group}": names for group, names in described["slots"].items()}
    return facts | {name: [str(values)] for name, values in described["constants"].items()}
