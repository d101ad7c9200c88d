"""Straight streets to search, and a driver for them that brakes at the alarm, or has a bug."""

from dataclasses import replace

import numpy as np
import torch

from milemark.scene import AgentKind
from support.roads import along, kerbs, lane, road_scene, straight

STEPS = 91


def street(name="street", speed=10.0, others=()):
    """Two lanes run east, at y = 0 and 3.5. The first agent drives the right one at the limit."""
    right, left = (straight((-200, y), (200, y)) for y in (0, 3.5))
    lanes = [lane(1, right, speed_limit=speed), lane(2, left, speed_limit=speed)]
    movers = [along(right, 200, speed, steps=STEPS), *others]
    return replace(road_scene(movers, [*lanes, *kerbs(right, 5.6, 2.6)]), id=name)


def streets(count):
    return [street(f"street{n}", 11.0 + 3 * n / count) for n in range(count)]


class BrakesAtTheAlarm:
    """It heeds nobody, but brakes fully while the present predicts a contact within 4 s.

    A `bug` is "cyclists", whom it does not see; "cut_ins", which it sees once they are over; or
    "range", which is then 9 m. It reads the true states, and its road runs along x.
    """

    def __init__(self, bug=None):
        self.bug = bug

    def reset(self, sim):
        agents = [scene.agents for scene in sim.scenes]
        self.size = np.array([own.size[:, :2] / 2 for own in agents])
        self.kind = np.array([own.kind for own in agents])

    def __call__(self, sim, obs):
        count, agents = self.kind.shape
        record = sim.trajectories().values.reshape(count, STEPS, 7, -1)
        x, y, _, cos, sin, vx, vy = record[range(count), sim.steps, :, :agents].transpose(1, 0, 2)
        dx, dy, speed = x - x[:, :1], y - y[:, :1], sim.pose[:, 3].numpy()
        long, wide = self.size.transpose(2, 0, 1)
        reach_x = long[:, :1] + long * abs(cos) + wide * abs(sin) + 0.1
        reach_y = wide[:, :1] + long * abs(sin) + wide * abs(cos) + 0.1
        seen = (dx > 0) & (dx < (9 if self.bug == "range" else 1e3))
        if self.bug == "cyclists":
            seen &= self.kind != AgentKind.CYCLIST
        if self.bug == "cut_ins":
            changes_lanes = (self.kind == AgentKind.VEHICLE) & (abs(vy) > 0.01)
            seen &= ~changes_lanes
        ahead = np.linspace(0, 4, 41)[:, None, None]
        meets = abs(dx + (vx - speed[:, None]) * ahead) < reach_x
        meets &= abs(dy + vy * ahead) < reach_y
        actions = sim.idm_actions(blind=True)
        braking = torch.from_numpy(-(speed / 0.3 / 6).clip(0, 1))
        sounds = torch.from_numpy((meets & seen).any(axis=(0, 2)))
        actions[:, 0] = torch.where(sounds, braking, actions[:, 0])
        return actions
