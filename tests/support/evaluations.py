"""Made-up evaluations, with chosen successes."""

import numpy as np
import pyarrow as pa

from milemark.metrics.comparison import Evaluation
from milemark.metrics.rows import OUTCOMES


def evaluation(succeeds, first_scene=0, label="e", **columns):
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
    return Evaluation(label, pa.Table.from_pylist(rows, OUTCOMES))


def failing(scenes, of=40, agents=3, **options):
    """The first agent fails in so many of the scenes, and everyone else succeeds."""
    succeeds = np.ones((of, agents), bool)
    succeeds[:scenes, 0] = False
    return evaluation(succeeds, **options)
