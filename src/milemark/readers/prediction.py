"""What a motion prediction benchmark says of a scene."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from milemark.scene import Scene


def with_prediction(
    scene: Scene, current: int | None, difficulty: Mapping[int, int], of_interest: Iterable[str]
) -> Scene:
    """Return the scene with its prediction metadata, less what names no step or agent of it.

    `difficulty` holds the agents to predict by index, and `of_interest` holds agents' ids.
    """
    to_predict = [agent for agent in difficulty if 0 <= agent < len(scene.agents)]
    index = {name: agent for agent, name in enumerate(scene.agents.id.tolist())}
    return replace(
        scene,
        current_time_index=current if current is not None and 0 <= current < scene.steps else None,
        tracks_to_predict=tuple(to_predict),
        difficulty=tuple(difficulty[agent] for agent in to_predict),
        objects_of_interest=tuple(index[name] for name in of_interest if name in index),
    )
