"""Loading a pickle of plain containers and numeric arrays, without running anything that it names.

No name in a pickle is ever imported. Each allowed one stands for an inert class of this module, so
not even NumPy is handed a state to restore. An array stays as its bytes until it is asked for.
"""

import io
import pickle
import pickletools
from collections.abc import Sequence
from typing import Any

import numpy as np

from milemark.base.arrays import Array
from milemark.jit.compiler import compiled
from milemark.ledger.reasons import Reason
from milemark.readers.problems import MAX_SCENE_BYTES, BadInput, check_limit, malformed

# A pass over a pickle's opcodes that finds what would hurt the unpickler itself. Without naming
# anything, a few bytes can have it reserve gigabytes for a string or for its memo, or hash a tuple
# so deep or so repeated that it overflows the C stack or never ends.

MAX_OPCODES = 20_000_000
MAX_TUPLE_ITEMS = 20_000  # in a tuple, with those of the tuples within it

_SOUND, _CUT_OFF, _GARBLED, _TOO_LARGE = range(4)
# What an opcode does, beyond taking items off the stack and putting new ones on it.
_UNKNOWN, _PLAIN, _MARK, _TUPLE, _PUT, _MEMOIZE, _GET, _DUP, _STOP = range(9)
_ACTIONS = {
    "MARK": _MARK,
    "MEMOIZE": _MEMOIZE,
    "DUP": _DUP,
    "STOP": _STOP,
    **dict.fromkeys(("TUPLE", "TUPLE1", "TUPLE2", "TUPLE3"), _TUPLE),
    **dict.fromkeys(("BINPUT", "LONG_BINPUT"), _PUT),
    **dict.fromkeys(("BINGET", "LONG_BINGET"), _GET),
    # Protocol 0's memo, and objects from outside the pickle.
    **dict.fromkeys(("PUT", "GET", "PERSID", "BINPERSID", "EXT1", "EXT2", "EXT4"), _UNKNOWN),
    **dict.fromkeys(("NEXT_BUFFER", "READONLY_BUFFER", "POP_MARK", "POP"), _UNKNOWN),
}
_LENGTH_BYTES = {
    pickletools.TAKEN_FROM_ARGUMENT1: 1,
    pickletools.TAKEN_FROM_ARGUMENT4: 4,
    pickletools.TAKEN_FROM_ARGUMENT4U: 4,
    pickletools.TAKEN_FROM_ARGUMENT8U: 8,
}


def _opcode_table() -> Array:
    """Return [256, 7]; the columns are unpacked at the top of `_scan`'s loop."""
    table = np.zeros((256, 7), np.int64)
    for opcode in pickletools.opcodes:
        size = opcode.arg.n if opcode.arg else 0
        to_mark = pickletools.markobject in opcode.stack_before
        table[ord(opcode.code)] = (
            _ACTIONS.get(opcode.name, _PLAIN),
            _LENGTH_BYTES.get(size, max(size, 0)),
            size in _LENGTH_BYTES,
            (size == pickletools.UP_TO_NEWLINE) * (1 + (opcode.name in ("GLOBAL", "INST"))),
            to_mark,
            len(opcode.stack_before) - 2 * to_mark,
            len(opcode.stack_after),
        )
    return table


_OPCODES = _opcode_table()


@compiled
def _scan(data: Array, table: Array, stack: Array, memo: Array) -> int:
    """Follow the stack, on which a mark is 0, a tuple is its count of items and all else is 1."""
    at = 0
    top = 0
    remembered = 0
    for _ in range(len(stack) - 2):
        if at >= len(data):
            return _CUT_OFF
        code = data[at]
        action = table[code, 0]
        width = table[code, 1]  # bytes of its argument
        is_length = table[code, 2]  # whether as many bytes follow
        lines = table[code, 3]  # of text that follow
        to_mark = table[code, 4]  # whether it takes all items down to a mark
        pops = table[code, 5]
        accel_actions = table[code, 6]
        at += 1 + width
        if at > len(data):
            return _CUT_OFF
        argument = 0
        for byte in range(width):
            argument = argument << 8 | data[at - 1 - byte]
        if is_length:
            if not 0 <= argument <= len(data) - at:
                return _CUT_OFF
            at += argument
        while lines and at < len(data):
            lines -= data[at] == 10
            at += 1

        items = 1
        if action == _STOP:
            return _SOUND
        if action == _UNKNOWN or (top == 0 and action in (_PUT, _MEMOIZE, _DUP)):
            return _GARBLED
        if action in (_PUT, _MEMOIZE):
            if action == _PUT and argument != remembered:  # a pickler numbers its memo in order
                return _GARBLED
            memo[remembered] = stack[top - 1]
            remembered += 1
            continue
        if action == _DUP:
            stack[top] = stack[top - 1]
            top += 1
            continue
        if to_mark:
            while top and stack[top - 1]:
                top -= 1
                items += stack[top]
            pops += 1
        if pops > top:
            return _GARBLED
        for _ in range(pops):
            top -= 1
            items += stack[top]
        if action == _GET:
            if argument >= remembered:
                return _GARBLED
            stack[top] = memo[argument]
        elif action == _TUPLE:
            if items > MAX_TUPLE_ITEMS:
                return _TOO_LARGE
            stack[top] = items
        elif not pops or stack[top] == 0:
            stack[top] = action != _MARK
        # Otherwise the result counts as its first operand, which may be what is left in place.
        top += accel_actions
    return _TOO_LARGE


def check_bounds(content: bytes) -> None:
    """Raise unless a pickle is whole, and has none of the forms that exhaust the unpickler."""
    room = min(len(content), MAX_OPCODES) + 3  # pages that are never written cost nothing
    data = np.frombuffer(content, np.uint8)
    verdict = _scan(data, _OPCODES, np.empty(room, np.int32), np.empty(room, np.int32))
    if verdict == _CUT_OFF:
        raise BadInput(Reason.TRUNCATED, f"the pickle is cut off after {len(content):,} bytes")
    if verdict == _GARBLED:
        raise malformed("it is not a sound pickle of protocol 2 or later")
    if verdict == _TOO_LARGE:
        detail = f"over {MAX_OPCODES:,} opcodes, or a tuple of over {MAX_TUPLE_ITEMS:,} items"
        raise BadInput(Reason.TOO_LARGE, f"the pickle has {detail}")


_NUMERIC = {"b1", "f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"}


def _raw(content: bytes | str) -> bytes:
    return content.encode("latin1") if isinstance(content, str) else content


class _Inert:
    """Ignores any state. Having this method keeps a pickle from setting the class's attributes."""

    __slots__ = ()

    def __setstate__(self, state: object) -> None:
        pass


class _Mapping(_Inert, dict[Any, Any]):
    def __init__(self, *_default_factory: object) -> None:
        pass


class _DataType:
    __slots__ = ("code", "order")

    def __init__(self, code: str, *_flags: object) -> None:
        self.code = code
        self.order = "="

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.order = state[1]

    def resolve(self) -> np.dtype[Any]:
        is_text = self.code[0] == "U" and self.code[1:].isdecimal()
        if not (self.code in _NUMERIC or is_text) or self.order not in ("<", ">", "=", "|"):
            raise ValueError(f"an array has the type {self.code[:20]}, and not numbers or text")
        return np.dtype(self.order + self.code)


class PickledArray:
    """An array as pickled. `state` is version, shape, data type, layout and content.

    The layout is true for Fortran's order, or is the permutation to apply to the stored axes.
    """

    __slots__ = ("state",)

    def __init__(self, *_placeholders: object) -> None:
        pass

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.state = state

    def load(self) -> Array:
        _, shape, dtype, layout, content = self.state
        flat = np.frombuffer(_raw(content), dtype.resolve())
        if isinstance(layout, tuple):
            return flat.reshape(shape).transpose(layout)
        return flat.reshape(shape, order="F" if layout else "C")


class _BufferedArray(PickledArray):
    """Protocol 5 gives an array's state as arguments, and the axes' order if it is transposed."""

    def __init__(
        self, content: bytes, dtype: _DataType, shape: object, order: str, axes: object = None
    ) -> None:
        self.state = (1, shape, dtype, axes if order == "K" else order == "F", content)


class _Scalar(_Inert):
    def __new__(cls, dtype: _DataType, content: bytes) -> Any:
        check_limit(len(content), 1024, "bytes in one NumPy scalar")
        return np.frombuffer(_raw(content), dtype.resolve()).item() if content else ""


class _Bytes(_Inert):
    """Protocol 2 spells bytes as text. It stays text until used, lest one be copied without end."""

    def __new__(cls, text: str = "", _encoding: str = "") -> Any:
        return text


class _Set(_Inert):
    """Protocol 2 spells a set as a call. Scenes have them only in summaries, which are not read."""

    def __init__(self, _items: object) -> None:
        pass


_STAND_INS: dict[tuple[str, str], type] = {
    ("numpy", "ndarray"): _Inert,
    ("numpy", "dtype"): _DataType,
    ("numpy.core.multiarray", "_reconstruct"): PickledArray,
    ("numpy.core.multiarray", "scalar"): _Scalar,
    ("numpy.core.numeric", "_frombuffer"): _BufferedArray,
    ("collections", "defaultdict"): _Mapping,
    ("collections", "OrderedDict"): _Mapping,
    ("metadrive.scenario.scenario_description", "ScenarioDescription"): _Mapping,
    ("_codecs", "encode"): _Bytes,
    ("builtins", "bytes"): _Bytes,
    ("builtins", "set"): _Set,
    **{("builtins", factory): _Inert for factory in ("int", "long", "float", "list", "dict")},
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        spelling = module.replace("numpy._core", "numpy.core").replace("__builtin__", "builtins")
        if (spelling, name) not in _STAND_INS:
            raise malformed(
                f"the pickle names {f'{module}.{name}'[:100]!r}; "
                "only arrays and plain containers are loaded"
            )
        return _STAND_INS[spelling, name]


def load(content: bytes) -> Any:
    """Return the pickled object, with a `PickledArray` in place of each array."""
    check_bounds(content)
    try:
        return _Unpickler(io.BytesIO(content)).load()
    except BadInput:
        raise
    except Exception as error:  # the pickle module raises nearly any kind for bad data
        raise malformed(f"it is not a sound pickle: {str(error)[:200]}") from error


def as_array(value: Any) -> Array:
    """Return a pickled array, a list of numbers or a list of such rows as an array."""
    if isinstance(value, PickledArray):
        return value.load()
    if isinstance(value, np.ndarray):
        return value
    if len(value) and isinstance(value[0], list | tuple | PickledArray):
        rows = [row.load() if isinstance(row, PickledArray) else row for row in value]
        check_limit(sum(map(len, rows)) * 8, MAX_SCENE_BYTES, "bytes in one list")
        return np.array([[float(number) for number in row] for row in rows])
    return np.array([float(number) for number in value])


def as_row(point: Any) -> Any:
    """Return a pickled point [n] as a pickled table [1, n]."""
    if not isinstance(point, PickledArray):
        return [point]
    _, shape, dtype, _, content = point.state
    return _BufferedArray(content, dtype, (1, *shape), "C")


def joined(values: Sequence[Any]) -> tuple[Array, list[int]] | None:
    """Return arrays of one type and row shape end to end, and their lengths; else None.

    This joins their bytes, which is several times quicker than making each array first.
    """
    if not values or not set(map(type, values)) <= {PickledArray, _BufferedArray}:
        return None
    _, shapes, dtypes, layouts, contents = zip(*[value.state for value in values], strict=True)
    rows = {shape[1:] for shape in set(shapes)}
    types = {dtype.resolve() for dtype in set(dtypes)}
    if len(rows) > 1 or len(types) > 1 or any(layouts):
        return None
    check_limit(sum(map(len, contents)), MAX_SCENE_BYTES, "bytes of arrays")
    lengths = [shape[0] for shape in shapes]
    if min(lengths) < 0:
        raise ValueError("an array has a negative length")
    parts = map(_raw, contents) if isinstance(contents[0], str) else contents
    array = np.frombuffer(b"".join(parts), types.pop())
    return array.reshape(sum(lengths), *rows.pop()), lengths
