"""A registered policy as MLflow loads it. The model is the safetensors file; nothing is pickled."""

from collections.abc import Mapping
from typing import Any

import torch

from milemark.base.arrays import Array
from milemark.drivers.shield import Shield
from milemark.learn.policy import Policy, load_policy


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


def _load_pyfunc(path: str) -> _Model:
    return _Model(path)
