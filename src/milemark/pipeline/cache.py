"""Cache: read each file once into scenes, drop duplicates, and index the rest."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from milemark.errors import MilemarkError
from milemark.files import link_or_copy
from milemark.ledger import Contents, Row, kept_rows, read_rows
from milemark.pipeline.buckets import Bucket, WorkStore, divide
from milemark.pipeline.config import CacheConfig
from milemark.pipeline.duplicates import Copy, Ruling, rule_on
from milemark.pipeline.output import Output
from milemark.pipeline.reading import CachedScene, FileResult, Refusal
from milemark.pipeline.surveyed import (
    FILES_FILE,
    SurveyedFile,
    read_files,
    read_locations,
    write_files,
)
from milemark.readers.config import ReadConfig
from milemark.reasons import Outcome, Reason, Unit
from milemark.store.scenes import INDEX, INDEX_FILE, SceneRef, SceneStore
from milemark.store.shards import read_blob
from milemark.tables import write_table
from milemark.validity import merge

SCENES_FOLDER = "scenes"


class ReadFile(NamedTuple):
    file: SurveyedFile
    result: FileResult
    shard: Path

    def scenes(self) -> Iterator[tuple[int, CachedScene]]:
        return ((i, r) for i, r in enumerate(self.result.records) if isinstance(r, CachedScene))


def _plan(files: list[SurveyedFile], locations_file: Path) -> list[Bucket]:
    """Files with the same content are read once."""
    located = {(place.hash, place.hint): place for place in read_locations(locations_file)}
    for file in files:
        if file.content not in located:
            raise MilemarkError(
                f"The survey is out of date: it cannot place {file.id}. Run it again."
            )
    return divide([located[content] for content in {file.content for file in files}])


def _read_files(
    files: list[SurveyedFile], buckets: list[Bucket], work: WorkStore
) -> Iterator[ReadFile]:
    by_content = defaultdict(list)
    for file in files:
        by_content[file.content].append(file)
    for bucket in buckets:
        done = work.result(bucket)
        for place, result in zip(bucket, done.files, strict=True):
            for file in by_content[place.hash, place.hint]:
                yield ReadFile(file, result, work.folder / done.shard)


def _rulings(read: Iterator[ReadFile], repeated: set[str]) -> dict[tuple[str, int], Ruling]:
    copies = defaultdict(list)
    for item in read:
        for record, scene in item.scenes():
            if scene.id in repeated:
                ref, file = SceneRef(scene.id, item.shard, scene.place), item.file
                copies[scene.id].append(
                    Copy(not file.validation, file.hash, file.id, record, scene.hash, ref)
                )
    return {place: ruling for group in copies.values() for place, ruling in rule_on(group).items()}


def _account(item: ReadFile, rulings: dict[tuple[str, int], Ruling], out: Output) -> pa.Table:
    """Write the ledger rows of a file and its scenes. Returns the index rows of those kept."""
    file, result, ledger = item.file, item.result, out.ledger
    if result.refusal:
        ledger.add(Row(Unit.FILE, file.id, "", result.refusal.reason, result.refusal.detail))
    else:
        ledger.add(Row(Unit.FILE, file.id, detail=result.format, children=result.listed))
    ledger.expect(Unit.SCENE, result.listed)
    rows = []
    for record, scene in enumerate(result.records):
        place = f"record {record} of {file.id}"
        if isinstance(scene, Refusal):
            ledger.add(
                Row(
                    Unit.SCENE,
                    f"{file.id}#{record}",
                    file.id,
                    scene.reason,
                    f"{place}: {scene.detail}",
                )
            )
            continue
        name, original = rulings.get((file.id, record), (scene.id, None))
        if original:
            detail = f"{place} repeats record {original.record} of {original.file}"
            ledger.add(Row(Unit.SCENE, name, file.id, Reason.DUPLICATE, detail))
            continue
        detail = f"{place}: {scene.agents:,} agents, {scene.steps:,} steps"
        ledger.add(Row(Unit.SCENE, name, file.id, None, detail, scene.agents))
        merge(out.validity, scene.validity)
        values = (name, scene.id, file.validation, item.shard.name, *scene.place)
        rows.append(dict(zip(INDEX.names, values, strict=True)))
    return pa.Table.from_pylist(rows, INDEX)


def _check_failures(out: Output, unreadable: int, config: CacheConfig) -> None:
    ledger = out.ledger
    kept = ledger.counts[Unit.SCENE].kept
    failed = unreadable + sum(
        sum(c.by_reason(Outcome.FAILED).values()) for c in ledger.counts.values()
    )
    losses = [*ledger.describe_losses(Unit.FILE), *ledger.describe_losses(Unit.SCENE)]
    if not kept:
        files = ledger.counts[Unit.FILE].given
        advice = "Milemark reads Waymo Scenario TFRecords and GPUDrive JSON scenes."
        raise MilemarkError(
            "\n".join([f"cache found no usable scene in {files:,} files.", *losses, advice])
        )
    share = failed / (kept + failed)
    if failed > 1 and share > config.max_failed_share:
        summary = (
            f"cache could not read {failed:,} of {kept + failed:,} scenes: a share of {share:.3f}, "
            f"and cache.max_failed_share is {config.max_failed_share:g}."
        )
        if unreadable:
            losses.append(f"  {unreadable:,} unreadable in the survey")
        advice = (
            "Mend the files, or go on without them: milemark run --set cache.max_failed_share=1"
        )
        raise MilemarkError("\n".join([summary, *losses, advice]))


def cache(
    files_file: Path,
    survey_ledger: Path,
    locations_file: Path,
    work_folder: Path,
    code: str,
    config: CacheConfig,
    out: Output,
) -> None:
    """`work_folder` outlives the stage, and `code` is the fingerprint that keys what is in it."""
    out.ledger.expect(Unit.FILE, len(kept_rows(survey_ledger, Unit.FILE)))
    out.ledger.expect(Unit.SCENE, 0)
    files = read_files(files_file)
    buckets = _plan(files, locations_file)
    work = WorkStore(work_folder, code, ReadConfig(json_headings=config.json_headings))
    work.complete(buckets)

    uses = Counter(
        scene.id for item in _read_files(files, buckets, work) for _, scene in item.scenes()
    )
    rulings = _rulings(
        _read_files(files, buckets, work), {name for name, n in uses.items() if n > 1}
    )
    index = pa.concat_tables(
        _account(item, rulings, out) for item in _read_files(files, buckets, work)
    )
    unreadable = len(read_rows(survey_ledger, [("outcome", "=", Outcome.FAILED.value)]))
    _check_failures(out, unreadable, config)
    if any(file.validation for file in files) and not any(index["validation"].to_pylist()):
        raise MilemarkError(
            "The validation sources hold no usable scene. `milemark inspect` says why."
        )

    folder = out.folder / SCENES_FOLDER
    folder.mkdir()
    for shard in index["shard"].unique().to_pylist():
        link_or_copy(work.folder / shard, folder / shard)
    write_table(folder / INDEX_FILE, index.sort_by("id").combine_chunks())
    logs = [item.file for item in _read_files(files, buckets, work) if item.result.listed]
    write_files(out.folder / FILES_FILE, sorted(logs))
    work.keep_only(buckets)


def reopen(folder: Path) -> Contents:
    scenes = SceneStore(folder / SCENES_FOLDER)
    for ref in scenes:
        read_blob(ref.shard, ref.place)
    logs = [file.id for file in read_files(folder / FILES_FILE)]
    return Contents({Unit.FILE: logs, Unit.SCENE: scenes.index["id"]})
