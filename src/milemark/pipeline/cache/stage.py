"""Cache: read each file once into scenes and their features, drop duplicates, and index the
rest.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pyarrow as pa

from milemark.base.errors import MilemarkError
from milemark.base.files import link_or_copy
from milemark.base.shards import Place, read_blob
from milemark.base.tables import write_table
from milemark.execution.executor import Executor
from milemark.ledger.accounting import Contents, Row, kept_rows, read_rows
from milemark.ledger.reasons import Outcome, Reason, Unit
from milemark.pipeline.cache.accounts import FeatureAccounts, Rulings, account_log, scenes_in
from milemark.pipeline.cache.config import CacheConfig
from milemark.pipeline.cache.duplicates import Copy, rule_on
from milemark.pipeline.cache.featurising import FeatureWork
from milemark.pipeline.cache.groups import Grouper
from milemark.pipeline.cache.plan import Log, buckets_of, limited, logs_among
from milemark.pipeline.cache.reading import FileResult, SceneWork
from milemark.pipeline.output import Output, check_failed_share
from milemark.pipeline.surveyed import (
    FILES_FILE,
    Finder,
    SurveyedFile,
    read_files,
    read_locations,
    write_files,
)
from milemark.store.features import FEATURE_INDEX, FEATURES_FOLDER, feature_id, read_feature_index
from milemark.store.scenes import INDEX, INDEX_FILE, SCENES_FOLDER, SceneRef, SceneStore

BYTES_PER_WORKER = 16 * 2**20  # less than this is read before a worker has started
SCENES_PER_WORKER = 256


class _Corpus:
    """The logs in their buckets, and the work done on them, loaded a bucket at a time."""

    def __init__(self, logs: list[Log], finder: Finder, folder: Path, config: CacheConfig) -> None:
        self.folder, self.buckets = folder, buckets_of(logs)
        self._scenes = SceneWork(folder, finder, config)
        self.features = FeatureWork(folder, config) if config.features else None
        self._alike = defaultdict(list)
        for log in logs:
            self._alike[log.key].append(log)

    def complete(self) -> None:
        missing = self._scenes.missing(self.buckets)
        with Executor(
            sum(log.file.size for b in missing for log in b) // BYTES_PER_WORKER
        ) as executor:
            self._scenes.complete(missing, executor)
            if self.features:
                listed = ((number, self.refs(number)) for number in range(len(self.buckets)))
                unbuilt = {
                    n: len(refs) for n, refs in listed if refs and not self.features.has(refs)
                }
                executor.grow(sum(unbuilt.values()) // SCENES_PER_WORKER)
                self.features.complete(unbuilt, self.refs, executor)

    def read(self, bucket: int) -> tuple[Path, list[tuple[Log, FileResult]]]:
        """Its shard, and what each of its files gave, copies included."""
        done = self._scenes.result(self.buckets[bucket])
        pairs = zip(self.buckets[bucket], done.files, strict=True)
        return self.folder / done.shard, [
            (log, result) for first, result in pairs for log in self._alike[first.key]
        ]

    def refs(self, bucket: int) -> list[SceneRef]:
        done = self._scenes.result(self.buckets[bucket])
        shard = self.folder / done.shard
        return [
            SceneRef(s.facts.id, shard, s.place) for file in done.files for _, s in scenes_in(file)
        ]

    def copies(self) -> Iterator[Copy]:
        for shard, files in map(self.read, range(len(self.buckets))):
            for log, result in files:
                for record, scene in scenes_in(result):
                    ref = SceneRef(scene.facts.id, shard, scene.place)
                    yield Copy(not log.file.validation, log.file.hash, log.file.id, record, ref)

    def rulings(self) -> Rulings:
        uses, repeated = Counter(copy.ref.id for copy in self.copies()), defaultdict(list)
        for copy in self.copies():
            if uses[copy.ref.id] > 1:
                repeated[copy.ref.id].append(copy)
        return {
            place: ruling
            for copies in repeated.values()
            for place, ruling in rule_on(copies).items()
        }


def _account(
    corpus: _Corpus, config: CacheConfig, out: Output
) -> tuple[pa.Table, pa.Table, list[SurveyedFile], int]:
    """Returns the indices of scenes and features, the files kept, and the scenes whose
    features failed.
    """
    rulings, grouper, accounts = corpus.rulings(), Grouper(out.folder), FeatureAccounts(config, out)
    scenes, features = [INDEX.empty_table()], [FEATURE_INDEX.empty_table()]
    used: dict[SurveyedFile, None] = {}
    for bucket in range(len(corpus.buckets)):
        shard, files = corpus.read(bucket)
        kept = [
            s for log, result in files for s in account_log(log, result, rulings, config.limit, out)
        ]
        for log, result in files:
            if not result.refusal:
                used |= dict.fromkeys([log.file, *(m for m in log.maps if m.name == result.map)])
        grouper.add([scene.facts.group_keys for scene in kept])
        scenes.append(pa.Table.from_pylist([scene.index_row(shard.name) for scene in kept], INDEX))
        if corpus.features and kept:
            built = corpus.features.result(corpus.refs(bucket))
            rows = [row for scene in kept for row in accounts.account(scene, built)]
            features.append(pa.Table.from_pylist(rows, FEATURE_INDEX))
    index = pa.concat_tables(scenes)
    groups = pa.array(grouper.groups(index["id"].to_pylist()), pa.string())
    index = index.set_column(INDEX.get_field_index("group"), "group", groups)
    by_anchor = pa.concat_tables(features).sort_by([("scene", "ascending"), ("step", "ascending")])
    return index.sort_by("id"), by_anchor, list(used), accounts.failed_scenes


def _account_unread(
    files: list[SurveyedFile],
    read: set[SurveyedFile],
    used: set[SurveyedFile],
    limit: int,
    out: Output,
) -> None:
    """The rows of maps, and of logs beyond the limit."""
    for file in files:
        if file.is_map:
            reason, detail = (
                (None, "a map")
                if file in used
                else (Reason.UNUSED_MAP, "no log that was read uses it")
            )
            out.ledger.add(Row(Unit.FILE, file.id, "", reason, detail))
        elif file not in read:
            out.ledger.add(
                Row(Unit.FILE, file.id, "", Reason.NOT_SAMPLED, f"cache.limit is {limit:,}")
            )


def _check_scenes(out: Output, unreadable: list[Row], config: CacheConfig) -> None:
    ledger, units = out.ledger, (Unit.FILE, Unit.SCENE)
    losses = [line for unit in units for line in ledger.describe_losses(unit)]
    losses += [
        f"  {len(unreadable):,} {row.reason}, such as {row.id}: {row.detail}"
        for row in unreadable[:1]
    ]
    if not (kept := ledger.counts[Unit.SCENE].kept):
        summary = f"cache found no usable scene in {ledger.counts[Unit.FILE].given:,} files."
        advice = (
            "Milemark reads Waymo, GPUDrive, nuPlan, Argoverse 2 and CommonRoad logs; "
            "cache.readers adds yours."
        )
        raise MilemarkError("\n".join([summary, *losses, advice]))
    failed = len(unreadable) + sum(
        sum(ledger.counts[u].by_reason(Outcome.FAILED).values()) for u in units
    )
    check_failed_share("read", failed, kept + failed, "scenes", losses, config.max_failed_share)


def _deliver(index: pa.Table, work: Path, folder: Path) -> None:
    folder.mkdir()
    for shard in index["shard"].unique().to_pylist():
        link_or_copy(work / shard, folder / shard)
    write_table(folder / INDEX_FILE, index.combine_chunks())


def cache(
    files_file: Path,
    survey_ledger: Path,
    locations_file: Path,
    work_folder: Path,
    config: CacheConfig,
    out: Output,
) -> None:
    """`work_folder` outlives the stage, and spares a later run what this one has finished."""
    ledger = out.ledger
    ledger.expect(Unit.FILE, len(kept_rows(survey_ledger, Unit.FILE)))
    ledger.expect(Unit.SCENE, 0)
    ledger.expect(Unit.FEATURE, 0)
    files, finder = read_files(files_file), Finder(read_locations(locations_file))
    logs = logs_among(files, config)
    if config.limit:
        logs = limited(logs, config.limit, finder, config)
    corpus = _Corpus(logs, finder, work_folder, config)
    corpus.complete()
    scenes, features, used, unbuilt = _account(corpus, config, out)
    _account_unread(files, {log.file for log in logs}, set(used), config.limit, out)

    _check_scenes(out, read_rows(survey_ledger, [("outcome", "=", Outcome.FAILED.value)]), config)
    check_failed_share(
        "build the features of",
        unbuilt,
        len(scenes),
        "scenes",
        ledger.describe_losses(Unit.FEATURE),
        config.max_failed_share,
    )
    if any(file.validation for file in files) and not any(scenes["validation"].to_pylist()):
        raise MilemarkError(
            "The validation sources hold no usable scene. `milemark inspect` says why."
        )
    _deliver(scenes, work_folder, out.folder / SCENES_FOLDER)
    _deliver(features, work_folder, out.folder / FEATURES_FOLDER)
    write_files(out.folder / FILES_FILE, sorted(used))


def reopen(folder: Path) -> Contents:
    scenes, features = SceneStore(folder / SCENES_FOLDER), []
    for ref in scenes:
        read_blob(ref.shard, ref.place)
    for batch in read_feature_index(folder / FEATURES_FOLDER).to_batches(4096):
        ids: list[str] = []
        for scene, step, builders, shard, *place in zip(*batch.to_pydict().values(), strict=True):
            read_blob(folder / FEATURES_FOLDER / shard, Place(*place))
            ids += map(partial(feature_id, scene, step), builders)
        features.append(pa.array(ids, pa.string()))
    files = [file.id for file in read_files(folder / FILES_FILE)]
    return Contents(
        {
            Unit.FILE: files,
            Unit.SCENE: scenes.index["id"],
            Unit.FEATURE: pa.chunked_array(features, pa.string()),
        }
    )
