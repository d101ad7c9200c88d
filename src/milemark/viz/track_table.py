"""The viewer's table: every track and lost scene, to be filtered and read a page at a time."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from milemark.base.arrays import Array
from milemark.base.errors import MilemarkError
from milemark.filters.tags import TAGS
from milemark.ledger.accounting import read_ledger
from milemark.ledger.reasons import Unit
from milemark.metrics.rows import tag_flags
from milemark.store.tags import read_tag_table
from milemark.viz.results import Results, badness, outcome_text

PAGE_ROWS = 100
FAILURE, KEPT = "failure", "kept"  # as an outcome and a reason to filter by
NOT_COUNTED = "not_counted"  # as a tag of an exam's case
NOT_DRIVEN = -1
_COLUMNS = ["id", "parent", "reason", "detail"]


class Query(NamedTuple):
    """Empty text means any."""

    driver: str = ""
    mode: str = ""
    tag: str = ""
    outcome: str = ""
    reason: str = ""
    text: str = ""  # within the id
    unit: str = "track"  # or scene
    page: int = 0


class _Drives(NamedTuple):
    """One driver's rows in one mode, beside the table's N tracks."""

    rows: pa.Table
    row_of: Array  # [N], or NOT_DRIVEN
    failed: Array  # bool [N]
    order: Array  # [N]: the tracks, the worst first, and those that were not driven last


def _lost(ledger: Path, unit: Unit) -> pa.Table:
    return read_ledger(ledger, _COLUMNS, [("unit", "=", unit.value), ("outcome", "!=", "kept")])


def _with_reasons_from(tracks: pa.Table, key: str, lost: pa.Table) -> pa.Table:
    """Give the tracks that have no reason that of the row of `lost` whose id is their `key`."""
    found = lost.take(pc.index_in(tracks[key], lost["id"]))
    is_new = pc.and_(pc.is_null(tracks["reason"]), pc.is_valid(found["reason"]))
    changed = [pc.if_else(is_new, found[name], tracks[name]) for name in _COLUMNS[2:]]
    return pa.table([tracks["id"], tracks["parent"], *changed], _COLUMNS)


def clips_page(clips: Sequence[Mapping[str, str]], query: Query) -> dict[str, Any]:
    """Return a page of clips in the form of `TrackTable.page`. Their groups are their tags."""
    matches = [clip for clip in clips if query.text in clip["id"]]
    by_group = Counter(clip["group"] for clip in matches if clip["group"])
    found = [clip for clip in matches if query.tag in ("", clip["group"])]
    rows = [
        {
            "scene": c["id"],
            "agent": "",
            "below": c["detail"],
            "outcome": c["outcome"],
            "failed": True,
        }
        for c in found[query.page * PAGE_ROWS :][:PAGE_ROWS]
    ]
    by_tag = dict(by_group.most_common())
    return {"total": len(found), "pageRows": PAGE_ROWS, "rows": rows, "byTag": by_tag}


class TrackTable:
    """`ledgers` are by stage: the cache's, the filter's, and evaluate's if it has run."""

    def __init__(self, results: Results, ledgers: Mapping[str, Path], tags_file: Path) -> None:
        self._results = results
        tracks = read_ledger(ledgers["filter"], _COLUMNS, [("unit", "=", Unit.TRACK.value)])
        if "evaluate" in ledgers:
            tracks = _with_reasons_from(tracks, "id", _lost(ledgers["evaluate"], Unit.TRACK))
            tracks = _with_reasons_from(tracks, "parent", _lost(ledgers["evaluate"], Unit.SCENE))
        scenes = pa.concat_tables(_lost(ledgers[name], Unit.SCENE) for name in ("cache", "filter"))
        scenes = pa.table(
            [scenes["id"], scenes["id"], scenes["reason"], scenes["detail"]], _COLUMNS
        )
        self._table = pa.concat_tables([tracks.cast(scenes.schema), scenes]).combine_chunks()
        self._scene = self._table["parent"].combine_chunks().dictionary_encode().indices.to_numpy()
        self._reason = self._table["reason"].fill_null(KEPT)
        self.tags: dict[str, str] = dict(TAGS)  # with their rules
        self._tags = np.zeros((len(self._table), len(TAGS)), bool)
        if tags_file.exists():  # 0.1.0 wrote none
            tagged = read_tag_table(tags_file)
            ids = pc.binary_join_element_wise(tagged["scene"], tagged["agent"], "/")
            row = self._rows_among(ids)
            self._tags[row >= 0] = tag_flags(tagged["tags"])[row[row >= 0]]
        self._drives = lru_cache(maxsize=4)(self._find_drives)

    def tag_by_family(self, cases: Sequence[Mapping[str, Any]]) -> None:
        """Have an exam's families take the place of the tags."""
        self.tags = {case["family"]: "A family of the exam" for case in cases}
        self.tags[NOT_COUNTED] = "No reference manoeuvre passes it"
        flags = np.zeros((len(cases) + 1, len(self.tags)), bool)
        for own, case in zip(flags, cases, strict=False):
            own[list(self.tags).index(case["family"])], own[-1] = True, not case["passable"]
        ids = pa.array([case["id"] for case in cases])
        self._tags = flags[pc.index_in(self._table["parent"], ids).fill_null(-1).to_numpy()]
        self._tags[self._rows_among(self._results.rows["track"]) == NOT_DRIVEN] = False

    def _rows_among(self, ids: pa.ChunkedArray) -> Array:
        return pc.index_in(self._table["id"], ids).fill_null(NOT_DRIVEN).to_numpy()

    def _find_drives(self, driver: str, mode: str) -> _Drives:
        rows = self._results.rows_where(driver=driver, mode=mode)
        row_of = self._rows_among(rows["track"])
        failed = np.append(pc.not_equal(rows["outcome"], "success").to_numpy(), False)[row_of]
        driven = np.flatnonzero(row_of != NOT_DRIVEN)
        worst_first = driven[np.argsort(-badness(rows)[row_of[driven]], kind="stable")]
        order = np.concatenate([worst_first, np.flatnonzero(row_of == NOT_DRIVEN)])
        return _Drives(rows, row_of, failed, order)

    def reasons(self) -> dict[str, int]:
        counted = self._reason.value_counts().to_pylist()
        return {row["values"]: row["counts"] for row in counted}

    def _matches(self, query: Query, drives: _Drives) -> Array:
        """Return which tracks match all but the query's tag."""
        matches = np.ones(len(self._table), bool)
        if query.outcome == FAILURE:
            matches &= drives.failed
        elif query.outcome:
            has_it = pc.equal(drives.rows["outcome"], query.outcome).to_numpy()
            matches &= np.append(has_it, False)[drives.row_of]
        if query.reason:
            matches &= pc.equal(self._reason, query.reason).to_numpy()
        if query.text:
            matches &= pc.match_substring(self._table["id"], query.text).to_numpy()
        return matches

    def _row(self, index: int, drives: _Drives) -> dict[str, Any]:
        (own,) = self._table.slice(index, 1).to_pylist()
        row = {
            "scene": own["parent"],
            "agent": own["id"][len(own["parent"]) + 1 :],
            "tags": [
                tag for tag, has_it in zip(self.tags, self._tags[index], strict=True) if has_it
            ],
            "reason": own["reason"],
            "detail": own["detail"],
        }
        if drives.row_of[index] != NOT_DRIVEN:
            (drive,) = drives.rows.slice(drives.row_of[index], 1).to_pylist()
            failed = bool(drives.failed[index])
            row |= {"outcome": outcome_text(drive), "failed": failed, "score": drive["score"]}
        return row

    def page(self, query: Query) -> dict[str, Any]:
        """Return a page of the matching rows, the worst first, and how many have each tag.

        A scene's row is that of its worst matching track, with the counts of those that match.
        """
        if query.tag and query.tag not in self.tags:
            raise MilemarkError(f"There is no tag {query.tag!r}.")
        drives = self._drives(query.driver, query.mode)
        matches = self._matches(query, drives)
        by_tag = {
            tag: int(np.count_nonzero(has_it & matches))
            for tag, has_it in zip(self.tags, self._tags.T, strict=True)
        }
        if query.tag:
            matches &= self._tags[:, list(self.tags).index(query.tag)]
        found = tracks = drives.order[matches[drives.order]]
        if query.unit == "scene":
            found = tracks[np.sort(np.unique(self._scene[tracks], return_index=True)[1])]
        shown = found[query.page * PAGE_ROWS :][:PAGE_ROWS].tolist()
        rows = [self._row(index, drives) for index in shown]
        if query.unit == "scene":
            counts = np.bincount(self._scene[tracks])
            failures = np.bincount(self._scene[tracks], drives.failed[tracks])
            for row, scene in zip(rows, self._scene[shown], strict=True):
                row |= {"tracks": int(counts[scene]), "failures": int(failures[scene])}
        return {"total": len(found), "pageRows": PAGE_ROWS, "rows": rows, "byTag": by_tag}
