"""The report of a run, from its stages' accounts and its scores."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from milemark.pipeline.output import Output
from milemark.viz.report import PAGE_FILE, render_page


def read_accounts(files: Iterable[Path]) -> dict[str, Any]:
    """Return, by stage, what the earlier stages told of themselves in these files."""
    return {path.parent.name: json.loads(path.read_bytes()) for path in files}


def write_report(
    accounts: Mapping[str, Any], scores: Mapping[str, Any], out: Output, **driving: Any
) -> None:
    """`driving` is what `render_page` takes of a driver."""
    page = render_page({**accounts, out.stage: out.account()}, scores, **driving)
    (out.folder / PAGE_FILE).write_text(page, encoding="utf-8")
