"""The viewer's table: every track and scene, to be filtered and read a page at a time."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache, partial
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from milemark.base.arrays import Array
from milemark.filters.tags import TAGS
from milemark.ledger.accounting import read_ledger
from milemark.ledger.reasons import Reason, Unit
from milemark.metrics.rows import tag_flags
from milemark.store.tags import read_tag_table
from milemark.viz.labels import reason_in_words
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
    reason: str = ""  # a key of `TrackTable.reasons`
    text: str = ""  # within the id
    unit: str = "track"  # or scene
    page: int = 0


class _Listing(NamedTuple):
    """N tracks of a ledger, beside one driver's rows in one mode."""

    tracks: pa.Table  # of _COLUMNS
    scenes: pa.DictionaryArray  # [N]
    tags: Array  # bool [N, tags]
    rows: pa.Table
    row_of: Array  # [N], or NOT_DRIVEN
    failed: Array  # bool [N]
    order: Array  # [N]: the tracks, the worst first, and those that were not driven last


def _read(ledger: Path, unit: Unit, *filters: tuple[str, str, str]) -> pa.Table:
    return read_ledger(ledger, _COLUMNS, [("unit", "=", unit.value), *filters])


def _places(ids: pa.ChunkedArray, among: pa.ChunkedArray) -> Array:
    """Return the first place of each id among some others, or -1."""
    return pc.index_in(ids, among).fill_null(-1).to_numpy()


def _with_losses(items: pa.Table, key: str, ledger: Path | None, unit: Unit) -> pa.Table:
    """Give the items that have no reason that for which a later ledger lost their `key`."""
    if ledger is None:
        return items
    lost = _read(ledger, unit, ("outcome", "!=", KEPT))
    found = lost.take(pc.index_in(items[key], lost["id"]))
    is_new = pc.and_(pc.is_null(items["reason"]), pc.is_valid(found["reason"]))
    changed = [pc.if_else(is_new, found[name], items[name]) for name in _COLUMNS[2:]]
    return pa.table([items["id"], items["parent"], *changed], _COLUMNS)


def _loss(row: Mapping[str, Any]) -> dict[str, str]:
    """Return why a ledger's row was lost, in words. An authored agent needs no log."""
    is_lost = row["reason"] not in (None, Reason.NO_LOG)
    return {"reason": reason_in_words(row["reason"]) if is_lost else "", "detail": row["detail"]}


def _page_of(found: Any, query: Query) -> Any:
    return found[query.page * PAGE_ROWS :][:PAGE_ROWS]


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
        for c in _page_of(found, query)
    ]
    page = {"unit": "drive", "total": len(found), "pageRows": PAGE_ROWS, "rows": rows}
    return page | {"byTag": dict(by_group.most_common()), "tagsTitle": "Groups:"}


def _counted(ledgers: Mapping[str, Path]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the ledgers' counts of scenes and tracks by reason, each stage's kept first."""
    for stage, path in ledgers.items():
        for unit in (Unit.SCENE.value, Unit.TRACK.value):
            reasons = read_ledger(path, ["reason"], [("unit", "=", unit)])["reason"].fill_null(KEPT)
            counts = {row["values"]: row["counts"] for row in reasons.value_counts().to_pylist()}
            for reason in sorted(counts, key=lambda name: (name != KEPT, -counts[name])):
                own = {"stage": stage, "unit": unit, "name": reason, "count": counts[reason]}
                yield f"{stage}.{unit}.{reason}", own | {"words": reason_in_words(reason)}


class TrackTable:
    """`ledgers` are by stage: the cache's, the filter's, and those of later stages that have run.

    Choosing one of `reasons` lists exactly the rows that its ledger counts.
    """

    def __init__(self, results: Results, ledgers: Mapping[str, Path], tags_file: Path) -> None:
        self._results, self._ledgers, self._tags_file = results, ledgers, tags_file
        self._cases: Sequence[Mapping[str, Any]] = ()
        self.reasons = dict(_counted(ledgers))
        self.tags: dict[str, str] = dict(TAGS)  # with their rules
        self._listing = lru_cache(maxsize=4)(self._find_listing)
        self._scenes = lru_cache(maxsize=4)(partial(self._rows_of, Unit.SCENE))
        self._items = lru_cache(maxsize=4)(self._find_items)

    def tag_by_family(self, cases: Sequence[Mapping[str, Any]]) -> None:
        """Have an exam's families take the place of the tags."""
        self._cases = cases
        self.tags = {case["family"]: "A family of the exam" for case in cases}
        self.tags[NOT_COUNTED] = "No reference manoeuvre passes it"

    def _tags_of(self, tracks: pa.Table) -> Array:
        """Return bool [tracks, tags]. The added last row is that of a track without any."""
        if self._cases:
            places = _places(tracks["parent"], pa.array([case["id"] for case in self._cases]))
            places = np.where(_places(tracks["id"], self._results.rows["track"]) < 0, -1, places)
            families = np.array([case["family"] for case in self._cases])
            flags = families[:, None] == np.array(list(self.tags))
            flags[:, -1] = [not case["passable"] for case in self._cases]
        elif self._tags_file.exists():  # 0.1.0 wrote none
            tagged = read_tag_table(self._tags_file)
            ids = pc.binary_join_element_wise(tagged["scene"], tagged["agent"], "/")
            places, flags = _places(tracks["id"], ids), tag_flags(tagged["tags"])
        else:
            return np.zeros((len(tracks), len(self.tags)), bool)
        return np.vstack([flags, np.zeros(len(self.tags), bool)])[places]

    def _rows_of(self, unit: Unit, reason: str) -> pa.Table:
        """Return the rows of one of `reasons`, or else all, each with the reason that lost it."""
        if own := self.reasons.get(reason):
            wanted = ("outcome" if own["name"] == KEPT else "reason", "=", own["name"])
            return _read(self._ledgers[own["stage"]], unit, wanted)
        scored = self._ledgers.get("evaluate")
        if unit is Unit.TRACK:
            tracks = _with_losses(_read(self._ledgers["filter"], unit), "id", scored, unit)
            return _with_losses(tracks, "parent", scored, Unit.SCENE)
        # A duplicate has the id of its original, which must come first to be given the tracks.
        both = (_read(self._ledgers["cache"], unit, ("outcome", op, KEPT)) for op in ("=", "!="))
        scenes = _with_losses(pa.concat_tables(both), "id", self._ledgers["filter"], unit)
        return _with_losses(scenes, "id", scored, unit)

    def _find_items(self, reason: str) -> tuple[pa.Table, pa.DictionaryArray, Array]:
        tracks = self._rows_of(Unit.TRACK, reason).combine_chunks()
        return tracks, tracks["parent"].combine_chunks().dictionary_encode(), self._tags_of(tracks)

    def _find_listing(self, driver: str, mode: str, reason: str) -> _Listing:
        tracks, scenes, tags = self._items(reason)
        rows = self._results.rows_where(driver=driver, mode=mode)
        row_of = _places(tracks["id"], rows["track"])
        failed = np.append(pc.not_equal(rows["outcome"], "success").to_numpy(), False)[row_of]
        driven = np.flatnonzero(row_of != NOT_DRIVEN)
        worst_first = driven[np.argsort(-badness(rows)[row_of[driven]], kind="stable")]
        order = np.concatenate([worst_first, np.flatnonzero(row_of == NOT_DRIVEN)])
        return _Listing(tracks, scenes, tags, rows, row_of, failed, order)

    def _matches(self, query: Query, listing: _Listing) -> Array:
        """Return which tracks have the query's outcome and text."""
        matches = np.ones(len(listing.tracks), bool)
        if query.outcome == FAILURE:
            matches &= listing.failed
        elif query.outcome:
            has_it = pc.equal(listing.rows["outcome"], query.outcome).to_numpy()
            matches &= np.append(has_it, False)[listing.row_of]
        if query.text:
            matches &= pc.match_substring(listing.tracks["id"], query.text).to_numpy()
        return matches

    def _track_row(self, index: int, listing: _Listing) -> dict[str, Any]:
        (own,) = listing.tracks.slice(index, 1).to_pylist()
        row = _loss(own) | {
            "scene": own["parent"],
            "agent": own["id"][len(own["parent"]) + 1 :],
            "tags": list(compress(self.tags, listing.tags[index])),
        }
        if listing.row_of[index] != NOT_DRIVEN:
            (drive,) = listing.rows.slice(listing.row_of[index], 1).to_pylist()
            failed = bool(listing.failed[index])
            row |= {"outcome": outcome_text(drive), "failed": failed, "score": drive["score"]}
        return row

    def _scene_rows(
        self, scenes: pa.Table, scene_of: Array, tracks: Array, listing: _Listing, query: Query
    ) -> tuple[int, list[dict[str, Any]]]:
        """Return how many scenes match, and a page of them. `tracks` match, the worst first."""
        found, first = np.unique(scene_of[tracks], return_index=True)
        worst = dict(zip(found.tolist(), tracks[first].tolist(), strict=True))
        found = found[np.argsort(first)]
        if not (query.outcome or query.tag or self._unit(query) is Unit.TRACK):
            named = np.flatnonzero(pc.match_substring(scenes["id"], query.text).to_numpy())
            found = np.concatenate([found, np.setdiff1d(named, found)])
        counts = np.bincount(scene_of[tracks], minlength=len(scenes))
        failures = np.bincount(scene_of[tracks], listing.failed[tracks], len(scenes))
        rows = []
        for place in _page_of(found, query):
            (own,) = scenes.slice(place, 1).to_pylist()
            row = self._track_row(worst[place], listing) if place in worst else {}
            row |= _loss(own) | {"scene": own["id"], "agent": row.get("agent", "")}
            rows.append(row | {"tracks": int(counts[place]), "failures": int(failures[place])})
        return len(found), rows

    def _unit(self, query: Query) -> Unit | None:
        """Return the unit that the query's reason counts, if it has one."""
        return Unit(self.reasons[query.reason]["unit"]) if query.reason else None

    def page(self, query: Query) -> dict[str, Any]:
        """Return a page of the matching rows, the worst first, and how many tracks have each tag.

        A scene's row is that of its worst matching track, with the counts of those that match.
        Tags count driven tracks, as the scores do, unless there are none or a reason is chosen.
        """
        of_scenes = self._unit(query) is Unit.SCENE
        listing = self._listing(query.driver, query.mode, "" if of_scenes else query.reason)
        matches = self._matches(query, listing)
        unit = Unit.SCENE if of_scenes else Unit(query.unit)
        if unit is Unit.SCENE:
            scenes = self._scenes(query.reason if of_scenes else "")
            scene_of = _places(listing.scenes.dictionary, scenes["id"])
            scene_of = scene_of[listing.scenes.indices.to_numpy()]
            matches &= scene_of >= 0
        only_driven = len(listing.rows) > 0 and not query.reason
        counted = matches & (listing.row_of != NOT_DRIVEN) if only_driven else matches
        by_tag = dict(zip(self.tags, listing.tags[counted].sum(axis=0).tolist(), strict=True))
        if query.tag:
            matches = counted & listing.tags[:, list(self.tags).index(query.tag)]
        tracks = listing.order[matches[listing.order]]
        if unit is Unit.SCENE:
            total, rows = self._scene_rows(scenes, scene_of, tracks, listing, query)
        else:
            total = len(tracks)
            rows = [self._track_row(index, listing) for index in _page_of(tracks, query)]
        page = {"unit": unit, "total": total, "pageRows": PAGE_ROWS, "rows": rows, "byTag": by_tag}
        return page | {"tagsTitle": "Tags of driven tracks:" if only_driven else "Tags:"}
