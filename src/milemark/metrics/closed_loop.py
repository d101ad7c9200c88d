"""Driving some scenes in closed loop, in each mode."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from milemark.base.arrays import starts
from milemark.drivers.batches import world_batches
from milemark.drivers.built_in import Driver
from milemark.drivers.rollouts import record_rollouts
from milemark.geometry.bodies import moving_fields
from milemark.metrics.rows import IDM, LEARNED_TRAFFIC, LOG_REPLAY, SELF_PLAY
from milemark.scene import Scene
from milemark.scene.rollouts import Rollouts, X, Y
from milemark.sim.backends.devices import torch_device
from milemark.sim.config import SimConfig
from milemark.sim.launcher import TrafficPolicy
from milemark.sim.memory.bank import MapBank
from milemark.sim.memory.packing import Packer
from milemark.sim.simulator import Simulator
from milemark.sim.spec import WorldSpec

# Among reactive traffic each of a scene's agents has its own version of all the others' tracks. One
# driver's rollouts of a scene hold about so many states, at 28 bytes each, and at least MIN_OTHERS
# tracks a world. With 91 steps, that leaves none out up to 165 agents.
MAX_STATES = 2_500_000
MIN_OTHERS = 16


def _with_nearest_others(rollouts: Rollouts, most: int) -> Rollouts:
    """Keep, in each world of one agent, only the `most` other tracks that come nearest to it."""
    count = len(rollouts.episodes)
    world = rollouts.tracks[count:, 0]
    if np.bincount(world, minlength=1).max() <= most:
        return rollouts
    x, y = (rollouts.states[count:, :, axis] - rollouts.states[world, :, axis] for axis in (X, Y))
    gaps = np.where(rollouts.valid[count:] & rollouts.valid[world], np.hypot(x, y), np.inf)
    order = np.lexsort((gaps.min(axis=1), world))
    rank = np.arange(len(order)) - np.searchsorted(world[order], world[order])
    kept = np.concatenate([np.arange(count), count + np.sort(order[rank < most])])
    return rollouts._replace(
        tracks=rollouts.tracks[kept], states=rollouts.states[kept], valid=rollouts.valid[kept]
    )


def _joined(parts: Sequence[Rollouts]) -> Rollouts:
    """Return one scene's rollouts from those of its consecutive runs of worlds."""
    if len(parts) == 1:
        return parts[0]
    episodes = np.concatenate([part.episodes for part in parts])
    first_world = starts([part.episodes["world"].max() + 1 for part in parts])[:-1]
    episodes["world"] += np.repeat(first_world, [len(part.episodes) for part in parts])
    # The episodes' own tracks come first.
    pieces = [(part, slice(len(part.episodes))) for part in parts]
    pieces += [(part, slice(len(part.episodes), None)) for part in parts]
    tracks = [part.tracks[own] for part, own in pieces]
    renumbered = [
        np.add(own, (first, 0)) for own, first in zip(tracks, [*first_world] * 2, strict=True)
    ]
    decisions = max(part.actions.shape[1] for part in parts)
    actions = [
        np.pad(p.actions, [(0, 0), (0, decisions - p.actions.shape[1]), (0, 0)]) for p in parts
    ]
    return parts[0]._replace(
        episodes=episodes,
        route_fits=tuple(fit for part in parts for fit in part.route_fits),
        actions=np.concatenate(actions),
        tracks=np.concatenate(renumbered, dtype=np.int32),
        states=np.concatenate([part.states[own] for part, own in pieces]),
        valid=np.concatenate([part.valid[own] for part, own in pieces]),
    )


def drive_modes(
    together: Sequence[WorldSpec],
    drivers: Mapping[str, Driver],
    config: SimConfig,
    device: str = "cpu",
    packer: Packer | None = None,
    traffic_policy: TrafficPolicy | None = None,
    apart: bool = False,
) -> dict[tuple[str, str], list[Rollouts]]:
    """Drive each world's agents together, and then each alone among each kind of traffic.

    Returns each scene's rollouts, by driver and mode. An agent that is alone drives on after a
    fault, which the closed-loop score needs. In self-play that would change the others' drives.
    `apart` is that of `world_batches`, for a user's planner.
    """
    alone = [WorldSpec(spec.scene, agent[None]) for spec in together for agent in spec.agents]
    onward = replace(config, on_contact="ignore", traffic="replay")
    modes = {
        SELF_PLAY: (together, replace(config, traffic="replay"), None),
        LOG_REPLAY: (alone, onward, None),
        IDM: (alone, replace(onward, traffic="idm"), None),
    }
    learned = {LEARNED_TRAFFIC: (alone, onward, traffic_policy)} if traffic_policy else {}
    logs = {spec.scene: moving_fields(spec.scene) for spec in together}
    most_others = {
        spec.scene: max(MAX_STATES // (len(spec.agents) * spec.scene.steps), MIN_OTHERS)
        for spec in together
    }
    packer = packer or Packer()
    rollouts = {}
    for mode, (specs, settings, traffic) in (modes | learned).items():
        parts: dict[tuple[str, Scene], list[Rollouts]] = defaultdict(list)
        for batch in world_batches([spec.scene for spec in specs], apart=apart):
            worlds, bank = [specs[index] for index in batch], MapBank(torch_device(device), packer)
            sim = Simulator(worlds, settings, device, record=True, traffic=traffic, bank=bank)
            scenes = list(dict.fromkeys(sim.scenes))
            for name, driver in drivers.items():
                recorded = record_rollouts(
                    sim,
                    driver,
                    faults_end=config.on_contact != "ignore",
                    logs=None if mode in (SELF_PLAY, LOG_REPLAY) else [logs[s] for s in scenes],
                )
                for scene, own in zip(scenes, recorded, strict=True):
                    kept = _with_nearest_others(own, most_others[scene])
                    parts[name, scene].append(kept)
        for name in drivers:
            rollouts[name, mode] = [_joined(parts.pop((name, scene))) for scene in logs]
    return rollouts
