"""A run as text: the funnel of counts, the failures and the scores."""

from milemark.runner.funnel import failure_lines, funnel, score_lines, table, total_failed

__all__ = ["failure_lines", "funnel", "score_lines", "table", "total_failed"]
