import numba
import numpy as np
import pytest

from milemark.jit.records import Flag, Float, Int, Long, dtype_of


class Row:
    seen: Flag
    speed: Float
    seed: Long
    count: Int


def test_each_field_has_its_declared_type_at_an_aligned_offset():
    assert dict(dtype_of(Row).fields) == {
        "seen": (np.dtype(bool), 0),
        "speed": (np.dtype("f4"), 4),
        "seed": (np.dtype("i8"), 8),
        "count": (np.dtype("i4"), 16),
    }
    assert dtype_of(Row).itemsize == 24


def test_a_kernel_writes_a_float_field_by_name_without_rounding_it():
    @numba.njit
    def halve(rows):
        rows[1].speed = 0.5

    rows = np.zeros(2, dtype_of(Row))
    halve(rows)
    assert rows["speed"].tolist() == [0, 0.5]


def test_a_field_without_a_width_is_refused_by_name():
    class Vague:
        speed: float

    with pytest.raises(TypeError, match=r"Vague\.speed must be a Float"):
        dtype_of(Vague)
