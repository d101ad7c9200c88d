"""Teams: threads of one CUDA warp that share a piece of work, in code that one thread also runs.

A kernel takes a `team`: a `WarpTeam` on CUDA, and `ALONE` on the CPU, where all that is here
compiles to nothing. Each member takes its `share_of` a loop, and the team then pools the results.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple, cast

from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic, overload

from milemark.jit.compiler import INLINED, Function, device_function
from milemark.jit.simd import Vec, maximum, minimum
from milemark.jit.simd_type import I32


class Alone(NamedTuple):
    place: int
    size: int


class WarpTeam(NamedTuple):
    place: int  # of this thread among the members
    size: int  # a power of two
    spacing: int  # lanes of the warp from one member to the next; a power of two
    mask: int  # the lanes that reach each barrier together: the team's, or more


Team = Alone | WarpTeam
ALONE = Alone(0, 1)


def _assembly(builder: Any, result: Any, text: str, constraints: str, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.asm(kind, text, constraints, values, side_effect=True)


@intrinsic  # type: ignore[untyped-decorator]
def sync_lanes(_: Any, mask: Any) -> Any:
    """Wait until the lanes of a mask have all got here."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        lanes = builder.trunc(values[0], I32)
        _assembly(builder, ir.VoidType(), "bar.warp.sync $0;", "r,~{memory}", lanes)
        return context.get_dummy_value()

    return types.none(types.int64), emit


@intrinsic  # type: ignore[untyped-decorator]
def swap_with_lane(_: Any, mask: Any, value: Any, distance: Any) -> Any:
    """Return the value of the lane whose number is this one's xor `distance`."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        lanes, apart = (builder.trunc(values[place], I32) for place in (0, 2))
        text = "shfl.sync.bfly.b32 $0, $1, $2, 31, $3;"
        return _assembly(builder, ir.FloatType(), text, "=f,f,r,r", values[1], apart, lanes)

    return types.float32(types.int64, types.float32, types.int64), emit


def _for_warps(alone: Callable[..., Any]) -> Callable[[Function], Function]:
    """Have a function, whose first argument is a team, run as `alone` for a thread on its own."""

    def register(in_a_warp: Function) -> Function:
        @wraps(in_a_warp)
        def either(team: Team, *arguments: Any) -> Any:
            return (in_a_warp if isinstance(team, WarpTeam) else alone)(team, *arguments)

        @overload(either, strict=False, jit_options=INLINED)  # type: ignore[untyped-decorator]
        def compiled(*kinds: Any) -> Any:
            return in_a_warp if kinds[0].instance_class is WarpTeam else alone

        return cast(Function, either)

    return register


@_for_warps(alone=lambda team: None)
def barrier(team: Any) -> None:
    """Wait for the other members. What they have written can then be read."""
    sync_lanes(team.mask)


@_for_warps(alone=lambda team, value, places: value)
def _from_partner(team: Any, value: Vec, places: int) -> Vec:
    return swap_with_lane(team.mask, value, places * team.spacing)


@device_function
def share_of(team: Team, steps: range) -> range:
    """Return this member's steps of a loop: every so many, so that neighbours read side by side."""
    return range(steps.start + team.place * steps.step, steps.stop, team.size * steps.step)


@device_function
def least(team: Team, value: Vec) -> Vec:
    """Return the least of the members' float32 values. All must call it."""
    places = 1
    while places < team.size:
        value = minimum(value, _from_partner(team, value, places))
        places *= 2
    return value


@device_function
def greatest(team: Team, value: Vec) -> Vec:
    """Return the greatest of the members' float32 values. All must call it."""
    places = 1
    while places < team.size:
        value = maximum(value, _from_partner(team, value, places))
        places *= 2
    return value
