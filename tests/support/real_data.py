"""Real logs, which live outside the repository. Tests that need them skip where they are absent."""

import json
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared" / "data"
WAYMO = Path.home() / ".cache" / "milemark" / "waymo"
MORE = WAYMO.with_name("more")
MORE_LIST = "../more-data/files.jsonl"

needs_more = pytest.mark.skipif(
    not (SHARED.exists() and MORE.exists()), reason=f"no further listed files in {MORE}"
)
needs_samples = pytest.mark.skipif(not SHARED.exists(), reason=f"no real samples in {SHARED}")
needs_waymo = pytest.mark.skipif(
    not (SHARED.exists() and WAYMO.exists()), reason=f"no listed Waymo scenes in {WAYMO}"
)


def listed(name):
    """The entries of a list of files with their independently measured figures."""
    path = SHARED / name
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
