"""Choosing and drawing the scenes that the report shows."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc

from milemark.metrics.rows import SELF_PLAY, read_rows
from milemark.pipeline.driver_spec import DriverSpec
from milemark.sim.spec import WorldSpec
from milemark.store.scenes import SceneStore
from milemark.viz.page import Picture

SHOWN = 3  # typical scenes, and as many of the worst


def example_pictures(
    agents_file: Path, scenes_folder: Path, subject: DriverSpec
) -> dict[str, list[Picture]]:
    """Scenes rank by their agents' failures in self-play, and then by their mean score."""
    own = [("driver", "=", subject.name), ("mode", "=", SELF_PLAY)]
    table = read_rows(agents_file, filters=own)
    table = table.append_column("failed", pc.not_equal(table["outcome"], "success"))
    scenes = table.group_by("scene", use_threads=False).aggregate(
        [("failed", "sum"), ("score", "mean"), ("track", "list")]
    )
    ranked = sorted(
        scenes.to_pylist(), key=lambda row: (-row["failed_sum"], row["score_mean"], row["scene"])
    )
    if not ranked:
        return {}
    middle = max((len(ranked) - SHOWN) // 2, 0)
    store = SceneStore(scenes_folder)

    def picture(row: dict[str, Any]) -> Picture:
        scene = store.find([row["scene"]])[0].load()
        agents = [track.removeprefix(f"{scene.id}/") for track in row["track_list"]]
        return subject.picture(WorldSpec(scene, np.sort(scene.agents.index_of(agents))))

    groups = {
        "Typical scenes": ranked[middle : middle + SHOWN],
        "The worst scenes": ranked[: min(SHOWN, middle)],
    }
    return {title: [picture(row) for row in rows] for title, rows in groups.items()}
