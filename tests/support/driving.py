"""Driving a simulator in tests, and reading its observations by name."""

import torch

from milemark.sim.observation import observation_groups


def coast(sim):
    return torch.zeros(len(sim), 2)


def hold(sim):
    """Brake to a standstill, and stay."""
    push = (-sim.pose[:, 3] / (0.6 * sim.config.action_repeat)).clamp(-1, 0)
    return torch.stack([push, torch.zeros(len(sim))], dim=1)


def drive_out(sim, driver):
    """Step by `driver(sim)` until nobody is active. Returns the results."""
    results = []
    while sim.active.any():
        results.append(sim.step(driver(sim)))
    return results


def fields(result):
    """Every tensor of an observation or of a step's result."""
    return [leaf for part in result for leaf in (part if isinstance(part, tuple) else [part])]


def assert_same(found, expected, atol=0.0):
    for ours, theirs in zip(fields(found), fields(expected), strict=True):
        if not torch.equal(ours, theirs):
            torch.testing.assert_close(ours, theirs, atol=atol, rtol=0)


def column(sim, obs, group, name):
    """One column of a group, in its own unit."""
    columns = observation_groups(sim.config)[group].columns
    index = [column.name for column in columns].index(name)
    return getattr(obs, group)[..., index].numpy() * columns[index].scale
