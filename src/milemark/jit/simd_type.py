"""Vectors as a Numba type, and how a function is given a meaning for them.

Numba's own vectoriser leaves loops of a few dozen items mostly scalar, and ours are all that short.
The vectors are generic, so LLVM maps them to AVX2, NEON or whatever the machine has.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.types.containers import BaseTuple
from numba.extending import lower_builtin, models, overload, register_model, type_callable

from milemark.jit.compiler import INLINED

WIDTH = 8
Function = TypeVar("Function", bound=Callable[..., Any])
I32, I64 = ir.IntType(32), ir.IntType(64)
_ELEMENTS = {types.float32: ir.FloatType(), types.int32: I32, types.boolean: ir.IntType(1)}


class VecType(types.Type):
    def __init__(self, element: Any) -> None:
        self.element, self.vector = element, ir.VectorType(_ELEMENTS[element], WIDTH)
        super().__init__(f"Vec({element})")


register_model(VecType)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.vector))
FLOATS, INTEGERS, MASK = map(VecType, _ELEMENTS)


class Call(NamedTuple):
    """One call that is being compiled."""

    context: Any
    builder: Any
    kinds: Any
    values: Any

    def pack(self, place: int, kind: VecType) -> Any:
        """Return an argument as a vector: a plain number fills one."""
        if isinstance(self.kinds[place], VecType):
            return self.values[place]
        number = self.context.cast(
            self.builder, self.values[place], self.kinds[place], kind.element
        )
        first = self.builder.insert_element(kind.vector(None), number, I32(0))
        return self.builder.shuffle_vector(first, first, INTEGERS.vector(None))

    def element(self, place: int, index: Any, index_types: Any) -> Any:
        """Return an element's address in the array argument at `place`. Missing indices are 0."""
        context, builder, array_type = self.context, self.builder, self.kinds[place]
        if array_type.layout != "C":
            raise TypeError(f"vectors need a contiguous array, not {array_type}")
        wide = [
            context.cast(builder, *pair, types.intp)
            for pair in zip(index, index_types, strict=True)
        ]
        wide += [context.get_constant(types.intp, 0)] * (array_type.ndim - len(wide))
        array = context.make_array(array_type)(context, builder, self.values[place])
        return cgutils.get_item_pointer(context, builder, array_type, array, wide)

    def address(self, place: int, kind: VecType) -> Any:
        """Return a vector's address in the array argument at `place`, by the next argument."""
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

    def compare(self, symbol: str, kind: VecType, a: Any, b: Any) -> Any:
        return (self.builder.fcmp_ordered if kind == FLOATS else self.builder.icmp_signed)(
            symbol, a, b
        )


class Operation(NamedTuple):
    result: Callable[..., Any]  # its type, from the arguments' types
    emit: Callable[[Call], Any]


def kind_of(*kinds: Any) -> VecType:
    """Return the type of the first vector among these, or of a vector of the first."""
    vectors = [kind for kind in kinds if isinstance(kind, VecType)]
    return vectors[0] if vectors else FLOATS if isinstance(kinds[0], types.Float) else INTEGERS


def install(function: Any, operation: Operation) -> None:
    """Have calls of `function` with a vector among their one to four arguments compile to this."""

    def typer(a: Any, b: Any = None, c: Any = None, d: Any = None) -> Any:
        kinds = [kind for kind in (a, b, c, d) if kind is not None]
        return (
            operation.result(*kinds) if any(isinstance(kind, VecType) for kind in kinds) else None
        )

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value = operation.emit(Call(context, builder, signature.args, values))
        return context.get_dummy_value() if signature.return_type == types.none else value

    type_callable(function)(lambda _: typer)
    for before in range(4):  # by the place of the last vector
        others = (types.Number, types.Boolean, BaseTuple)
        lower_builtin(function, *[types.Any] * before, VecType)(lower)
        for after in (*((kind,) for kind in others), (types.Number, types.Number)):
            lower_builtin(function, *[types.Any] * before, VecType, *after)(lower)
    lower_builtin(function, VecType, types.Array, BaseTuple)(lower)


def for_vectors(operation: Operation) -> Callable[[Function], Function]:
    """Compile a function as written for plain numbers, and as `operation` for vectors."""

    def register(function: Function) -> Function:
        install(function, operation)

        @overload(function, strict=False, jit_options=INLINED)  # type: ignore[untyped-decorator]
        def plain(*kinds: Any) -> Any:
            return None if any(isinstance(kind, VecType) for kind in kinds) else function

        return function

    return register
