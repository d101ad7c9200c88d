"""The demo corpus: synthetic scenes, with a few awkward ones that show the ledger at work."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from milemark.base.hashing import seed_of
from milemark.readers.tfrecord import frame
from milemark.scenarios.demo.config import DemoConfig
from milemark.scenarios.demo.scenario import SyntheticScene, encode_scenario
from milemark.scenarios.demo.town import build_town
from milemark.scenarios.demo.traffic import Track, record_towns
from milemark.scene import AgentKind

SCENES_PER_FILE = 40
EGO_TRAVEL = 20.0  # metres: the least from the ego's first place to its last
README = """These logs are synthetic: Milemark generated them, and no vehicle recorded them.
This file is no log, so the ledger counts it as dropped.
"""


def _travel(track: Track) -> float:
    """Return the metres from start to end of a car that is there throughout, or else 0."""
    if track.kind is not AgentKind.VEHICLE or not track.valid.all():
        return 0.0
    return float(np.linalg.norm(track.xy[-1] - track.xy[0]))


def synthetic_scenes(names: Sequence[str], seed: int) -> list[SyntheticScene]:
    """Return a scene for each name. A town in which no car can be the ego is drawn again."""
    randoms = {name: np.random.default_rng(seed_of("demo", seed, name)) for name in names}
    scenes: dict[str, SyntheticScene] = {}
    while missing := [name for name in names if name not in scenes]:
        towns = [build_town(randoms[name]) for name in missing]
        logs = record_towns(towns, [randoms[name] for name in missing])
        for name, town, log in zip(missing, towns, logs, strict=True):
            travelled = [_travel(track) for track in log.tracks]
            if max(travelled, default=0) > EGO_TRAVEL:
                scenes[name] = SyntheticScene(
                    id=f"synthetic-{name}",
                    town=town,
                    tracks=log.tracks,
                    ego=int(np.argmax(travelled)),
                    lights=log.lights,
                    origin=randoms[name].uniform([-8000, -8000, 0], [8000, 8000, 200]),
                    grade=randoms[name].uniform(-0.03, 0.03, 2),
                )
    return [scenes[name] for name in names]


def _awkward_records(seed: int) -> list[bytes]:
    scenes = synthetic_scenes(["ego-only", "nan", "gap", "jump", "damaged", "0000"], seed)
    alone, nan, gap, jump, damaged, _duplicate = scenes
    alone.tracks = [alone.tracks[alone.ego]]
    alone.ego = 0
    nan.tracks[nan.ego].xy[40, 0] = np.nan
    gap.tracks[gap.ego].valid[30:50] = False
    jump.tracks[jump.ego].heading[45] += np.pi  # a detector that flips a box for one frame
    records = {scene.id: frame(encode_scenario(scene)) for scene in scenes}
    records[damaged.id] = records[damaged.id].replace(b"damaged", b"DAMAGED")
    return list(records.values())


def write_demo(folder: Path, config: DemoConfig) -> None:
    folder.mkdir(parents=True)
    (folder / "README.txt").write_text(README)
    (folder / "awkward.tfrecord").write_bytes(b"".join(_awkward_records(config.seed)))
    firsts = range(0, config.scenes, SCENES_PER_FILE)
    for number, first in enumerate(firsts):
        stop = min(first + SCENES_PER_FILE, config.scenes)
        scenes = synthetic_scenes([f"{scene:04d}" for scene in range(first, stop)], config.seed)
        with (folder / f"synthetic.tfrecord-{number:05d}-of-{len(firsts):05d}").open("wb") as file:
            file.writelines(frame(encode_scenario(scene)) for scene in scenes)
