"""What one driver did in one scene. Scores and pictures read only this and the scene."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from milemark.base.arrays import Array
from milemark.scene import Scene, heading32

NEVER = -1  # as a step
# The columns of a state, which are a body's moving fields. BOTTOM is the height of its underside.
X, Y, BOTTOM, COS, SIN, VX, VY = range(7)
# States and actions are whole multiples of the inverses of these, so that storing loses nothing.
STATE_SCALE = np.array([2**10, 2**10, 2**10, 2**14, 2**14, 2**10, 2**10], np.float32)
ACTION_SCALE = np.float32(2**10)

EPISODE = np.dtype(
    [
        ("world", "<i4"),  # agents that were driven together share it
        ("agent", "<i4"),
        ("end_step", "<i4"),  # at which the task ends its episode
        ("last_step", "<i4"),  # at which its drive ended; later, if it drove on after a fault
        ("cut_short", "?"),  # a contact ended the drive itself
        # The first of each in the whole drive, or NEVER.
        ("goal_step", "<i4"),
        ("collision_step", "<i4"),
        ("offroad_step", "<i4"),
        ("red_light_step", "<i4"),
        ("off_route_step", "<i4"),
        ("hit_agent", "<i4"),  # an index into the scene's agents
        ("hit_edge", "<i4"),  # an index into its map
        ("route_distance", "<f4"),  # metres
        ("logged_distance", "<f4"),  # the human's; if it was cut short, until then
        ("speeding_step", "<i4"),
        ("wrong_way_step", "<i4"),
        ("stop_sign_step", "<i4"),
        ("artefact_step", "<i4"),  # of a contact with one who appeared too late to avoid
        ("has_mission", "?"),  # it has no log, and `logged_distance` is what it had to cover
    ]
)


class Rollouts(NamedTuple):
    """E driven agents in one or more worlds, and all K tracks there that left their logs.

    The first E tracks are the episodes'. An agent that has no track in a world replays its log.
    """

    task: str
    start: int  # the first step
    action_repeat: int
    episodes: Array  # EPISODE [E], by world and then by agent
    route_fits: tuple[str | None, ...]  # of each episode, as `routes.builder.Fit` names them
    actions: Array  # float32 [E, decisions, 2]; 0 after the drive
    tracks: Array  # int32 [K, 2]: world and agent
    states: Array  # float32 [K, T, 7]; 0 where `valid` is False
    valid: Array  # bool [K, T]; False before `start`, and after its world's last step

    def world_end(self, world: int) -> int:
        return int(self.episodes["last_step"][self.episodes["world"] == world].max())

    def played(self, scene: Scene, world: int) -> Scene:
        """Return the scene with one world's tracks in the place of their logs, from `start` on."""
        own = self.tracks[:, 0] == world
        at = (self.tracks[own, 1], slice(self.start, None))
        states, there = self.states[own, self.start :], self.valid[own, self.start :]
        agents = scene.agents
        position, heading = agents.position.copy(), agents.heading.copy()
        velocity, valid = agents.velocity.copy(), agents.valid.copy()
        half_height = agents.size[at[0], 2:] / 2 * there * scene.has_heights
        position[at] = np.dstack([states[..., :BOTTOM], states[..., BOTTOM] + half_height])
        heading[at] = heading32(np.arctan2(states[..., SIN], states[..., COS]))
        velocity[at] = states[..., VX:]
        valid[at] = there
        moved = replace(agents, position=position, heading=heading, velocity=velocity, valid=valid)
        return replace(scene, agents=moved)
