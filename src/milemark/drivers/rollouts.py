"""Driving a simulator to the end, and keeping what happened as `Rollouts`."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from milemark.base.arrays import Array
from milemark.drivers.built_in import Driver, start_drive
from milemark.geometry.bodies import ABSENT, MOVING, moving_fields
from milemark.scene.rollouts import ACTION_SCALE, EPISODE, NEVER, STATE_SCALE, Rollouts, X, Y
from milemark.sim.simulator import Simulator

ON_LOG = 0.01  # metres. A reactive agent that never gets further from its log counts as replayed
_FAULTS = ("collision_step", "offroad_step", "off_route_step")


def episodes_of(sim: Simulator, faults_end: bool) -> Array:
    """Return what has happened to each row, as EPISODE [N].

    With `faults_end`, an episode ends at its first contact or where it leaves its route, even if
    the simulator drove on.
    """
    events = sim.events()
    episodes = np.zeros(len(sim), EPISODE)
    for name in set(events._fields) & set(EPISODE.names or ()):
        episodes[name] = getattr(events, name)
    episodes["world"], episodes["agent"] = sim.world, sim.agent
    episodes["has_mission"] = [
        any(mission.agent == agent for mission in spec.scene.missions)
        for spec in sim.specs
        for agent in spec.agents.tolist()
    ]
    steps = np.array([episodes[name] for name in _FAULTS])
    first_fault = np.where(steps == NEVER, events.last_step, steps).min(axis=0)
    episodes["end_step"] = first_fault if faults_end else events.last_step
    if sim.config.on_contact != "ignore":
        cut_short = (events.collision_step != NEVER) | (events.offroad_step != NEVER)
        so_far = events.route_distance + sim.privileged_obs()[:, 0].cpu().numpy()
        episodes["cut_short"] = cut_short
        is_logged = cut_short & ~episodes["has_mission"]
        episodes["logged_distance"][is_logged] = so_far[is_logged]
    return episodes


def _drive(sim: Simulator, driver: Driver) -> Array:
    """Run every episode to its end. Return the actions [N, decisions, 2], 0 for inactive rows."""
    obs = start_drive(sim, driver)
    active = sim.active
    chosen: list[Tensor] = []
    took_part: list[Tensor] = []
    while active.any():
        actions = torch.as_tensor(driver(sim, obs))
        result = sim.step(actions)
        if actions.dim() == 1:  # an inactive row's index was checked too
            actions = sim.action_table[actions.long()]
        chosen.append(actions.detach().to("cpu", torch.float32, copy=True))
        took_part.append(active)
        obs, active = result.obs, result.active
    values = torch.stack(chosen, dim=1).numpy()
    mask = torch.stack(took_part, dim=1).cpu().numpy()
    return np.rint(np.where(mask[..., None], values, 0).clip(-1, 1) * ACTION_SCALE) / ACTION_SCALE


def _departed(trajectories: Array, log: Array, played: Array) -> Array:
    """Return bool [worlds, slots]: who is not where the log has it, at some tick in `played`."""
    away = np.abs(trajectories[:, :, X] - log[:, X]) > ON_LOG
    away |= (np.abs(trajectories[:, :, Y] - log[:, Y]) > ON_LOG) & (log[:, X] != ABSENT)
    return (away & played[..., None]).any(axis=1)


def record_rollouts(
    sim: Simulator, driver: Driver, *, faults_end: bool, logs: Sequence[Array] | None = None
) -> list[Rollouts]:
    """Drive a recording simulator, and return the rollouts of each run of worlds of one scene.

    If the others do not replay, `logs` are those scenes' `moving_fields`.
    """
    actions = _drive(sim, driver)
    episodes, trajectories, config = episodes_of(sim, faults_end), sim.trajectories(), sim.config
    fits = [fit and fit.value for fit in sim.route_fits]
    first = 0
    recorded = []
    for number, (scene, group) in enumerate(groupby(sim.scenes)):
        stop = first + len(list(group))
        rows = slice(*np.searchsorted(sim.world, [first, stop]))
        own = episodes[rows].copy()
        own["world"] -= first
        values = trajectories.values[trajectories.start[first] : trajectories.start[stop]]
        values = values.reshape(stop - first, scene.steps, MOVING, -1)
        ticks = np.arange(scene.steps)
        played = (ticks >= config.start_step) & (ticks <= trajectories.step[first:stop, None])
        tracks = np.column_stack([own["world"], own["agent"]])
        if logs is not None or scene.scripts or scene.missions:
            log = moving_fields(scene) if logs is None else logs[number]
            others = _departed(values, log, played)
            others[own["world"], own["agent"]] = False
            tracks = np.concatenate([tracks, np.argwhere(others)], dtype=np.int32)
        states = values[tracks[:, 0], :, :, tracks[:, 1]]
        valid = played[tracks[:, 0]] & (states[..., X] != ABSENT)
        states[~valid] = 0
        decisions = -(-(own["last_step"].max() - config.start_step) // config.action_repeat)
        rollouts = Rollouts(
            task=config.task,
            start=config.start_step,
            action_repeat=config.action_repeat,
            episodes=own,
            route_fits=tuple(fits[rows]),
            actions=actions[rows, :decisions],
            tracks=tracks,
            states=np.ascontiguousarray(np.rint(states * STATE_SCALE) / STATE_SCALE),
            valid=valid,
        )
        recorded.append(rollouts)
        first = stop
    return recorded
