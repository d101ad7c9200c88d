"""The LLVM code behind the functions of `simd.py`, and behind arithmetic on packs."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from milemark.jit.simd_type import (
    FLOATS,
    I32,
    I64,
    INTEGERS,
    MASK,
    WIDTH,
    Call,
    Operation,
    VecType,
    install,
    kind_of,
)

# For each mask of 8 bits: the places of its set bits, first.
_CHOSEN = np.argsort(np.arange(256)[:, None] >> np.arange(WIDTH) & 1 == 0, kind="stable").astype(
    np.int32
)


@intrinsic  # type: ignore[untyped-decorator]
def _lane_ids(_: Any) -> Any:
    return INTEGERS(), lambda *_: INTEGERS.vector(list(range(WIDTH)))


full_lane_ids: Callable[[], Any] = _lane_ids


def _binary(for_floats: str, for_integers: str) -> Operation:
    def emit(call: Call) -> Any:
        kind = kind_of(*call.kinds)
        method = getattr(call.builder, for_floats if kind == FLOATS else for_integers)
        return method(call.pack(0, kind), call.pack(1, kind))

    return Operation(kind_of, emit)


def _comparison(symbol: str) -> Operation:
    def emit(call: Call) -> Any:
        kind = kind_of(*call.kinds)
        return call.compare(symbol, kind, call.pack(0, kind), call.pack(1, kind))

    return Operation(lambda *_: MASK, emit)


def chooser(symbol: str) -> Operation:
    def emit(call: Call) -> Any:
        kind = kind_of(*call.kinds)
        a, b = call.pack(0, kind), call.pack(1, kind)
        return call.builder.select(call.compare(symbol, kind, a, b), a, b)

    return Operation(kind_of, emit)


def _exchanged(builder: Any, values: Any, distance: int) -> Any:
    """Return a vector whose elements have changed places in pairs, a power of two apart."""
    places = INTEGERS.vector([lane ^ distance for lane in range(WIDTH)])
    return builder.shuffle_vector(values, values, places)


def reducer(symbol: str) -> Operation:
    def emit(call: Call) -> Any:
        builder, kind, values = call.builder, call.kinds[0], call.values[0]
        for distance in (4, 2, 1):
            others = _exchanged(builder, values, distance)
            values = builder.select(call.compare(symbol, kind, values, others), values, others)
        return builder.extract_element(values, I32(0))

    return Operation(lambda kind: kind.element, emit)


def _shift(call: Call) -> Any:
    places = INTEGERS.vector([0, *range(WIDTH, 2 * WIDTH - 1)])
    return call.builder.shuffle_vector(call.pack(0, call.kinds[1]), call.values[1], places)


def _bits(call: Call, place: int) -> Any:
    return call.builder.zext(call.builder.bitcast(call.values[place], ir.IntType(WIDTH)), I64)


def _store_where(call: Call) -> None:
    builder, kind = call.builder, call.kinds[2]
    table = cgutils.global_constant(
        builder,
        "milemark.chosen",
        ir.Constant.literal_array([INTEGERS.vector(row) for row in _CHOSEN.tolist()]),
    )
    places, result = builder.load(builder.gep(table, [I32(0), _bits(call, 3)])), kind.vector(None)
    if "+avx2" in call.context.codegen().magic_tuple()[2]:
        name = "x86.avx2.permps" if kind == FLOATS else "x86.avx2.permd"
        result = call.built_in(name, kind.vector, call.values[2], places)
    else:
        for place in map(I32, range(WIDTH)):
            value = builder.extract_element(call.values[2], builder.extract_element(places, place))
            result = builder.insert_element(result, value, place)
    builder.store(result, call.address(0, kind), align=4)


class _WholeStore(ir.StoreInstr):  # type: ignore[misc]
    """Volatile, or LLVM turns a blend and a store into a masked store, which is very slow
    on AMD.
    """

    def descr(self, text: list[str]) -> None:
        super().descr(text)
        text[-1] = text[-1].replace("store", "store volatile", 1)


def _store(call: Call) -> None:
    instruction = _WholeStore(call.builder.block, call.values[2], call.address(0, call.kinds[2]))
    instruction.align = 4
    call.builder._insert(instruction)


def _gather(call: Call) -> Any:
    """Gather by eight loads, which on most CPUs are quicker than the instruction for it."""
    builder, kind = call.builder, VecType(call.kinds[0].dtype)
    start, result = call.element(0, [call.values[1]], [call.kinds[1]]), kind.vector(None)
    for lane in map(I32, range(WIDTH)):
        place = builder.zext(builder.extract_element(call.values[2], lane), I64)
        result = builder.insert_element(result, builder.load(builder.gep(start, [place])), lane)
    return result


def _load(call: Call) -> Any:
    return call.builder.load(call.address(1, VecType(call.kinds[1].dtype)), align=4)


def _load_swapped(call: Call) -> Any:
    return _exchanged(call.builder, _load(call), 1)


def _zero_rows(call: Call) -> None:
    builder, context, array_type = call.builder, call.context, call.kinds[1]
    n, first, stop = (
        context.cast(builder, value, kind, types.intp)
        for value, kind in zip(
            cgutils.unpack_tuple(builder, call.values[2]), call.kinds[2], strict=True
        )
    )
    array = context.make_array(array_type)(context, builder, call.values[1])
    size = builder.mul(builder.sub(stop, first), builder.extract_value(array.strides, 1))
    cgutils.memset(builder, call.element(1, [n, first], [types.intp] * 2), size, 0)


def _pick(call: Call) -> Any:
    kind = kind_of(*call.kinds[1:])
    return call.builder.select(call.values[0], call.pack(1, kind), call.pack(2, kind))


width = Operation(lambda _: types.intp, lambda c: c.context.get_constant(types.intp, WIDTH))
load = Operation(lambda _, array, __: VecType(array.dtype), _load)
load_swapped = Operation(load.result, _load_swapped)
store = Operation(lambda *_: types.none, _store)
gather = Operation(lambda array, *_: VecType(array.dtype), _gather)
zero_rows = Operation(lambda *_: types.none, _zero_rows)
bits = Operation(lambda _: types.int64, lambda c: _bits(c, 0))
lowest_bit = Operation(
    lambda *_: types.int64, lambda c: c.builder.cttz(c.values[1], cgutils.true_bit)
)
first_where = Operation(
    lambda kind, _: kind.element,
    lambda c: c.builder.extract_element(c.values[0], c.builder.cttz(_bits(c, 1), cgutils.true_bit)),
)
last = Operation(
    lambda kind: kind.element, lambda c: c.builder.extract_element(c.values[0], I32(WIDTH - 1))
)
shift = Operation(lambda _, kind: kind, _shift)
store_where = Operation(lambda *_: types.none, _store_where)
broadcast = Operation(lambda _, value: kind_of(value), lambda c: c.pack(1, kind_of(c.kinds[1])))
where = Operation(lambda _, *choices: kind_of(*choices), _pick)
multiply_add = Operation(
    kind_of,
    lambda c: c.built_in("fmuladd.v8f32", FLOATS.vector, *(c.pack(k, FLOATS) for k in range(3))),
)
sqrt = Operation(kind_of, lambda c: c.built_in("sqrt.v8f32", FLOATS.vector, c.values[0]))
truncate = Operation(lambda _: INTEGERS, lambda c: c.builder.fptosi(c.values[0], INTEGERS.vector))
count = Operation(lambda _: types.int64, lambda c: c.builder.ctpop(_bits(c, 0)))

install(abs, Operation(kind_of, lambda c: c.built_in("fabs.v8f32", FLOATS.vector, c.values[0])))
for _name, _methods in {
    "add": ("fadd", "add"),
    "sub": ("fsub", "sub"),
    "mul": ("fmul", "mul"),
    "truediv": ("fdiv", ""),
    "and_": ("", "and_"),
    "or_": ("", "or_"),
}.items():
    install(getattr(operator, _name), _binary(*_methods))
for _name, _symbol in {
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
    "eq": "==",
    "ne": "!=",
}.items():
    install(getattr(operator, _name), _comparison(_symbol))
