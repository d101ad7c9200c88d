"""What `interfaces` times inside a process. Each probe prints one number.

They use only what the last release has too, so that another checkout can be timed alike.
"""

import atexit
import sys
import time
from itertools import islice

import milemark

SCENES = 32


class Planner:
    """Counts its agent steps a second, from each call to the next within a drive."""

    features = ("ego_history", "agents", "vector_map", "signals")
    shape = (2,)
    steps, seconds, last = 0, 0.0, 0.0

    def __call__(self, obs, features):
        kind, mask = type(self), features["ego_history_mask"]
        if not kind.last:
            atexit.register(lambda: print(kind.steps / kind.seconds))
        if mask[:, -2].any():  # not a drive's first step
            kind.steps += int(mask[:, -1].sum())
            kind.seconds += time.process_time() - kind.last
        kind.last = time.process_time()
        return obs.ego.new_full((len(mask), *self.shape), 0.01)


class TrajectoryPlanner(Planner):
    shape = (20, 4)


def _rate(work):
    """Do `work` once to load its kernels, and return how many items a second it then does."""
    work()
    started = time.process_time()
    return work() / (time.process_time() - started)


def evaluate_stage(*arguments):
    """The seconds of `milemark evaluate` from its filtered scenes to its written scores."""
    from milemark.cli.main import app
    from milemark.pipeline import evaluation

    def timed(*given, **named):
        started = time.process_time()
        scores = evaluate(*given, **named)
        seconds.append(time.process_time() - started)
        return scores

    seconds, evaluate, evaluation.evaluate = [], evaluation.evaluate, timed
    app(["evaluate", *arguments], standalone_mode=False)
    return seconds[0]


def read(logs):
    return _rate(lambda: len(list(islice(milemark.read(logs), SCENES))))


def dataset(workspace):
    from torch.utils.data import DataLoader

    loader = DataLoader(milemark.FeatureDataset(workspace, "all"), 64, shuffle=True)
    return _rate(lambda: sum(len(batch["step"]) for _ in range(10) for batch in loader))


def simulator(logs, policy_file):
    policy = milemark.load_policy(policy_file)
    sim = milemark.Simulator(list(islice(milemark.read(logs), SCENES)), policy.sim)

    def drive():
        steps, obs = 0, sim.reset()
        while active := int(sim.active.sum()):
            steps, obs = steps + active, sim.step(policy(obs)).obs
        return steps

    return _rate(drive)


def evaluate(logs, policy_file):
    scenes = list(islice(milemark.read(logs), SCENES))
    return _rate(lambda: milemark.evaluate(scenes, policy_file)["scenes"])


if __name__ == "__main__":
    print(globals()[sys.argv[1]](*sys.argv[2:]))
