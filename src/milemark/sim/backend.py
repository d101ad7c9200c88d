"""What the simulator asks of a back end: the CPU or CUDA."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from milemark.base.arrays import Array
from milemark.geometry.grid import Grid
from milemark.sim.tables import Feedback, Layout, Library, Seen, Sensors, State, Traffic

Blueprint = tuple[tuple[int, ...], torch.dtype]


class Arguments(NamedTuple):
    """Everything that lasts from step to step."""

    library: Library
    grids: Grid
    layout: Layout
    traffic: Traffic
    state: State
    sensors: Sensors


class Stepping(NamedTuple):
    """One launch: advance `ticks`, perhaps none; reset some worlds; observe."""

    actions: Array  # float32 [N, 2]
    resets: Array  # bool [W]
    ticks: int
    on_contact: int
    restart: bool  # also reset the worlds in which nobody is active any more


class Outputs(NamedTuple):
    """Tensors that nobody else holds, not yet filled, and the same memory as kernels take it."""

    tensors: list[Tensor]
    seen: Seen
    feedback: Feedback


def split_outputs(views: Sequence[Array]) -> tuple[Seen, Feedback]:
    return Seen(*views[: len(Seen._fields)]), Feedback(*views[len(Seen._fields) :])


class Backend(Protocol):
    device: torch.device

    def plan(self, worlds: Array) -> int:
        """Get ready for this layout. Returns the number of threads that need room to work in."""

    def view(self, tensor: Tensor) -> Array:
        """The same memory, as kernels take it."""

    def outputs(self, blueprints: Sequence[Blueprint]) -> Outputs: ...

    def step(
        self, arguments: Arguments, seen: Seen, feedback: Feedback, stepping: Stepping
    ) -> None: ...

    def control(
        self, arguments: Arguments, plans: Array, actions: Array, kind: int, repeat: int
    ) -> None: ...
