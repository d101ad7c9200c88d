"""Speeding up the functions that PPO calls most: by `torch.compile`, and by CUDA graphs."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Generic, ParamSpec, TypeVar

import torch
from torch import Tensor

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


# CUDA graphs: a function's hundreds of small launches are recorded once, and replayed as one.
# Without them one Python thread cannot keep a GPU busy.


class _Recorder:
    """Records the graphs of one device. They share their memory, since they never run at once."""

    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
        self._latest: torch.cuda.CUDAGraph | None = None  # keeps that memory from being freed

    def record(
        self, work: Callable[[], Result], random: torch.Generator | None
    ) -> tuple[torch.cuda.CUDAGraph, Result]:
        """Return the graph of what `work` launches, and the tensors that it will write."""
        graph = torch.cuda.CUDAGraph()
        if random is not None:
            graph.register_generator_state(random)
        # `torch.cuda.graph` would also wait for the device, and empty the allocator's cache.
        with torch.cuda.stream(self._stream):
            pool = None if self._latest is None else self._latest.pool()
            graph.capture_begin(pool, "thread_local")
            result = work()
            graph.capture_end()
        self._latest = graph
        return graph, result


_recorder_of = cache(_Recorder)


class _Replayed(Generic[Result]):
    def __init__(
        self, function: Callable[..., Result], device: torch.device, random: torch.Generator | None
    ) -> None:
        self._function, self._device, self._random = function, device, random
        self._inputs: Sequence[Tensor] = ()
        self._shapes: list[torch.Size] | None = None
        self._recorded: tuple[torch.cuda.CUDAGraph, Result] | None = None

    def __call__(self, *inputs: Tensor) -> Result:
        shapes = [tensor.shape for tensor in inputs]
        if shapes != self._shapes:  # a first call compiles and allocates, which a graph cannot
            self._shapes, self._recorded = shapes, None
            return self._function(*inputs)
        if self._recorded is None:
            self._inputs = [torch.empty_like(tensor) for tensor in inputs]
            self._recorded = _recorder_of(self._device).record(
                lambda: self._function(*self._inputs), self._random
            )
        for own, given in zip(self._inputs, inputs, strict=True):
            own.copy_(given)
        graph, result = self._recorded
        graph.replay()
        return result


def replayed(
    function: Callable[..., Result],
    device: torch.device,
    can_record: bool = True,
    random: torch.Generator | None = None,
) -> Callable[..., Result]:
    """Return a function of tensors as it is, or on CUDA one that replays it as a graph.

    It must launch the same work for inputs of the same shapes, and never wait for the device. Of a
    user's code that is not known, so `can_record` is then false. It may draw from `random`. Its
    result holds only until the next call of any such function.
    """
    has_graphs = device.type == "cuda" and torch.backends.cuda.is_built()  # type: ignore[no-untyped-call]
    return _Replayed(function, device, random) if has_graphs and can_record else function
