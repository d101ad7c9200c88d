"""Tables whose rows kernels read and write by field name.

A table is declared once, as a class with annotated fields. The class gives the NumPy dtype, and
tells a type checker what a row holds; it is never instantiated.
"""

from functools import cache
from typing import Annotated, Any, get_args, get_type_hints

import numpy as np

Float = Annotated[float, np.float32]
Int = Annotated[int, np.int32]
Long = Annotated[int, np.int64]
Flag = Annotated[bool, np.bool_]


@cache
def dtype_of(table: type) -> np.dtype[Any]:
    """Return the structured dtype of a table's rows."""
    fields = []
    for name, hint in get_type_hints(table, include_extras=True).items():
        if hint not in (Float, Int, Long, Flag):
            raise TypeError(f"{table.__name__}.{name} must be a Float, an Int, a Long or a Flag.")
        fields.append((name, get_args(hint)[1]))
    return np.dtype(fields, align=True)
