"""Making many scenes from a function that writes one scenario."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from milemark.base.hashing import seed_of
from milemark.scenarios.authoring.curves import ScenarioError, require
from milemark.scenarios.authoring.scenario import Scenario
from milemark.scene import Scene

Family = Callable[..., Scenario]


class Uniform(NamedTuple):
    """A parameter that `sweep` draws from a uniform distribution.

    Example::

        milemark.sweep(cut_in, samples=100, speed=14, gap=milemark.Uniform(5, 20))
    """

    low: float  #: The least value.
    high: float  #: The greatest value.


def grid(values: Mapping[str, Iterable[Any]]) -> list[dict[str, Any]]:
    """Return every combination of the parameters' values, the last parameter changing fastest."""
    return [dict(zip(values, row, strict=True)) for row in product(*values.values())]


def _family_name(family: Family) -> str:
    return getattr(family, "__name__", "scenario")


def case_of(family: Family, parameters: Mapping[str, Any], number: int | None = None) -> Scene:
    """Return one scene of a family. Its id names the parameters, and its tag the family."""
    name = _family_name(family)
    words = [f"{k}={v:.6g}" if isinstance(v, float) else f"{k}={v}" for k, v in parameters.items()]
    scene_id = "-".join([name, *([] if number is None else [str(number)]), *words])
    try:
        scenario = family(**parameters)
    except ScenarioError as error:
        raise ScenarioError(f"{scene_id}: {error}") from error
    if not isinstance(scenario, Scenario):
        raise ScenarioError(f"{name} must return a Scenario, not {type(scenario).__name__}.")
    return replace(scenario.scene(scene_id[:200], [name]), recording=name)


def _choices(name: str, values: Any) -> list[Any]:
    is_single = isinstance(values, str) or not isinstance(values, Iterable)
    if not (choices := [values] if is_single else list(values)):
        raise ScenarioError(f"The parameter {name} has no values.")
    return choices


def _drawn(values: Uniform | list[Any], random: np.random.Generator) -> Any:
    if isinstance(values, Uniform):
        return float(f"{random.uniform(*values):.4g}")  # so that the id gives it exactly
    return values[random.integers(len(values))]


def sweep(
    family: Family, /, *, samples: int | None = None, seed: int = 0, **parameters: Any
) -> list[Scene]:
    """Return a scene for each combination of a scenario's parameters, or for random draws of them.

    The scenes share one `recording`, so they stay on the same side of the train/validation split.

    Args:
        family: A function that takes the parameters by name, and returns a `Scenario`.
        samples: The number of random draws. Without it, every combination is made.
        seed: The seed of those draws.
        parameters: Each is a list of values, a single value, or with `samples` a `Uniform`.

    Example::

        milemark.sweep(cut_in, speed=[10, 15], gap=[5, 10, 20])
        milemark.sweep(cut_in, samples=100, speed=[10, 15], gap=milemark.Uniform(5, 20))
    """
    values = {k: v if isinstance(v, Uniform) else _choices(k, v) for k, v in parameters.items()}
    if samples is None:
        for name, given in values.items():
            if isinstance(given, Uniform):
                raise ScenarioError(f"{name} is drawn at random, so sweep needs `samples`.")
        return [case_of(family, point) for point in grid(values)]
    scenes = []
    for number in range(int(require("samples", samples, 1, 10**7))):
        point = {
            name: _drawn(given, np.random.default_rng(seed_of("sweep", seed, number, name)))
            for name, given in values.items()
        }
        scenes.append(case_of(family, point, number))
    return scenes
