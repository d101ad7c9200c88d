"""Cache: read each file once into scenes and their features, drop duplicates, index the rest."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from milemark.base.files import link_or_copy
from milemark.base.shards import BlobPlace, read_blob
from milemark.base.tables import write_table
from milemark.execution.executor import Executor
from milemark.ledger.accounting import Contents, Row, kept_rows
from milemark.ledger.notes import NoteTally
from milemark.ledger.reasons import Reason, Unit
from milemark.pipeline.cache.accounts import (
    FeatureAccounts,
    Kept,
    Rulings,
    account_log,
    full_map_notes,
    scenes_in,
)
from milemark.pipeline.cache.config import CacheConfig
from milemark.pipeline.cache.featurising import FeatureWork
from milemark.pipeline.cache.groups import Grouper
from milemark.pipeline.cache.identity import Copy, rule_on
from milemark.pipeline.cache.plan import Log, Places, buckets_of, limited, logs_among
from milemark.pipeline.cache.reading import FileResult, SceneWork
from milemark.pipeline.output import Output, check_failed_share
from milemark.pipeline.read_checks import check_enough_read, check_validation_read
from milemark.pipeline.surveyed import (
    FILES_FILE,
    SurveyedFile,
    read_files,
    read_locations,
    tidied_copies,
    write_files,
)
from milemark.readers.formats import KNOWN
from milemark.readers.sources import absent_shards
from milemark.readers.storage.copies import shared_companions
from milemark.store.features import FEATURE_INDEX, FEATURES_FOLDER, feature_id, read_feature_index
from milemark.store.scenes import INDEX, INDEX_FILE, SCENES_FOLDER, SceneRef, SceneStore

BYTES_PER_WORKER = 16 * 2**20  # less than this is read before a worker has started


class _Corpus:
    """The logs in their buckets, and the work done on them, loaded a bucket at a time."""

    def __init__(self, logs: list[Log], places: Places, folder: Path, config: CacheConfig) -> None:
        self.folder = folder
        self.buckets = buckets_of(logs)
        self._scenes = SceneWork(folder, places, config)
        self.features = FeatureWork(folder, config) if config.features else None
        self._alike = defaultdict(list)
        for log in logs:
            self._alike[log.key].append(log)

    def complete(self) -> None:
        missing = self._scenes.missing(self.buckets)
        unread = self._scenes.unread(missing)
        with Executor(sum(log.file.size for log in unread) // BYTES_PER_WORKER) as executor:
            self._scenes.complete(missing, unread, executor)
            if self.features:
                listed = ((number, self.refs(number)) for number in range(len(self.buckets)))
                unbuilt = [n for n, refs in listed if refs and not self.features.has(refs)]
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

    def used_companions(self) -> set[SurveyedFile]:
        """Return the maps and side files that some log was read with."""
        return {
            log.companions[index]
            for bucket, logs in enumerate(self.buckets)
            if any(log.companions for log in logs)
            for log, result in self.read(bucket)[1]
            for index in result.companions
        }

    def copies(self) -> Iterator[Copy]:
        for shard, files in map(self.read, range(len(self.buckets))):
            for log, result in files:
                for record, scene in scenes_in(result):
                    ref = SceneRef(scene.facts.id, shard, scene.place)
                    yield Copy(not log.file.validation, log.file.hash, log.file.id, record, ref)

    def rulings(self) -> Rulings:
        uses = Counter(copy.ref.id for copy in self.copies())
        repeated = defaultdict(list)
        for copy in self.copies():
            if uses[copy.ref.id] > 1:
                repeated[copy.ref.id].append(copy)
        return {
            place: ruling
            for copies in repeated.values()
            for place, ruling in rule_on(copies).items()
        }


class _Accounted(NamedTuple):
    scenes: pa.Table  # the index
    features: pa.Table
    files: set[SurveyedFile]  # that are kept
    unbuilt: int  # scenes whose features failed
    ruined: int  # files that are kept as logs, but are cut off or gave only failures
    notes: NoteTally


def _account(corpus: _Corpus, config: CacheConfig, out: Output) -> _Accounted:
    """Write the rows of every file that was read, and of its scenes and features."""
    rulings = corpus.rulings()
    companions = corpus.used_companions()
    grouper = Grouper(out.folder)
    accounts = FeatureAccounts(config, out)
    ruined = 0
    notes = NoteTally()
    scenes = [INDEX.empty_table()]
    features = [FEATURE_INDEX.empty_table()]
    used = set(companions)
    for bucket in range(len(corpus.buckets)):
        shard, files = corpus.read(bucket)
        kept: list[Kept] = []
        for log, result in files:
            if result.refusal and log.file in companions:
                out.ledger.add(Row(Unit.FILE, log.file.id, detail="a companion of a log"))
                continue
            ruined += result.is_ruined()
            kept += account_log(log, result, rulings, config.limit, out)
            if not result.refusal:
                used.add(log.file)
        for scene in kept:
            notes.add(scene.id, scene.facts.notes)
        grouper.add(
            [scene.id for scene in kept],
            [scene.facts.derived_from for scene in kept],
            [scene.facts.group_keys for scene in kept],
        )
        scenes.append(pa.Table.from_pylist([scene.index_row(shard.name) for scene in kept], INDEX))
        if corpus.features and kept:
            built = corpus.features.result(corpus.refs(bucket))
            rows = [row for scene in kept for row in accounts.account(scene, built)]
            features.append(pa.Table.from_pylist(rows, FEATURE_INDEX))
    index = pa.concat_tables(scenes)
    groups = pa.array(grouper.groups(), pa.string())
    index = index.set_column(INDEX.get_field_index("group"), "group", groups)
    by_anchor = pa.concat_tables(features).sort_by([("scene", "ascending"), ("step", "ascending")])
    return _Accounted(index.sort_by("id"), by_anchor, used, accounts.failed_scenes, ruined, notes)


def _account_unread(
    files: list[SurveyedFile], used: set[SurveyedFile], places: Places, limit: int, out: Output
) -> None:
    """Write the rows of maps, of refused objects, and of files beyond the limit."""
    for file in files:
        if file in used:
            row = Row(Unit.FILE, file.id, detail="a map" if file.is_map else "a companion of a log")
        elif file in places.refused:
            row = Row(Unit.FILE, file.id, "", Reason.UNREADABLE, places.refused[file])
        elif file.is_map:
            row = Row(Unit.FILE, file.id, "", Reason.UNUSED_MAP, "no log that was read uses it")
        else:
            row = Row(Unit.FILE, file.id, "", Reason.NOT_SAMPLED, f"cache.limit is {limit:,}")
        out.ledger.add(row)


def _remark(files: list[SurveyedFile], done: _Accounted, config: CacheConfig, out: Output) -> None:
    """Say what the sources lack, and what the readers mended."""
    out.notes += absent_shards(file.id for file in files)
    if archive := out.ledger.examples.get((Unit.FILE, Reason.ARCHIVE)):
        out.notes.append(f"Archives such as {archive.id} are not read. Unpack them first.")
    tokens = {token.lower() for token in config.nuplan.tokens}
    if tokens and (missing := sorted(tokens.difference(done.scenes["id"].to_pylist()))):
        out.notes.append(
            f"{len(missing):,} of the {len(tokens):,} cache.nuplan.tokens gave no scene, "
            f"such as {missing[0]}."
        )
    out.notes += done.notes.sentences() + full_map_notes(config, out.validity)
    out.metrics |= {f"noted.{kind}": count for kind, count in sorted(done.notes.scenes.items())}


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
    files = read_files(files_file)
    locations = read_locations(locations_file)
    places = Places(files, locations, tidied_copies(locations_file, locations))
    logs = logs_among(files, places, config)
    places.kept |= shared_companions((log.file, *log.companions) for log in logs)
    if config.limit:
        logs = limited(logs, config.limit, places, config)
        files = [places.as_fetched(file) for file in files]
    corpus = _Corpus(logs, places, work_folder, config)
    corpus.complete()
    places.copies.release_held()
    done = _account(corpus, config, out)
    read = {log.file for log in logs}
    unread = [file for file in files if file not in read]
    _account_unread(unread, done.files, places, config.limit, out)

    advice = f"Milemark reads {KNOWN} files; cache.readers adds yours."
    check_enough_read(out, Unit.SCENE, survey_ledger, config.max_failed_share, advice, done.ruined)
    check_failed_share(
        "build the features of",
        done.unbuilt,
        len(done.scenes),
        "scenes",
        ledger.describe_losses(Unit.FEATURE),
        config.max_failed_share,
    )
    check_validation_read(files, Unit.SCENE, any(done.scenes["validation"].to_pylist()))
    _remark(files, done, config, out)
    _deliver(done.scenes, work_folder, out.folder / SCENES_FOLDER)
    _deliver(done.features, work_folder, out.folder / FEATURES_FOLDER)
    write_files(out.folder / FILES_FILE, sorted(done.files))


def reopen(folder: Path) -> Contents:
    scenes = SceneStore(folder / SCENES_FOLDER)
    features = []
    for ref in scenes:
        read_blob(ref.shard, ref.place)
    for batch in read_feature_index(folder / FEATURES_FOLDER).to_batches(4096):
        ids: list[str] = []
        rows = zip(*batch.to_pydict().values(), strict=True)
        for scene, agent, step, builders, shard, *place in rows:
            read_blob(folder / FEATURES_FOLDER / shard, BlobPlace(*place))
            ids += map(partial(feature_id, scene, agent, step), builders)
        features.append(pa.array(ids, pa.string()))
    files = [file.id for file in read_files(folder / FILES_FILE)]
    return Contents(
        {
            Unit.FILE: files,
            Unit.SCENE: scenes.index["id"],
            Unit.FEATURE: pa.chunked_array(features, pa.string()),
        }
    )
