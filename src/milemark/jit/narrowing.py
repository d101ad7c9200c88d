"""Telling the compiler that the lengths by which indices are multiplied have 32 bits.

Numba passes each length and stride as any 64-bit number, and a GPU takes several instructions to
multiply those. Strides are worked out from the lengths here, so an array's last one is a constant.
"""

from typing import Any, TypeVar

from numba.core import cgutils, types
from numba.core.types.containers import BaseTuple
from numba.extending import intrinsic, overload

from milemark.jit.compiler import INLINED

LOW_BITS = 2**32 - 1
Value = TypeVar("Value")


def _narrowed_array(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    array = context.make_array(kind)(context, builder, value)
    first, *inner = cgutils.unpack_tuple(builder, array.shape)
    inner = [builder.and_(length, length.type(LOW_BITS)) for length in inner]
    itemsize = first.type(context.get_abi_sizeof(context.get_data_type(kind.dtype)))
    strides = [itemsize]
    for length in reversed(inner):
        strides.insert(0, builder.mul(strides[0], length))
    array.itemsize = itemsize
    array.shape = cgutils.pack_array(builder, [first, *inner])
    array.strides = cgutils.pack_array(builder, strides)
    return array._getvalue()


def _narrowed(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, types.Array) and kind.layout == "C":
        return _narrowed_array(context, builder, kind, value)
    if isinstance(kind, BaseTuple):
        parts = zip(kind, cgutils.unpack_tuple(builder, value), strict=True)
        narrow = [_narrowed(context, builder, *part) for part in parts]
        return context.make_tuple(builder, kind, narrow)
    return value


@intrinsic  # type: ignore[untyped-decorator]
def _narrow(_: Any, kind: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return _narrowed(context, builder, kind, values[0])

    return kind(kind), emit


def narrowed(value: Value) -> Value:
    """Return the same arrays, or tuples of them. No axis but the first may need over 32 bits."""
    return value


overload(narrowed, jit_options=INLINED)(lambda value: lambda value: _narrow(value))
