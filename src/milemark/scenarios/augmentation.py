"""Making more scenes out of the logged ones."""

from dataclasses import replace

import numpy as np

from milemark.scene import Cue, Scene, Script


def _stretched_script(script: Script, factor: float) -> Script:
    """Scale a script's lengths and speeds, so that everything happens at the same time."""
    triggers = tuple(
        replace(
            t,
            threshold=t.threshold * (1 if t.cue in (Cue.TIME, Cue.EGO_ARRIVAL) else factor),
            point=(t.point[0] * factor, t.point[1] * factor),
            speed=None if t.speed is None else t.speed * factor,
            acceleration=t.acceleration * factor,
            offset=None if t.offset is None else t.offset * factor,
            lateral_speed=t.lateral_speed * factor,
        )
        for t in script.triggers
    )
    return replace(script, path=script.path * factor, triggers=triggers)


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
        missions=tuple(
            replace(mission, path=mission.path * factor, distance=mission.distance * float(factor))
            for mission in scene.missions
        ),
        scripts=tuple(_stretched_script(script, float(factor)) for script in scene.scripts),
    )
