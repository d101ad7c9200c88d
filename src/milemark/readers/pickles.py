"""Loading a pickle of plain containers and numeric arrays, without running anything that it names.

No name in a pickle is ever imported. Each allowed one stands for an inert class of this module, so
not even NumPy is handed a state to restore. An array stays as its bytes until it is asked for.
"""

import io
import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np

from milemark.base.arrays import Array
from milemark.readers.pickle_bounds import check_bounds
from milemark.readers.problems import MAX_SCENE_BYTES, BadInput, check_limit, malformed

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
