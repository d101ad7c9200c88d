"""Splitting worlds into the batches that one simulator drives at a time."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from milemark.jit.simd import padded
from milemark.scene import Scene

MAX_AGENT_STEPS = 2**20  # in one batch. A recording simulator holds 28 bytes for each


def world_batches(scenes: Sequence[Scene], *, apart: bool = False) -> list[list[int]]:
    """Return the indices of worlds, given by their scenes, in ascending batches of bounded memory.

    A batch has at most MAX_AGENT_STEPS, unless it is a single world. With `apart`, it never has two
    worlds of one scene, nor of scenes that derive from one. A user's planner needs that: it sees
    all rows of a batch at once, and what replays in one world is the future of another's agent.

        for batch in world_batches([world.scene for world in worlds], apart=True):
            drive(Simulator([worlds[index] for index in batch], config), planner)
    """
    seen: Counter[str] = Counter()
    layers: dict[int, list[int]] = defaultdict(list)  # the first world of each scene, the second...
    for index, scene in enumerate(scenes):
        origin = scene.derived_from or scene.id
        layers[seen[origin] if apart else 0].append(index)
        seen[origin] += 1
    batches: list[list[int]] = []
    for layer in layers.values():
        room = 0
        for index in layer:
            size = padded(max(len(scenes[index].agents), 1)) * scenes[index].steps
            if size > room:
                batches.append([])
                room = MAX_AGENT_STEPS
            batches[-1].append(index)
            room -= size
    return batches
