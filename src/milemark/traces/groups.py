"""Split groups of traces: episodes with the same inputs and actions, which stay on one side.

They are told by value. The bytes of two such records may differ, in the order of their keys, in
their context or in their rewards.
"""

import hashlib
from itertools import pairwise

import numpy as np

from milemark.base.arrays import Array, starts
from milemark.filters.splits import Split, assign_splits
from milemark.store.episodes import Episodes
from milemark.traces.schema import TraceSchema


def group_keys(shard: Episodes, schema: TraceSchema) -> Array:
    """Return int64 [episodes]: a hash of each one's inputs and actions."""
    columns = [shard.columns[key] for key in (*schema.inputs, schema.action)]
    words = [column.reshape(len(column), -1).view(np.uint32) for column in columns]
    table = np.concatenate(words, axis=1)
    digests = [
        hashlib.sha256(table[first:stop].data).digest()[:8]
        for first, stop in pairwise(starts(shard.steps).tolist())
    ]
    return np.frombuffer(b"".join(digests), "<i8")


def split_by_share(groups: Array, record_hashes: list[str], validation_share: float) -> list[Split]:
    """Return each episode's side. A group's name, which decides it, is its lowest record hash."""
    keys = groups.tolist()
    name_of: dict[int, str] = {}
    for key, record_hash in zip(keys, record_hashes, strict=True):
        name_of[key] = min(record_hash, name_of.get(key, record_hash))
    names = set(name_of.values())
    split_of = assign_splits(names, names, names, validation_share)
    return [split_of[name_of[key]] for key in keys]
