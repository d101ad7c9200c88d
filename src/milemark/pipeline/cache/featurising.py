"""Building shards of features from shards of scenes. No source file is opened."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import asdict
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from milemark.base.progress import Progress, require_space
from milemark.base.shards import BlobPlace, ShardWriter, is_sound, read_blobs
from milemark.drivers.routes import LoggedRoutes
from milemark.execution.executor import Executor
from milemark.features.builders import Arrays
from milemark.features.building import Builders, FeatureError, Frame
from milemark.features.config import BUILT_IN, FeatureConfig
from milemark.filters.controlled import not_controlled
from milemark.filters.extra_tracks import extra_tracks
from milemark.ledger.validity import Validity, measure, merge
from milemark.pipeline.cache.work import Result, WorkStore
from milemark.pipeline.fingerprint import fingerprint
from milemark.pipeline.output import batched
from milemark.scene import Scene
from milemark.store.features import encode_sample, sample_id
from milemark.store.scenes import SceneRef

SCENES_PER_TASK, SCENES_PER_WORKER = 16, 256
ROUTED = {"route", "vector_map", "lanes"}  # the builders that need the agent's route
FULL_MAP_REACH = "feature.full_map_reach"  # metres to the last segment, where every slot is taken


class SceneFeatures(msgspec.Struct):
    """Either an error, or a sample for each anchor at which one of `agents` is valid."""

    error: str = ""
    agents: list[str | None] = msgspec.field(default_factory=lambda: [None])  # None is the ego
    samples: dict[str, BlobPlace] = {}  # by `sample_id`, without the scene
    validity: Validity = {}


class FeatureKeys(Result):
    offsets: dict[str, int]  # of each scene in its shard, by its `content_key`


class FeatureResult(FeatureKeys):
    scenes: dict[int, SceneFeatures]  # by offset in the shard of scenes


class _Built(NamedTuple):
    features: SceneFeatures
    blobs: dict[str, bytes]


def _possible_demonstrations(scene: Scene) -> list[int]:
    """Return the agents that the filter may keep under some of its settings."""
    losses = not_controlled(scene)
    extra, _ = extra_tracks(scene, losses, ("late", "waiting"))
    return [agent for agent in range(len(scene.agents)) if agent not in losses or agent in extra]


def _statistics(sample: Arrays) -> Validity:
    masked = {name: sample.get(f"{name}_mask") if name in BUILT_IN else None for name in sample}
    masked["vector_map_speed_limit"] = sample.get("vector_map_speed_limit", np.zeros(0)) > 0
    floats = (name for name, array in sample.items() if array.dtype.kind == "f")
    validity = {f"feature.{name}": measure(sample[name], masked[name]) for name in floats}
    if "vector_map_mask" in sample and "vector_map" in sample:
        reach = np.hypot(*sample["vector_map"][-1].reshape(-1, 2).T).min(keepdims=True)
        validity[FULL_MAP_REACH] = measure(reach, sample["vector_map_mask"][-1:])
    return validity


def _build_scene(ref: SceneRef, builders: Builders, config: FeatureConfig) -> _Built:
    scene = ref.load()
    ids, routes = scene.agents.id.tolist(), cache(partial(LoggedRoutes, scene))
    chosen: dict[str | None, int | None] = {None: scene.main_agent()}
    if config.samples == "demonstrations":
        chosen = {ids[agent]: agent for agent in _possible_demonstrations(scene)}
    built = _Built(SceneFeatures(agents=list(chosen)), {})
    needs_route = not ROUTED.isdisjoint(config.features)
    for name, agent in chosen.items():
        route = None
        for step in config.anchors(scene.steps):
            if agent is None or step >= scene.steps or not scene.agents.valid[agent, step]:
                continue
            if route is None and needs_route:
                route = routes().of(agent)
            sample = builders(Frame(scene, agent, step, config), route and route.at(step))
            built.blobs[sample_id("", name, step)] = encode_sample(sample)
            merge(built.features.validity, _statistics(sample))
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
        self._config = settings.only_features()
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
        new = {ref.content_key for ref in refs}
        earlier: dict[str, Path] = {}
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
                    features.samples = {key: shard.add(blob) for key, blob in blobs.items()}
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
