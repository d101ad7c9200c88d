"""The stored files of the released workspaces, for tests of single formats."""

import tarfile
from pathlib import Path

import numpy as np
import torch

import milemark

RELEASED = Path(__file__).parents[1] / "released"
_PARTS = ("outputs", ".milemark/checkpoints", ".milemark/demo")


def archive_of(name):
    """`driving` and `traces` are the workspaces of 0.1.0, and `route` is that of 0.2.0."""
    (archive,) = RELEASED.glob(f"{name}-v*.tar.xz")
    return archive


def frozen_files(name, folder):
    """Unpack a released workspace's outputs, checkpoints and demo logs. Returns its root."""
    wanted = tuple(f"{name}/{part}/" for part in _PARTS)
    with tarfile.open(archive_of(name)) as archive:
        members = [member for member in archive if member.name.startswith(wanted)]
        archive.extractall(folder, members, filter="tar")
    return folder / name


def frozen_drives(root, driven_by):
    """Return the actions [decisions, N, 2] of the route workspace's policy, in self-play.

    The worlds are stepped by the actions `driven_by`, so that rounding cannot grow. They are
    three of its demo scenes, and two that hold stop signs and a car across the road.
    """
    from milemark.readers.polylines import Polyline
    from milemark.scene import MapKind
    from support.logs import car
    from support.roads import along, lane, road_scene, straight

    east, north = straight((-60, 0), (90, 0)), straight((0, -60), (0, 90))
    lanes = [lane(1, east[:109], successors=[2]), lane(2, east[108:]), lane(3, north)]
    sign = Polyline(MapKind.STOP_SIGN, np.array([[-7.0, -4.0]]), 9)
    crossing = [along(east, 30, 7, steps=151), along(north, 5, 8, steps=151)]
    blocked = [along(east, 0, 6, steps=201), car(-30, 0.6, 2.6, speed=0, steps=201)]
    scenes = list(milemark.read(next((root / ".milemark/demo").glob("synthetic.*"))))[:3]
    policy = milemark.load_policy(root / "outputs/train/policy.safetensors")
    worlds = [
        *scenes,
        milemark.WorldSpec(road_scene(crossing, [*lanes, sign]), np.arange(2)),
        milemark.WorldSpec(road_scene(blocked, lanes), np.arange(1)),
    ]
    sim = milemark.Simulator(worlds, policy.sim)
    obs, actions = sim.reset(), []
    for recorded in driven_by:
        actions.append(policy(obs) * sim.active[:, None])
        obs = sim.step(recorded).obs
    return torch.stack(actions).numpy()
