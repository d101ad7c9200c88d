"""Samples that were read together, and that PyTorch's collation passes on without a copy."""

from collections import UserDict
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from torch.utils.data import default_collate
from torch.utils.data._utils.collate import default_collate_fn_map


class BatchedSample(UserDict[str, Any]):
    """One row of a collated batch. It becomes a dict of its own when it is first looked at."""

    def __init__(self, batch: dict[str, Any], row: int) -> None:
        self.batch, self.row = batch, row

    @cached_property
    def data(self) -> dict[str, Any]:  # type: ignore[override]
        sample = {name: values[self.row] for name, values in self.batch.items()}
        return sample | {"step": int(sample["step"])}

    def copy(self) -> dict[str, Any]:  # type: ignore[override]
        return dict(self.data)

    def __copy__(self) -> dict[str, Any]:  # type: ignore[override]
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self.data,)

    def __or__(self, other: Any) -> Any:
        return self.data | dict(other)

    def __ror__(self, other: Any) -> Any:
        return dict(other) | self.data


def _collate(samples: Sequence[Any], **_: Any) -> Any:
    batch = samples[0].batch
    is_whole = len(samples) == len(batch["step"]) and all(
        isinstance(sample, BatchedSample)
        and sample.batch is batch
        and sample.row == row
        and "data" not in vars(sample)  # whoever has looked at it may have changed it
        for row, sample in enumerate(samples)
    )
    return dict(batch) if is_whole else default_collate([dict(sample) for sample in samples])


# PyTorch documents this table as the way to extend `default_collate`.
default_collate_fn_map[BatchedSample] = _collate
