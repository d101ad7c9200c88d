"""The share of blocked lanes that a driver gets past, lawfully and with no contact.

    python -m benchmarks.blocked_lanes idm [--cases 300] [--seed 0] [--write FOLDER]

The cases are drawn at random, and are none of the exam's. As there, a case counts only if a
reference manoeuvre passes it.
"""

import argparse
from collections import Counter

import numpy as np
import torch

from milemark import FeatureConfig, Road, Scenario, Scene, SimConfig, Uniform, sweep, write
from milemark.metrics.passable import witnesses
from milemark.pipeline.driver_spec import DriverSpec
from milemark.pipeline.exam import drive_cases, under_exam_conditions
from milemark.scenarios.exam.parts import add_stream
from milemark.sim.memory.bank import MapBank

SECONDS = 45
CHOICES = {
    "what": ("car", "wreck", "pile_up", "bus", "truck", "barrier", "debris", "cones"),
    "road": ("straight", "left", "right"),
    "beside": ("same_way", "oncoming_lane", "oncoming_traffic"),
}


def _block(test: Scenario, what: str, at: float, offset: float, degrees: float) -> None:
    lane = test.road.lane()
    if what == "cones":
        for along in np.arange(0, 36.0, 3):
            test.obstacle("cone", lane, at=at + along, offset=min(along / 6, 3) - 1.6)
    elif what in ("wreck", "pile_up"):
        test.obstacle("car", lane, at=at, offset=offset - 0.5, degrees=degrees)
        if what == "pile_up":
            test.obstacle("van", lane, at=at + 6.5, offset=-0.4, degrees=-degrees / 2)
            test.obstacle("debris", lane, at=at - 5, offset=0.8)
    else:
        turn = degrees / (2 if what in ("barrier", "debris") else 12)
        test.obstacle(what, lane, at=at, offset=offset, degrees=turn)


def blocked(what: str, road: str, beside: str, v: float, offset: float, degrees: float) -> Scenario:
    lanes, length = 2 if beside == "same_way" else 1, 200 + SECONDS * v
    if road == "straight":
        way = Road.straight(lanes, 2 - lanes, length, speed_limit=v)
    else:
        turn = 90 if road == "left" else -90
        way = Road.curved(40 + v * v / 2, turn, lanes, 2 - lanes, 40, length, speed_limit=v)
    test, at = Scenario(way, SECONDS), 45 + 4 * v
    test.ego(way.lane(), at=10, speed=v, distance=at + 50)
    _block(test, what, at, offset, degrees)
    if beside == "oncoming_traffic":
        against = way.lane(-1)
        abreast = float(against.locate(way.lane().point(at))[0])
        add_stream(test, against, at=abreast, speed=v, first=3, last=SECONDS, platoon=3, gap=18)
    return test


def cases(count: int, seed: int = 0) -> list[Scene]:
    ranges = {"v": Uniform(7, 17), "offset": Uniform(-0.7, 0.3), "degrees": Uniform(-60, 60)}
    return sweep(blocked, samples=count, seed=seed, **CHOICES, **ranges)


def outcomes(policy: str, scenes: list[Scene]) -> dict[str, str]:
    """Return how each drive ends, by the id of each scene that can be passed."""
    subject = DriverSpec.named(policy, SimConfig(task="route"), FeatureConfig())
    bank = MapBank(torch.device("cpu"))
    passable = [s for s, proof in zip(scenes, witnesses(scenes, bank), strict=True) if proof]
    ended = drive_cases(passable, under_exam_conditions(subject), bank)
    return {scene.id: end.outcome for scene, end in zip(passable, ended, strict=True)}


def _line(label: str, ended: list[str]) -> str:
    counts = Counter(ended)
    passed = counts.pop("success", 0)
    how = ", ".join(f"{count} {name}" for name, count in counts.most_common())
    return f"{label:<24}{passed:>4} of {len(ended):<4}{passed / max(len(ended), 1):>7.1%}  {how}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("policy", help="As for `milemark evaluate --policy`.")
    parser.add_argument("--cases", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--write", metavar="FOLDER", help="Write the failed cases here.")
    options = parser.parse_args()
    scenes = cases(options.cases, options.seed)
    ended = outcomes(options.policy, scenes)
    for label in (f"{name}={value}" for name, values in CHOICES.items() for value in values):
        print(_line(label, [end for case, end in ended.items() if f"-{label}-" in case]))
    print(_line("all", list(ended.values())))
    print(f"{len(scenes) - len(ended)} more are not counted: no reference manoeuvre passes them.")
    if options.write:
        write([s for s in scenes if ended.get(s.id, "success") != "success"], options.write)


if __name__ == "__main__":
    main()
