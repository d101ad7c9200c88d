"""Counting the calls that would make the host wait for a GPU, in code that runs on the CPU."""

from collections import Counter
from contextlib import contextmanager

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

# Reading a tensor on the host, or making one from the host's values.
TRANSFERS = {"tolist", "numpy", "cpu", "tensor", "as_tensor"}
# Operators whose result, or its shape, only the device knows.
DATA_DEPENDENT = {"_local_scalar_dense", "nonzero", "masked_select", "_unique2", "equal"}


class Waits:
    """Stands in for a device. `counts` has each waiting call by name."""

    def __init__(self):
        self.counts = Counter()
        self._is_paused = False

    def note(self, name):
        if not self._is_paused:
            self.counts[name] += 1

    def ignoring(self, function):
        """Return a function whose own calls are not counted."""

        def uncounted(*arguments, **options):
            was_paused, self._is_paused = self._is_paused, True
            try:
                return function(*arguments, **options)
            finally:
                self._is_paused = was_paused

        return uncounted

    @contextmanager
    def counting(self):
        with _Functions(self), _Operators(self):
            yield self


class _Functions(TorchFunctionMode):
    def __init__(self, waits):
        super().__init__()
        self._waits = waits

    def __torch_function__(self, function, types, arguments=(), options=None):
        if function.__name__ in TRANSFERS:
            self._waits.note(function.__name__)
        return function(*arguments, **options or {})


class _Operators(TorchDispatchMode):
    def __init__(self, waits):
        super().__init__()
        self._waits = waits

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        name = operator.overloadpacket.__name__
        if name in DATA_DEPENDENT:
            self._waits.note(name)
        if name in ("index", "index_put_") and any(
            index is not None and index.dtype == torch.bool for index in arguments[1]
        ):
            self._waits.note("indexing by a mask")
        return operator(*arguments, **options or {})
