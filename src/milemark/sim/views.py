"""One world as it stands now, on the host, for pictures and for planners that want exact state."""

from typing import NamedTuple

import numpy as np

from milemark.base.arrays import Array
from milemark.geometry import bodies as body
from milemark.routes import points
from milemark.scene import Scene
from milemark.sim.memory.pool import WorldPool


class WorldView(NamedTuple):
    """The current state of one world of A agents. Positions are metres from the scene's origin."""

    scene: Scene  #: The scene being played, which holds the map, the lights and the box sizes.
    step: int  #: The scene step that the world has reached.
    pose: Array  #: Each agent's x, y, heading and speed [A, 4]; 0 where it is not present.
    present: Array  #: Whether each agent is in the world now, bool [A].
    driven: Array  #: The indices of the agents that are the world's rows.
    goals: dict[int, Array]  #: On the goal task: each active agent's goal [2].
    routes: dict[int, Array]  #: On the route task: the rest of each active agent's route [n, 2].


def view_of(pool: WorldPool, world: int) -> WorldView:
    packed = pool.playing_in(world)
    scene, driven = packed.spec.scene, packed.spec.agents
    bodies = pool.bodies.tensor[world, :, : len(scene.agents)].cpu().numpy()
    present = bodies[body.X] != body.ABSENT
    heading = np.arctan2(bodies[body.SIN], bodies[body.COS])
    speed = bodies[body.VX] * bodies[body.COS] + bodies[body.VY] * bodies[body.SIN]
    pose = np.column_stack([bodies[body.X], bodies[body.Y], heading, speed])
    actors = pool.actors.read()[pool.layout.first_actor[:-1][world] :]
    goals, routes = {}, {}
    for agent, actor, own in zip(driven.tolist(), actors, packed.routes, strict=False):
        if actor["active"] and own is None:
            goals[agent] = np.array([actor["goal_x"], actor["goal_y"]])
        elif actor["active"] and own is not None:
            floats = own.floats[actor["route_offset"] :][: actor["route_size"]]
            table = floats.reshape(-1, points.FIELDS)
            routes[agent] = table[table[:, points.ARC] >= actor["arc"]][:, [points.X, points.Y]]
    return WorldView(
        scene=scene,
        step=int(pool.worlds.field("tick")[world]),
        pose=np.where(present[:, None], pose, 0),
        present=present,
        driven=driven.copy(),
        goals=goals,
        routes=routes,
    )
