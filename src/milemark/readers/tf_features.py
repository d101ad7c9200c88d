"""The named lists of a `tf.train.Example`."""

from typing import NamedTuple

import numpy as np

from milemark.base.arrays import Array, starts
from milemark.readers.wire import FIXED32, VARINT, Messages, as_float

BYTES_LIST = 1
FLOAT_LIST = 2
INT64_LIST = 3


class Values(NamedTuple):
    """The content of N `Feature` messages."""

    kind: Array  # [N]: which list each holds; 0 for none
    numbers: dict[int, tuple[Array, Array]]  # by kind: all values, and offsets [N + 1] into them
    text: dict[int, bytes]  # by message: the last of its bytes values

    def of(self, index: int) -> Array | bytes:
        if self.kind[index] not in self.numbers:
            return self.text.get(index, b"")
        values, start = self.numbers[self.kind[index]]
        return values[start[index] : start[index + 1]]


def feature_values(features: Messages) -> Values:
    kind, lists = features.one_of(BYTES_LIST, FLOAT_LIST, INT64_LIST)
    floats = lists[FLOAT_LIST].numbers(1, FIXED32)
    integers = lists[INT64_LIST].numbers(1, VARINT)
    numbers = {
        which: (values, starts(np.bincount(owner, minlength=features.count)))
        for which, owner, values in (
            (FLOAT_LIST, floats.owner, as_float(floats.bits)),
            (INT64_LIST, integers.owner, integers.bits),
        )
    }
    return Values(kind, numbers, lists[BYTES_LIST].strings(1))


def example_features(example: Messages) -> dict[bytes, Array | bytes]:
    entries = example.singular(1).repeated(1)
    values = feature_values(entries.singular(2))
    return {key: values.of(index) for index, key in entries.strings(1).items()}
