"""The cache's ledger rows, and the index rows of what it keeps."""

from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

from milemark.base.shards import BlobPlace
from milemark.features.config import FeatureConfig
from milemark.ledger.accounting import Row
from milemark.ledger.reasons import Reason, Unit
from milemark.ledger.validity import Validity, merge
from milemark.pipeline.cache.facts import SceneFacts
from milemark.pipeline.cache.featurising import FULL_MAP_REACH, FeatureResult
from milemark.pipeline.cache.identity import DedupResult
from milemark.pipeline.cache.plan import Log
from milemark.pipeline.cache.reading import CachedScene, FileResult, ReadFailure
from milemark.pipeline.output import Output
from milemark.store.features import feature_id, sample_id

Rulings = dict[tuple[str, int], DedupResult]  # by file and record


class Kept(NamedTuple):
    id: str
    validation: bool
    facts: SceneFacts
    place: BlobPlace

    def index_row(self, shard: str) -> dict[str, Any]:
        facts = self.facts
        return {
            "id": self.id,
            "validation": self.validation,
            "location": facts.location,
            "tags": facts.tags,
            "ego_displacement": facts.ego_displacement,
            "lights": facts.lights,
            "assumed_sizes": facts.assumed_sizes,
            "future_steps": facts.future_steps,
            "notes": [note.kind.value for note in facts.notes],
            "shard": shard,
            **self.place._asdict(),
        }


def scenes_in(result: FileResult) -> Iterator[tuple[int, CachedScene]]:
    return ((i, item) for i, item in enumerate(result.records) if isinstance(item, CachedScene))


def account_log(
    log: Log, result: FileResult, rulings: Rulings, limit: int, out: Output
) -> Iterator[Kept]:
    """Write the rows of a file and its scenes, and yield the scenes that stay."""
    file = log.file.id
    ledger = out.ledger
    if result.refusal:
        ledger.add(Row(Unit.FILE, file, "", result.refusal.reason, result.refusal.detail))
    else:
        ledger.add(Row(Unit.FILE, file, detail=result.format, children=result.listed))
    ledger.expect(Unit.SCENE, result.listed)
    beyond = [ReadFailure(Reason.NOT_SAMPLED, f"cache.limit is {limit:,}")] * (
        result.listed - (log.take or result.listed)
    )
    for record, scene in enumerate([*result.records, *beyond]):
        place = f"record {record} of {file}"
        if isinstance(scene, ReadFailure):
            ledger.add(
                Row(Unit.SCENE, f"{file}#{record}", file, scene.reason, f"{place}: {scene.detail}")
            )
            continue
        facts = scene.facts
        name, original = rulings.get((file, record), (facts.id, None))
        if original:
            detail = f"{place} repeats record {original.record} of {original.file}"
            ledger.add(Row(Unit.SCENE, name, file, Reason.DUPLICATE, detail))
            continue
        detail = f"{place}: {facts.agents:,} agents, {facts.steps:,} steps"
        detail += "".join(f"; {note}" for note in facts.notes)
        ledger.add(Row(Unit.SCENE, name, file, None, detail, facts.agents))
        merge(out.validity, facts.validity)
        yield Kept(name, log.file.validation, facts, scene.place)


class FeatureAccounts:
    """A feature is one builder's arrays for one agent at one anchor."""

    def __init__(self, config: FeatureConfig, out: Output) -> None:
        self._config = config
        self._out = out
        self.failed_scenes = 0

    def account(self, scene: Kept, result: FeatureResult) -> list[dict[str, Any]]:
        """Write the rows of a scene's features. Returns the index rows of its samples."""
        builders = self._config.features
        ledger = self._out.ledger
        anchors = self._config.anchors(scene.facts.steps)
        features = result.scenes[scene.place.offset]
        ledger.expect(Unit.FEATURE, len(features.agents) * len(anchors) * len(builders))
        self.failed_scenes += bool(features.error)
        merge(self._out.validity, features.validity)
        rows = []
        for agent, step in product(features.agents, anchors):
            reason, detail = None, ""
            if features.error:
                reason, detail = Reason.FEATURE_ERROR, features.error
            elif step >= scene.facts.steps:
                reason = Reason.NO_ANCHOR
                detail = f"it has {scene.facts.steps} steps and cache.anchor_step is {step}"
            elif place := features.samples.get(sample_id("", agent, step)):
                labels = {"scene": scene.id, "agent": agent, "step": step, "builders": builders}
                rows.append(labels | {"shard": result.shard} | place._asdict())
            else:
                reason = Reason.NO_ANCHOR
                whose = "it has no ego, or none that is" if agent is None else "its track is not"
                detail = f"{whose} valid at step {step}"
            ledger.extend(
                Row(Unit.FEATURE, feature_id(scene.id, agent, step, b), scene.id, reason, detail)
                for b in builders
            )
        return rows


def full_map_notes(config: FeatureConfig, validity: Validity) -> list[str]:
    """Say so if `vector_map` ran out of slots before it reached the radius."""
    reach = validity.get(FULL_MAP_REACH)
    if not (reach and reach.valid):
        return []
    return [
        f"vector_map is full in {reach.valid:,} of {reach.slots:,} samples, and may end at "
        f"{reach.low:.0f} m, where cache.radius is {config.radius:g}. Raise cache.max_segments "
        "or cache.segment_tolerance."
    ]
