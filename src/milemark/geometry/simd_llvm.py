"""Packs as LLVM vectors: the Numba type and the code behind `simd.py`.

Numba's own vectoriser leaves loops of a few dozen items mostly scalar, and ours are all that short.
The vectors are generic, so LLVM maps them to AVX2, NEON or whatever the machine has.
"""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.types.containers import BaseTuple
from numba.extending import (
    intrinsic,
    lower_builtin,
    models,
    overload,
    register_model,
    type_callable,
)

WIDTH = 8
Function = TypeVar("Function", bound=Callable[..., Any])
_I32 = ir.IntType(32)
_ELEMENTS = {types.float32: ir.FloatType(), types.int32: _I32, types.boolean: ir.IntType(1)}
# For each mask of 8 bits: the places of its set bits, first.
_CHOSEN = np.argsort(np.arange(256)[:, None] >> np.arange(WIDTH) & 1 == 0, kind="stable").astype(
    np.int32
)


class PackType(types.Type):
    def __init__(self, element: Any) -> None:
        self.element, self.vector = element, ir.VectorType(_ELEMENTS[element], WIDTH)
        super().__init__(f"Pack({element})")


register_model(PackType)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.vector))
FLOATS, INTEGERS, MASK = map(PackType, _ELEMENTS)


class Call(NamedTuple):
    """One call that is being compiled."""

    context: Any
    builder: Any
    kinds: Any
    values: Any

    def pack(self, place: int, kind: PackType) -> Any:
        """An argument as a pack: a plain number fills one."""
        if isinstance(self.kinds[place], PackType):
            return self.values[place]
        number = self.context.cast(
            self.builder, self.values[place], self.kinds[place], kind.element
        )
        first = self.builder.insert_element(kind.vector(None), number, _I32(0))
        return self.builder.shuffle_vector(first, first, INTEGERS.vector(None))

    def element(self, place: int, index: Any, index_types: Any) -> Any:
        """The address of an element of the array argument at `place`. Missing indices are 0."""
        context, builder, array_type = self.context, self.builder, self.kinds[place]
        if array_type.layout != "C":
            raise TypeError(f"packs need a contiguous array, not {array_type}")
        wide = [
            context.cast(builder, *pair, types.intp)
            for pair in zip(index, index_types, strict=True)
        ]
        wide += [context.get_constant(types.intp, 0)] * (array_type.ndim - len(wide))
        array = context.make_array(array_type)(context, builder, self.values[place])
        return cgutils.get_item_pointer(context, builder, array_type, array, wide)

    def address(self, place: int, kind: PackType) -> Any:
        """Of the pack in the array argument at `place`, at the index argument that follows it."""
        if self.kinds[place].dtype != kind.element:
            raise TypeError(f"{kind} does not fit {self.kinds[place]}")
        index = cgutils.unpack_tuple(self.builder, self.values[place + 1])
        return self.builder.bitcast(
            self.element(place, index, self.kinds[place + 1]), kind.vector.as_pointer()
        )

    def built_in(self, name: str, result: Any, *values: Any) -> Any:
        function = cgutils.get_or_insert_function(
            self.builder.module, ir.FunctionType(result, [v.type for v in values]), f"llvm.{name}"
        )
        return self.builder.call(function, values)

    def compare(self, symbol: str, kind: PackType, a: Any, b: Any) -> Any:
        return (self.builder.fcmp_ordered if kind == FLOATS else self.builder.icmp_signed)(
            symbol, a, b
        )


class Operation(NamedTuple):
    result: Callable[..., Any]  # its type, from the arguments' types
    emit: Callable[[Call], Any]


def _kind(*kinds: Any) -> PackType:
    """The type of the first pack among these, or of a pack of the first."""
    packs = [kind for kind in kinds if isinstance(kind, PackType)]
    return packs[0] if packs else FLOATS if isinstance(kinds[0], types.Float) else INTEGERS


def _install(function: Any, operation: Operation) -> None:
    """Have calls of `function` with a pack among their one to four arguments compile to this."""

    def typer(a: Any, b: Any = None, c: Any = None, d: Any = None) -> Any:
        kinds = [kind for kind in (a, b, c, d) if kind is not None]
        return (
            operation.result(*kinds) if any(isinstance(kind, PackType) for kind in kinds) else None
        )

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value = operation.emit(Call(context, builder, signature.args, values))
        return context.get_dummy_value() if signature.return_type == types.none else value

    type_callable(function)(lambda _: typer)
    for before in range(4):  # by the place of the last pack
        others = (types.Number, types.Boolean, BaseTuple)
        lower_builtin(function, *[types.Any] * before, PackType)(lower)
        for after in (*((kind,) for kind in others), (types.Number, types.Number)):
            lower_builtin(function, *[types.Any] * before, PackType, *after)(lower)
    lower_builtin(function, PackType, types.Array, BaseTuple)(lower)


def for_packs(operation: Operation) -> Callable[[Function], Function]:
    """Compile a function as written for plain numbers, and as `operation` for packs."""

    def register(function: Function) -> Function:
        _install(function, operation)

        @overload(function, strict=False, jit_options={"forceinline": True})  # type: ignore[untyped-decorator]
        def plain(*kinds: Any) -> Any:
            return None if any(isinstance(kind, PackType) for kind in kinds) else function

        return function

    return register


@intrinsic  # type: ignore[untyped-decorator]
def _ramp(_: Any) -> Any:
    return INTEGERS(), lambda *_: INTEGERS.vector(list(range(WIDTH)))


full_ramp: Callable[[], Any] = _ramp


def _binary(for_floats: str, for_integers: str) -> Operation:
    def emit(call: Call) -> Any:
        kind = _kind(*call.kinds)
        method = getattr(call.builder, for_floats if kind == FLOATS else for_integers)
        return method(call.pack(0, kind), call.pack(1, kind))

    return Operation(_kind, emit)


def _comparison(symbol: str) -> Operation:
    def emit(call: Call) -> Any:
        kind = _kind(*call.kinds)
        return call.compare(symbol, kind, call.pack(0, kind), call.pack(1, kind))

    return Operation(lambda *_: MASK, emit)


def chooser(symbol: str) -> Operation:
    def emit(call: Call) -> Any:
        kind = _kind(*call.kinds)
        a, b = call.pack(0, kind), call.pack(1, kind)
        return call.builder.select(call.compare(symbol, kind, a, b), a, b)

    return Operation(_kind, emit)


def reducer(name: str) -> Operation:
    return Operation(
        lambda _: types.int32,
        lambda c: c.built_in(f"vector.reduce.{name}.v8i32", _I32, c.values[0]),
    )


def _bits(call: Call, place: int) -> Any:
    return call.builder.zext(
        call.builder.bitcast(call.values[place], ir.IntType(WIDTH)), ir.IntType(64)
    )


def _store_where(call: Call) -> None:
    builder, kind = call.builder, call.kinds[2]
    table = cgutils.global_constant(
        builder,
        "milemark.chosen",
        ir.Constant.literal_array([INTEGERS.vector(row) for row in _CHOSEN.tolist()]),
    )
    places, result = builder.load(builder.gep(table, [_I32(0), _bits(call, 3)])), kind.vector(None)
    if "+avx2" in call.context.codegen().magic_tuple()[2]:
        result = call.built_in("x86.avx2.permd", kind.vector, call.values[2], places)
    else:
        for place in map(_I32, range(WIDTH)):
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
    """As eight loads, which on most CPUs are quicker than the instruction for it."""
    builder, kind = call.builder, PackType(call.kinds[0].dtype)
    row = call.element(0, [call.values[1]], [call.kinds[1]])
    result = kind.vector(None)
    for place in map(_I32, range(WIDTH)):
        column = builder.zext(builder.extract_element(call.values[2], place), ir.IntType(64))
        result = builder.insert_element(result, builder.load(builder.gep(row, [column])), place)
    return result


def _store_rows(call: Call) -> None:
    """An 8 x 8 transpose: three rounds of shuffles that mostly stay within a register's halves."""
    builder, packs = (
        call.builder,
        [call.values[2], *cgutils.unpack_tuple(call.builder, call.values[3])],
    )
    for distance, low, high in (
        (1, [0, 8, 1, 9, 4, 12, 5, 13], [2, 10, 3, 11, 6, 14, 7, 15]),
        (2, [0, 1, 8, 9, 4, 5, 12, 13], [2, 3, 10, 11, 6, 7, 14, 15]),
        (4, [0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7, 12, 13, 14, 15]),
    ):
        for a in (a for a in range(WIDTH) if not a & distance):
            pair = packs[a], packs[a + distance]
            packs[a], packs[a + distance] = (
                builder.shuffle_vector(*pair, INTEGERS.vector(p)) for p in (low, high)
            )
    first = call.address(0, FLOATS)
    for row, pack in zip((0, 2, 1, 3, 4, 6, 5, 7), packs, strict=True):
        builder.store(pack, builder.gep(first, [_I32(row)]), align=4)


def _pick(call: Call) -> Any:
    kind = _kind(*call.kinds[1:])
    return call.builder.select(call.values[0], call.pack(1, kind), call.pack(2, kind))


width = Operation(lambda _: types.intp, lambda c: c.context.get_constant(types.intp, WIDTH))
load = Operation(
    lambda _, array, __: PackType(array.dtype),
    lambda c: c.builder.load(c.address(1, PackType(c.kinds[1].dtype)), align=4),
)
store = Operation(lambda *_: types.none, _store)
gather = Operation(lambda array, *_: PackType(array.dtype), _gather)
store_rows = Operation(lambda *_: types.none, _store_rows)
store_where = Operation(lambda *_: types.none, _store_where)
spread = Operation(lambda _, value: _kind(value), lambda c: c.pack(1, _kind(c.kinds[1])))
pick = Operation(lambda _, *choices: _kind(*choices), _pick)
root = Operation(_kind, lambda c: c.built_in("sqrt.v8f32", FLOATS.vector, c.values[0]))
truncate = Operation(lambda _: INTEGERS, lambda c: c.builder.fptosi(c.values[0], INTEGERS.vector))
count = Operation(lambda _: types.int64, lambda c: c.builder.ctpop(_bits(c, 0)))

_install(abs, Operation(_kind, lambda c: c.built_in("fabs.v8f32", FLOATS.vector, c.values[0])))
for _name, _methods in {
    "add": ("fadd", "add"),
    "sub": ("fsub", "sub"),
    "mul": ("fmul", "mul"),
    "truediv": ("fdiv", ""),
    "and_": ("", "and_"),
    "or_": ("", "or_"),
}.items():
    _install(getattr(operator, _name), _binary(*_methods))
for _name, _symbol in {
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
    "eq": "==",
    "ne": "!=",
}.items():
    _install(getattr(operator, _name), _comparison(_symbol))
