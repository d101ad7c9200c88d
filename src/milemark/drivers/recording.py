"""Recording the expert as it drives with noise.

A step's `action` is the expert's clean one, which is the label to learn. Its `executed_action` is
the noisy one, which led to the step's reward and to the next observation.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from milemark.base.arrays import Array
from milemark.base.hashing import seed_of
from milemark.ledger.validity import Validity, measure, merge
from milemark.sim.config import SimConfig
from milemark.sim.observation import Observation, observation_groups
from milemark.sim.simulator import Simulator
from milemark.store.episodes import Episodes


class Recording(NamedTuple):
    episodes: Episodes  # one for each row that starts; observations are float16
    validity: Validity


def check_observation(obs: Observation[Tensor], rows: Array) -> Validity:
    """Statistics of some rows. An observation out of bounds is our bug, and stops the stage."""
    arrays = {name: tensor.cpu().numpy()[rows] for name, tensor in obs._asdict().items()}
    validity = {}
    for name, group in observation_groups(SimConfig()).items():
        values, mask = arrays[name], arrays.get(group.mask)
        if not values.size:
            continue
        if mask is not None and group.mask_columns:
            mask = mask[..., group.mask_columns]
        stats = validity[name] = measure(values, mask)
        leaks = mask is not None and values[~mask].any()
        if stats.non_finite or (stats.low or 0) < -1 or (stats.high or 0) > 1 or leaks:
            raise AssertionError(f"The simulator gave a bad {name} observation: {stats}, {leaks=}")
    return validity


def _noise(sim: Simulator, ids: Sequence[str], seed: int) -> Array:
    """[N, decisions, 2]. An episode's draws depend on its id and the seed alone."""
    decisions = -(-max(scene.steps for scene in sim.scenes) // sim.config.action_repeat)
    draws = [np.random.default_rng(seed_of(seed, i)).standard_normal((decisions, 2)) for i in ids]
    return np.array(draws, np.float32)


def record_expert(sim: Simulator, ids: list[str], noise: float, seed: int) -> Recording:
    """An episode also ends with its agent's log, beyond which there is no label."""
    disturbance = torch.from_numpy(_noise(sim, ids, seed) * np.float32(noise)).to(sim.device)
    validity: Validity = {}
    chunks: list[dict[str, Array]] = []
    owners = []
    obs = sim.reset()
    while len(rows := np.flatnonzero((sim.active & sim.has_expert()).cpu().numpy())):
        merge(validity, check_observation(obs, rows))
        actions = sim.expert_actions()
        seen = {
            name: (t.half() if t.is_floating_point() else t) for name, t in obs._asdict().items()
        }
        executed = (actions + disturbance[:, len(chunks)]).clamp(-1, 1)
        result = sim.step(executed)
        columns = seen | {"action": actions, "executed_action": executed, "reward": result.reward}
        chunks.append({name: column.cpu().numpy()[rows] for name, column in columns.items()})
        owners.append(rows)
        obs = result.obs
    owner = np.concatenate(owners)
    order = np.argsort(owner, kind="stable")
    joined = {name: np.concatenate([chunk[name] for chunk in chunks])[order] for name in chunks[0]}
    validity |= {name: measure(joined[name]) for name in ("action", "executed_action", "reward")}
    started, steps = np.unique(owner, return_counts=True)
    return Recording(Episodes([ids[row] for row in started], steps, joined), validity)
