"""What a back end needs to know of a pass of the observation."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import torch  # which the settings, that name a `Pass`, must not wait for


class Sizes(NamedTuple):
    """How many of each thing a back end works on at once, and so needs scratch for."""

    actors: int
    views: int  # sets of bodies: one for each world, or for each actor if perception is impaired
    slots: int  # bodies in a view

    def holds(self, needed: "Sizes") -> bool:
        return all(own >= size for own, size in zip(self, needed, strict=True))


class Pass(NamedTuple):
    """A part of the observation that has kernels of its own. `observe/passes.py` says more."""

    cpu_kernel: Any
    # As module:name, since importing it needs numba-cuda. From `Sizes`, it lists the kernels to
    # launch, each with its number of threads.
    cuda_launches: str
    make_scratch: Callable[[Sizes, "torch.device"], Any]
    values: int = 0  # that it writes to `obs.extra`
