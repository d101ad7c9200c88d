"""Putting a run's name, date and sources on its report.

A stage's output holds none of these, so that the same work gives the same bytes.
"""

from collections.abc import Mapping
from html import escape

STAMP_PLACE = "<!-- run -->"


def stamped(page: str, facts: Mapping[str, str]) -> str:
    rows = (
        f"<tr><th>{escape(name)}</th><td>{escape(text)}</td></tr>" for name, text in facts.items()
    )
    return page.replace(STAMP_PLACE, "".join(rows), 1)
