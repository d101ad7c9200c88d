"""The demo corpus: synthetic scenes, with a few awkward ones that show the ledger at work."""

from pathlib import Path

import numpy as np

from milemark.base.hashing import seed_of
from milemark.readers.tfrecord import frame
from milemark.scenarios.demo.config import DemoConfig
from milemark.scenarios.demo.scenario import SyntheticScene, encode_scenario
from milemark.scenarios.demo.town import build_town
from milemark.scenarios.demo.traffic import WARM_UP, Track, bystanders, light_states, moving_cars

SCENES_PER_FILE = 40
README = """These logs are synthetic: Milemark generated them, and no vehicle recorded them.
This file is no log, so the ledger counts it as dropped.
"""


def synthetic_scene(name: str, seed: int) -> SyntheticScene:
    random = np.random.default_rng(seed_of("demo", seed, name))
    cars: list[Track] = []
    while not any(car.valid.all() and np.linalg.norm(car.xy[-1] - car.xy[0]) > 20 for car in cars):
        town = build_town(random)
        lights = light_states(town, random)
        cars = moving_cars(town, lights, random)
    travelled = [car.valid.all() * np.linalg.norm(car.xy[-1] - car.xy[0]) for car in cars]
    return SyntheticScene(
        id=f"synthetic-{name}",
        town=town,
        tracks=cars + bystanders(town, random),
        ego=int(np.argmax(travelled)),
        lights=lights[:, WARM_UP:],
        origin=random.uniform([-8000, -8000, 0], [8000, 8000, 200]),
        grade=random.uniform(-0.03, 0.03, 2),
    )


def _awkward_records(seed: int) -> list[bytes]:
    alone, nan, gap, jump, damaged = scenes = [
        synthetic_scene(name, seed) for name in ("ego-only", "nan", "gap", "jump", "damaged")
    ]
    alone.tracks = [alone.tracks[alone.ego]]
    alone.ego = 0
    nan.tracks[nan.ego].xy[40, 0] = np.nan
    gap.tracks[gap.ego].valid[30:50] = False
    jump.tracks[jump.ego].heading[45] += np.pi  # a detector that flips a box for one frame
    records = {scene.id: frame(encode_scenario(scene)) for scene in scenes}
    records[damaged.id] = records[damaged.id].replace(b"damaged", b"DAMAGED")
    return [*records.values(), frame(encode_scenario(synthetic_scene("0000", seed)))]


def write_demo(folder: Path, config: DemoConfig) -> None:
    folder.mkdir(parents=True)
    (folder / "README.txt").write_text(README)
    (folder / "awkward.tfrecord").write_bytes(b"".join(_awkward_records(config.seed)))
    firsts = range(0, config.scenes, SCENES_PER_FILE)
    for number, first in enumerate(firsts):
        with (folder / f"synthetic.tfrecord-{number:05d}-of-{len(firsts):05d}").open("wb") as file:
            for scene in range(first, min(first + SCENES_PER_FILE, config.scenes)):
                file.write(frame(encode_scenario(synthetic_scene(f"{scene:04d}", config.seed))))
