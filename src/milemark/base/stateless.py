"""Telling whether a PyTorch model remembers its earlier calls."""

from collections.abc import Callable

import torch
from torch import Tensor


def repeats_itself(call: Callable[[], Tensor]) -> bool:
    """Tell whether two calls with the same random numbers give the same answer."""
    uses_gpus = torch.cuda.is_initialized()  # type: ignore[no-untyped-call]
    answers, gpus = [], range(torch.cuda.device_count() if uses_gpus else 0)
    for _ in range(2):
        with torch.random.fork_rng(devices=gpus), torch.no_grad():
            answers.append(call().clone())
    return torch.allclose(answers[0], answers[1], rtol=1e-4, atol=1e-6, equal_nan=True)
