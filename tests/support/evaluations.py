"""Made-up evaluations, with chosen successes."""

import numpy as np
import pyarrow as pa

from milemark.metrics.comparison import Evaluation
from milemark.metrics.record import Record, Trials
from milemark.metrics.rows import OUTCOMES


def evaluation(succeeds, first_scene=0, label="e", record=None, **columns):
    """`succeeds` is bool [scenes, agents]. The first agent of each scene turns left."""
    rows = [
        {
            "driver": "policy",
            "mode": mode,
            "scene": f"s{first_scene + scene}",
            "track": f"s{first_scene + scene}/{agent}",
            "outcome": "success" if success else "collision",
            "step": 9,
            "at_fault_collision": not success,
            "score": float(success),
            "tags": ["straight" if agent else "left"],
        }
        | columns
        for mode in ("self_play", "log_replay")
        for (scene, agent), success in np.ndenumerate(succeeds)
    ]
    return Evaluation(label, pa.Table.from_pylist(rows, OUTCOMES), record or Record(course="same"))


def trials(hits=0, metres=5000, incidents=1, stuck=0, violations=0):
    """A record of 30 braking pairs, of which so many fail, and of 20 like worlds of 10 cars."""
    braking = {f"s{n}/0": [n < hits] * 2 for n in range(30)}
    endurance = {f"m~traffic{n}": (10, metres, incidents, stuck, violations) for n in range(20)}
    idm = Trials({}, dict.fromkeys(endurance, (10, 5000, 2, 1, 0)))
    return Record(course="same", trials={"policy": Trials(braking, endurance), "idm": idm})


def failing(scenes, of=40, agents=3, **options):
    """The first agent fails in so many of the scenes, and everyone else succeeds."""
    succeeds = np.ones((of, agents), bool)
    succeeds[:scenes, 0] = False
    return evaluation(succeeds, **options)
