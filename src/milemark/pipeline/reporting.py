"""The report of a run, from its stages' accounts and its scores."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from milemark.pipeline.output import Output
from milemark.viz.page import PAGE_FILE, Picture, render_page


def write_report(
    accounts: Iterable[Path],
    scores: Mapping[str, Any],
    pictures: Mapping[str, list[Picture]],
    out: Output,
) -> None:
    """`accounts` are the files in which the earlier stages told of themselves."""
    told = {path.parent.name: json.loads(path.read_bytes()) for path in accounts} | {
        out.stage: out.account()
    }
    (out.folder / PAGE_FILE).write_text(render_page(told, scores, pictures), encoding="utf-8")
