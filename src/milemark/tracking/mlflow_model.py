"""A registered policy as MLflow loads it. The model is the safetensors file; nothing is pickled."""

from collections.abc import Mapping
from typing import Any

import torch

from milemark.base.arrays import Array
from milemark.base.errors import MilemarkError
from milemark.drivers.planners import answer_of
from milemark.drivers.shield import Shield
from milemark.learn.policy import Policy, load_policy
from milemark.pipeline.planner_file import SavedPlanner, load_planner


class _Model:
    def __init__(self, path: str) -> None:
        self._policy = load_policy(path)

    def get_raw_model(self) -> Any:
        return self._policy

    def predict(self, model_input: Mapping[str, Array], params: object = None) -> Array:
        """Actions, from arrays [N, ...] by the names of the fields that the policy reads.

        A policy that was evaluated behind the shield is served behind it.
        """
        policy = self._policy
        fields = {name: torch.as_tensor(array) for name, array in model_input.items()}
        actions = policy.act(fields)
        if isinstance(policy, Policy) and policy.shielded:
            actions = Shield(policy.sim)(fields["manoeuvres"], fields["ego"], actions)
        return actions.numpy()


class _PlannerModel:
    def __init__(self, path: str) -> None:
        self._planner = load_planner(path)

    def get_raw_model(self) -> Any:
        return self._planner

    def predict(self, model_input: Mapping[str, Array], params: object = None) -> Array:
        """The planner's own answer, from its features [N, ...] by name. It gets no observation."""
        if hasattr(self._planner, "reset"):
            raise MilemarkError(
                "This planner keeps state, and a request does not say which agent each row is. "
                "Call the planner itself, which `get_raw_model()` returns."
            )
        features = {name: torch.as_tensor(array) for name, array in model_input.items()}
        return answer_of(self._planner, None, features).numpy(force=True)


def _load_pyfunc(path: str) -> _Model | _PlannerModel:
    return _PlannerModel(path) if SavedPlanner.in_file(path) else _Model(path)
