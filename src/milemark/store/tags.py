"""The filter's manoeuvre tags: a row for each track that has any, in order of scene."""

from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

import pyarrow as pa

from milemark.base.tables import read_table, versioned

VERSION = 1
TAGS_FILE = "tags.parquet"
TRACK_TAGS = versioned(VERSION, scene=pa.string(), agent=pa.string(), tags=pa.list_(pa.string()))

SceneTags = dict[str, list[str]]  # by agent id


def read_tag_table(path: Path) -> pa.Table:
    return read_table(path, VERSION)


def read_tags(path: Path, scenes: Collection[str]) -> dict[str, SceneTags]:
    """Return the tags in some scenes, by scene. One with no tagged track has an empty entry."""
    tags: dict[str, SceneTags] = defaultdict(dict)
    if scenes:
        table = read_table(path, VERSION, filters=[("scene", "in", list(scenes))])
        for scene, agent, names in zip(*table.to_pydict().values(), strict=True):
            tags[scene][agent] = names
    return tags
