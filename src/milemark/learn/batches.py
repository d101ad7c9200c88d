"""Shuffled batches of steps from episode shards, in bounded memory."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from milemark.base.arrays import owners, starts
from milemark.base.errors import MilemarkError
from milemark.store.episodes import EpisodeStore

# From a shard's columns by name, to flat inputs and actions.
Convert = Callable[[Mapping[str, Tensor]], tuple[Tensor, Tensor]]

SAMPLE_STEPS = 50_000
POOL_VALUES = 64_000_000  # float32 inputs that are shuffled together: 256 MB, or one shard


class Batch(NamedTuple):
    inputs: Tensor  # [B, inputs]
    actions: Tensor  # [B, 2]
    episode: Tensor  # [B], an index into `StepBatches.ids`


class StepBatches:
    """Every step of every episode once per pass. No remainder is thrown away."""

    def __init__(
        self,
        store: EpisodeStore,
        columns: Sequence[str],
        convert: Convert,
        batch_size: int,
        device: torch.device | None = None,
    ) -> None:
        self._store, self._columns, self._convert = store, columns, convert
        self._batch_size, self._device = batch_size, device
        listed = list(store.shards(columns=()))
        self.ids = [episode for shard in listed for episode in shard.ids]
        self._first_episode = starts([len(shard.ids) for shard in listed])
        self.episode_steps: list[int] = [n for shard in listed for n in shard.steps.tolist()]
        self._steps = [int(shard.steps.sum()) for shard in listed]
        if not sum(self._steps):
            raise MilemarkError("train was given no steps: the episode shards are empty.")
        # Shards are dealt to pools in turn, so that each pool draws on the whole corpus.
        values = sum(self._steps) * self._load(0).inputs.shape[1]
        pools = min(len(store), -(-values // POOL_VALUES))
        self._pools = [range(first, len(store), pools) for first in range(pools)]
        self._held: tuple[range, Batch] | None = None

    def __len__(self) -> int:
        """Batches in one pass."""
        sizes = (sum(self._steps[shard] for shard in pool) for pool in self._pools)
        return sum(-(-size // self._batch_size) for size in sizes)

    @property
    def pool_count(self) -> int:
        return len(self._pools)

    def passes(self, random: torch.Generator) -> Iterator[Batch]:
        """Without end. It cannot spin, since a store without steps was refused."""
        while True:
            for number in torch.randperm(len(self._pools), generator=random).tolist():
                pool = self.pool(number)
                order = torch.randperm(len(pool.episode), generator=random).to(self._device)
                for rows in order.split(self._batch_size):  # type: ignore[no-untyped-call]
                    yield Batch(*(column.index_select(0, rows) for column in pool))

    def sample(self) -> Batch:
        """Steps from across the corpus, for statistics."""
        pool = self.pool(0)
        return Batch(*(column[:: max(1, len(column) // SAMPLE_STEPS)] for column in pool))

    def pool(self, number: int) -> Batch:
        shards = self._pools[number]
        if self._held is None or self._held[0] != shards:
            self._held = None  # free the old pool before loading the next
            columns = zip(*map(self._load, shards), strict=True)
            self._held = shards, Batch(*(torch.cat(parts).to(self._device) for parts in columns))
        return self._held[1]

    def _load(self, number: int) -> Batch:
        shard = self._store.shard(number, self._columns)
        columns = {name: torch.from_numpy(np.array(a)) for name, a in shard.columns.items()}
        episode = self._first_episode[number] + owners(starts(shard.steps))
        return Batch(*self._convert(columns), torch.from_numpy(episode))
