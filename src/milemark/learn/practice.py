"""Turning a found failure into a world that a policy can learn from.

The logs of an edited scene never saw the edit. As they stand, the reward would charge the driver
for falling behind a human who had no reason to brake, and the replayed car behind would run into
it when it does brake. Crashing would then pay better than stopping.
"""

from dataclasses import replace

import numpy as np

from milemark.base.arrays import Array
from milemark.filters.controlled import GOAL_RADIUS, has_mission
from milemark.scene import TIME_STEP, AgentKind, Agents, Mission, Scene

SAME_LANE = 1.5  # metres between two logged centres
SAME_WAY = 0.8  # the cosine between two logged headings
MOST_TICKS = 5  # by which a variation has the edited road user earlier or later
MOST_METRES = 0.3  # and by which it moves it, along each axis
PATH_STEP = 0.5  # metres: the jitter of a standing car is less


def _path(scene: Scene, agent: int) -> Array:
    """Return an agent's logged positions [n, 2], without those at which it stands."""
    logged = scene.agents.position[agent, scene.agents.valid[agent], :2]
    kept = [logged[0]]
    for point in logged[1:]:
        if np.hypot(*(point - kept[-1])) > PATH_STEP:
            kept.append(point)
    return np.array(kept)


def followers(scene: Scene, agent: int) -> Array:
    """Return the vehicles that begin behind an agent, and later drive where its log did."""
    agents = scene.agents
    xy, own = agents.position[..., :2], agents.valid[agent]
    way = np.array([np.cos(agents.heading[agent, 0]), np.sin(agents.heading[agent, 0])])
    moves = np.linalg.norm(agents.goal() - xy[:, 0], axis=1) > GOAL_RADIUS
    is_behind = (xy[:, 0] - xy[agent, 0]) @ way < 0
    able = np.flatnonzero(
        (agents.kind == AgentKind.VEHICLE) & agents.valid[:, 0] & moves & is_behind
    )
    apart = np.linalg.norm(xy[able, :, None] - xy[agent, own], axis=3)
    alike = np.cos(agents.heading[able, :, None] - agents.heading[agent, own]) > SAME_WAY
    is_later = np.arange(scene.steps)[:, None] > np.flatnonzero(own)
    meets = (apart < SAME_LANE) & alike & is_later & agents.valid[able, :, None]
    return able[meets.any(axis=(1, 2))]


def without_logs(scene: Scene, driven: Array) -> Scene:
    """Return a scene in which the `driven` agents have missions along their logged paths.

    So have their followers, whom IDM then drives. An edited road user, which the scene lists among
    its `objects_of_interest`, keeps its track.
    """
    is_logged = ~has_mission(scene)
    is_logged[[script.agent for script in scene.scripts]] = False
    own = driven[is_logged[driven]].tolist()
    behind = {int(other) for agent in own for other in followers(scene, agent) if is_logged[other]}
    freed = sorted(behind.difference(scene.objects_of_interest).union(own))
    missions = tuple(Mission(agent, _path(scene, agent), 0.0) for agent in freed)
    return replace(scene, missions=scene.missions + missions) if missions else scene


def varied(scene: Scene, random: np.random.Generator) -> Scene:
    """Return a derived scene with its edited road user a little earlier or later, and aside.

    A failure lies on a knife's edge, which a policy could step off without learning anything.
    """
    edited = [agent for agent in scene.objects_of_interest if agent not in scene.chosen]
    if not (scene.derived_from and edited):
        return scene
    agents = Agents(**{name: values.copy() for name, values in vars(scene.agents).items()})
    for agent in edited:
        wanted = np.arange(scene.steps) - random.integers(-MOST_TICKS, MOST_TICKS + 1)
        taken = wanted.clip(0, scene.steps - 1)
        for states in (agents.position, agents.heading, agents.velocity, agents.valid):
            states[agent] = states[agent, taken]
        moved = agents.velocity[agent] * ((wanted - taken) * TIME_STEP)[:, None]
        moved += random.uniform(-MOST_METRES, MOST_METRES, 2)
        agents.position[agent, :, :2] += moved * agents.valid[agent, :, None]
    return replace(scene, agents=agents)
