"""Checking that another device gives the CPU's answers.

The device takes the CPU's state before each step, so rounding cannot grow into another episode.
Rounding may still tip a comparison within a step. A tie among the nearest is recognised as such,
and for any other a field may differ in a small share of the rows in which it says something.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from milemark.scene import TIME_STEP, Agents, MapKind, RoadMap, Scene, Signals, SignalState
from milemark.sim.agent_selection import Playable
from milemark.sim.config import SimConfig
from milemark.sim.launcher import TrafficPolicy
from milemark.sim.observation import SEGMENT, Group, Observation, observation_groups
from milemark.sim.results import StepResult

TOLERANCE = 2e-3  # on observations, actions and rewards, which lie within about +-1
TIE = 0.02  # metres between distances that count as equal
TIPPED_SHARE = 0.01
ACTION_NOISE = 0.05

AnySimulator = Any  # a `Simulator`. Its module imports this one, to check a device that it chooses


@dataclass
class Parity:
    """Counts of rows by field, summed over steps."""

    informative: Counter[str] = field(default_factory=Counter)  # not zero on the CPU
    differing: Counter[str] = field(default_factory=Counter)

    def add(self, name: str, expected: Tensor, differs: Tensor) -> None:
        self.informative[name] += int(_in_any_column(expected != 0).sum())
        self.differing[name] += int(differs.sum())

    @property
    def failures(self) -> list[str]:
        """A phrase for each field that differs more often than rounding explains."""
        return [
            f"{name} differs in {count} of {self.informative[name]} rows"
            for name, count in self.differing.items()
            if count > TIPPED_SHARE * self.informative[name]
        ]


def crossing() -> Scene:
    """Build a scene: two cars meet, one runs a red light into the kerb, and one arrives."""
    starts = np.array([(-9.0, 0.0), (0.3, -9.0), (4.0, 14.0), (-20.0, 30.0), (-19.0, 0.1)])
    heading = np.array([0.0, np.pi / 2, 0.1, 3.0, 0.0])
    steps = 13
    velocity = 9 * np.stack([np.cos(heading), np.sin(heading)], axis=1)[:, None].repeat(steps, 1)
    xy = starts[:, None] + velocity * TIME_STEP * np.arange(steps)[:, None]
    lines = np.array([[(13, 5), (14, 33)], [(7, 14.3), (29, 16)], [(-31, -4), (-5, -3)]])
    return Scene(
        id="crossing",
        format="built-in",
        dt=TIME_STEP,
        origin=np.zeros(3),
        ego=None,
        agents=Agents(
            id=np.arange(5).astype(str),
            kind=np.ones(5, np.uint8),
            size=np.tile(np.array([4.4, 1.9, 1.5], np.float32), (5, 1)),
            position=np.pad(xy, ((0, 0), (0, 0), (0, 1))).astype(np.float32),
            heading=heading[:, None].repeat(steps, 1).astype(np.float32),
            velocity=velocity.astype(np.float32),
            valid=np.ones((5, steps), bool),
        ),
        map=RoadMap(
            id=np.arange(3),
            kind=np.array([MapKind.ROAD_EDGE, MapKind.LANE, MapKind.ROAD_EDGE], np.uint8),
            subtype=np.zeros(3, np.uint8),
            speed_limit=np.zeros(3, np.float32),
            start=np.arange(0, 7, 2),
            points=np.pad(lines.reshape(-1, 2), ((0, 0), (0, 1))).astype(np.float32),
            links=np.zeros((0, 3), np.int32),
            on_route=np.zeros(3, bool),
        ),
        signals=Signals(
            lane_id=np.array([1]),
            stop_point=np.array([[7, 14.3, 0]], np.float32),
            state=np.full((1, steps), SignalState.STOP, np.uint8),
            valid=np.ones((1, steps), bool),
        ),
        has_heights=False,
    )


def _in_any_column(flags: Tensor) -> Tensor:
    return flags.flatten(1).any(dim=1) if flags.dim() > 1 else flags


def _rows_that_differ(expected: Tensor, found: Tensor) -> Tensor:
    is_close = (expected.float() - found.float()).abs() <= TOLERANCE  # which NaN is not
    return _in_any_column(~is_close)


def _distances(name: str, group: Group, items: Tensor) -> Tensor:
    """Return the metres [N, slots] by which a group's items were chosen."""
    x, y = (items[..., :2] * group.columns[0].scale).unbind(-1)
    if name != "road":
        return torch.hypot(x, y)
    cos, sin, length = items[..., 2:5].unbind(-1)
    beyond = ((x * cos + y * sin).abs() - length * SEGMENT / 2).clamp(min=0)
    return torch.hypot(beyond, y * cos - x * sin)


def _sets_that_differ(name: str, group: Group, expected: Tensor, found: Tensor) -> Tensor:
    """Return the rows [N] whose nearest items differ by more than a tie in order or last place."""
    ours = _distances(name, group, expected)
    theirs = _distances(name, group, found)
    is_matched = (torch.cdist(expected, found, p=torch.inf) <= TOLERANCE).any(dim=2)
    is_last = ours >= ours.amax(dim=1, keepdim=True) - TIE
    if name == "road":  # in no promised order
        ours = ours.sort().values
        theirs = theirs.sort().values
    is_as_near = (ours - theirs).abs() <= TIE
    return ~((is_matched | is_last) & is_as_near).all(dim=1)


def add_step(parity: Parity, config: SimConfig, expected: StepResult, found: StepResult) -> None:
    """Count the rows of each field in which a device's result differs from the CPU's."""
    groups = observation_groups(config)
    names = (*expected.obs._fields, *expected._fields[1:])
    pairs = zip((*expected.obs, *expected[1:]), (*found.obs, *found[1:]), strict=True)
    for name, (ours, on_device) in zip(names, pairs, strict=True):
        theirs = on_device.cpu()
        if name in groups and groups[name].is_set and ours.numel():
            parity.add(name, ours, _sets_that_differ(name, groups[name], ours, theirs))
        else:
            parity.add(name, ours, _rows_that_differ(ours, theirs))


def _driver_actions(sim: AnySimulator) -> dict[str, Tensor]:
    other = sim.idm_actions() if sim.config.task == "route" else sim.pursuit_actions()
    return {"expert": sim.expert_actions().cpu(), "baseline": other.cpu()}


def compare(
    simulator_class: type[AnySimulator],
    scenes: Sequence[Playable],
    config: SimConfig,
    device: str,
    steps: int,
    agents: list[list[int]] | None = None,
    traffic: TrafficPolicy | None = None,
    driver: Callable[[Observation[Tensor]], Tensor] | None = None,
    prepare: Callable[[AnySimulator], None] = lambda sim: None,
) -> Parity:
    """Step these worlds on the CPU and on a device, by the expert with noise, and compare.

    `traffic` and `driver`, whose actions are only compared, must take observations on either.
    `prepare` is first called on both simulators.
    """
    cpu = simulator_class(scenes, config, "cpu", agents=agents, traffic=traffic)
    other = simulator_class(scenes, config, device, agents=agents, traffic=traffic)
    prepare(cpu)
    prepare(other)
    random = torch.Generator().manual_seed(0)
    parity = Parity()
    for _ in range(steps):
        other._pool.take_state(cpu._pool)
        advised = _driver_actions(cpu)
        for name, theirs in _driver_actions(other).items():
            parity.add(name, advised[name], _rows_that_differ(advised[name], theirs))
        actions = advised["expert"] + ACTION_NOISE * torch.randn(len(cpu), 2, generator=random)
        expected = cpu.step(actions, restart=True)
        found = other.step(actions.to(other.device), restart=True)
        add_step(parity, config, expected, found)
        if driver:
            ours = driver(expected.obs)
            parity.add("driver", ours, _rows_that_differ(ours, driver(found.obs).cpu()))
    return parity


def known_answer_check(simulator_class: type[AnySimulator], device: str) -> str:
    """Return what a device gets wrong in a small scene of each task, or "" if nothing."""
    for config in (SimConfig(traffic="idm"), SimConfig(task="route", traffic="idm")):
        parity = compare(
            simulator_class, [crossing()], config, device, steps=5, agents=[[0, 1, 2, 3]]
        )
        if parity.failures:
            return f"It does not give the CPU's answers: {parity.failures[0]}."
    return ""
