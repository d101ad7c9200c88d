"""A reader for CSV files of tracks. Copy it into a workspace, and set cache.readers=[csv_reader].

Each `*.tracks.csv` is one scene, with the columns agent, step, x, y, heading and speed.
"""

import csv
from pathlib import Path

import numpy as np

import milemark


def count(path: Path) -> int:
    return int(path.name.endswith(".tracks.csv"))


def read(path: Path, index: int) -> milemark.Scene:
    with path.open(newline="", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    agents = sorted({row["agent"] for row in rows})
    states = np.zeros((len(agents), max(int(row["step"]) for row in rows) + 1, 4))
    valid = np.zeros(states.shape[:2], bool)
    for row in rows:
        at = agents.index(row["agent"]), int(row["step"])
        states[at], valid[at] = [float(row[name]) for name in ("x", "y", "heading", "speed")], True
    heading, speed = states[..., 2], states[..., 3]
    return milemark.build_scene(
        "",  # no id of its own, so it is named by its content
        position=states[..., :2],
        heading=heading,
        velocity=np.stack([speed * np.cos(heading), speed * np.sin(heading)], axis=-1),
        valid=valid,
        size=(4.5, 1.9),
        agent_ids=agents,
        assumed_sizes=True,
    )
