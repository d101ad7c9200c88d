"""`torch.compile` for the functions that PPO calls most, if `train.ppo.compile` asks for it."""

from collections.abc import Callable
from functools import cache
from typing import ParamSpec, TypeVar

import torch

from milemark.base.errors import MilemarkError
from milemark.learn.config import PpoConfig

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class CannotCompile(MilemarkError):
    """PyTorch's compiler has failed, most often for lack of a C++ compiler."""


@cache
def _compiled(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    from torch._dynamo.exc import BackendCompilerFailed  # seconds that other runs are spared

    fused = torch.compile(function)

    def call(*given: Arguments.args, **named: Arguments.kwargs) -> Result:
        try:
            return fused(*given, **named)
        except BackendCompilerFailed as error:
            cause = str(error).strip().partition("\n")[0]
            raise CannotCompile(
                f"PyTorch cannot compile the training: {cause}\nInstall a C++ compiler and "
                "Python's headers, or set train.ppo.compile to false."
            ) from error

    return call


def as_configured(
    function: Callable[Arguments, Result], config: PpoConfig
) -> Callable[Arguments, Result]:
    """Return a function of tensors as it is, or compiled. It is compiled once in a process."""
    return _compiled(function) if config.compile else function
