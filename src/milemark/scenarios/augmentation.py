"""Making more scenes out of the logged ones."""

from dataclasses import replace

import numpy as np

from milemark.scene import Scene


def stretched(scene: Scene, most: float, random: np.random.Generator) -> Scene:
    """Scale a scene's plane and speeds by one random factor, and each box by its own."""
    if not most:
        return scene
    agents = scene.agents
    factor = np.float32(1 + random.uniform(-most, most))
    plane = np.array([factor, factor, 1], np.float32)
    boxes = 1 + random.uniform(-most / 2, most, (len(agents), 1)) * (1, 1, 0)
    return replace(
        scene,
        agents=replace(
            agents,
            position=agents.position * plane,
            velocity=agents.velocity * factor,
            size=agents.size * boxes.astype(np.float32),
        ),
        map=replace(
            scene.map, points=scene.map.points * plane, speed_limit=scene.map.speed_limit * factor
        ),
        signals=replace(scene.signals, stop_point=scene.signals.stop_point * plane),
    )
