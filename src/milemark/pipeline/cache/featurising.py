"""Building shards of features from shards of scenes. No source file is opened."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import asdict, fields
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from milemark.base.progress import Progress, require_space
from milemark.base.shards import Place, ShardWriter, is_sound, read_blobs
from milemark.drivers.routes import LoggedRoutes
from milemark.execution.executor import Executor
from milemark.features.building import Builders, FeatureError
from milemark.features.config import BUILT_IN, FeatureConfig
from milemark.features.frame import Frame
from milemark.ledger.validity import Validity, measure, merge
from milemark.pipeline.cache.work import Result, WorkStore
from milemark.pipeline.fingerprint import fingerprint
from milemark.pipeline.output import batched
from milemark.store.features import encode_sample
from milemark.store.scenes import SceneRef

SCENES_PER_TASK, SCENES_PER_WORKER = 16, 256


class SceneFeatures(msgspec.Struct):
    """Either an error, or a sample for each anchor at which the ego is valid."""

    error: str = ""
    samples: dict[int, Place] = {}  # by step
    validity: Validity = {}


class FeatureKeys(Result):
    offsets: dict[str, int]  # of each scene in its shard, by its `content_key`


class FeatureResult(FeatureKeys):
    scenes: dict[int, SceneFeatures]  # by offset in the shard of scenes


class _Built(NamedTuple):
    features: SceneFeatures
    blobs: dict[int, bytes]


def _build_scene(ref: SceneRef, builders: Builders, config: FeatureConfig) -> _Built:
    scene = ref.load()
    built = _Built(SceneFeatures(), {})
    ego = scene.main_agent()
    route = None
    for step in config.anchors(scene.steps):
        if ego is None or step >= scene.steps or not scene.agents.valid[ego, step]:
            continue
        if route is None and "route" in config.features:
            route = LoggedRoutes(scene).of(ego)
        sample = builders(Frame(scene, ego, step, config), route and route.at(step))
        built.blobs[step] = encode_sample(sample)
        masked = {name: sample.get(f"{name}_mask") if name in BUILT_IN else None for name in sample}
        masked["vector_map_speed_limit"] = sample.get("vector_map_speed_limit", np.zeros(0)) > 0
        floats = (name for name, array in sample.items() if array.dtype.kind == "f")
        merge(
            built.features.validity,
            {f"feature.{name}": measure(sample[name], masked[name]) for name in floats},
        )
    return built


def _build(refs: list[SceneRef], config: FeatureConfig) -> list[_Built]:
    builders = Builders(config.features)
    results = []
    for ref in refs:
        try:
            results.append(_build_scene(ref, builders, config))
        except FeatureError as error:
            results.append(_Built(SceneFeatures(error=str(error)), {}))
    return results


class FeatureWork:
    def __init__(self, folder: Path, settings: FeatureConfig) -> None:
        self._config = FeatureConfig(
            **{f.name: getattr(settings, f.name) for f in fields(FeatureConfig)}
        )
        Builders(self._config.features)  # a wrong import path fails before any file is read
        plugins = [name for name in self._config.features if name not in BUILT_IN]
        code = fingerprint(Path(__file__), Path.cwd(), plugins)
        self._store = WorkStore(folder, FeatureResult, [code, asdict(self._config)])
        self._read = lru_cache(maxsize=8)(self._store.read)

    def result(self, refs: list[SceneRef]) -> FeatureResult:
        return self._store.get(_inputs(refs))

    def has(self, refs: list[SceneRef]) -> bool:
        return self._store.has(_inputs(refs))

    def _find_earlier(self, refs: Iterable[SceneRef]) -> tuple[dict[str, Path], int]:
        """Return the earlier result that has each scene, by its key; and how many none has."""
        new, earlier = {ref.content_key for ref in refs}, {}
        for file, result in self._store.skim_files(FeatureKeys) if new else ():
            known = new.intersection(result.offsets)
            if known and is_sound(self._store.folder / result.shard):
                earlier |= dict.fromkeys(known, file)
                new -= known
        return earlier, len(new)

    def _reused(self, ref: SceneRef, file: Path) -> _Built:
        result = self._read(file)
        features = result.scenes[result.offsets[ref.content_key]]
        blobs = read_blobs(self._store.folder / result.shard, features.samples.values())
        return _Built(
            msgspec.structs.replace(features), dict(zip(features.samples, blobs, strict=True))
        )

    def _built(self, refs: list[SceneRef], executor: Executor) -> Iterator[_Built]:
        tasks = batched(refs, SCENES_PER_TASK)
        for results in executor.map(partial(_build, config=self._config), tasks):
            yield from results

    def complete(
        self, missing: Collection[int], refs_of: Callable[[int], list[SceneRef]], executor: Executor
    ) -> None:
        """Write the features of the `missing` buckets. Only scenes that no shard has are built."""
        earlier, new = self._find_earlier(ref for bucket in missing for ref in refs_of(bucket))
        executor.grow(new // SCENES_PER_WORKER)
        progress = Progress("cache features", new, "scenes")
        for number, bucket in enumerate(missing):
            refs = refs_of(bucket)
            scenes = {}
            built = self._built([ref for ref in refs if ref.content_key not in earlier], executor)
            with ShardWriter(self._store.folder) as shard:
                for ref in refs:
                    file = earlier.get(ref.content_key)
                    features, blobs = self._reused(ref, file) if file else next(built)
                    features.samples = {step: shard.add(blob) for step, blob in blobs.items()}
                    scenes[ref.place.offset] = features
                    progress.advance(int(file is None))
                path = shard.finish()
            offsets = {ref.content_key: ref.place.offset for ref in refs}
            self._store.put(_inputs(refs), FeatureResult(path.name, offsets, scenes))
            if number == 0:
                share = len(refs) / max(new + len(earlier), len(refs))
                require_space("cache features", path.parent, path.stat().st_size, share)


def _inputs(refs: list[SceneRef]) -> object:
    """A shard is named by its content, but holds no ids, and a builder may use those."""
    return [refs[0].shard.name, [ref.id for ref in refs]]
