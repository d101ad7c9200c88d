"""Checking that another device gives the CPU's answers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from milemark.scene import TIME_STEP, Agents, MapKind, RoadMap, Scene, Signals, SignalState
from milemark.sim.config import SimConfig
from milemark.sim.results import StepResult
from milemark.sim.simulator import Simulator

TOLERANCE = 2e-3  # on observations and rewards, which lie within about +-1


class Parity(NamedTuple):
    rows: int  # active rows, summed over steps
    differing: int  # those in which any flag differs, or any value by more than TOLERANCE
    first: str


def crossing() -> Scene:
    """Two cars meet at a junction, one runs a red light into the kerb, and one arrives."""
    starts = np.array([(-9.0, 0.0), (0.3, -9.0), (4.0, 14.0), (-20.0, 30.0), (-19.0, 0.1)])
    heading, steps = np.array([0.0, np.pi / 2, 0.1, 3.0, 0.0]), 13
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
            np.array([1]),
            np.array([[7, 14.3, 0]], np.float32),
            np.full((1, steps), SignalState.STOP, np.uint8),
            np.ones((1, steps), bool),
        ),
        has_heights=False,
    )


def _differences(ours: StepResult, theirs: StepResult) -> dict[str, torch.Tensor]:
    """By field: the rows that differ."""
    fields = (
        (result.obs._asdict() | dict(list(result._asdict().items())[1:]))
        for result in (ours, theirs)
    )
    a, b = fields
    gaps = {name: ~((a[name].float() - b[name].cpu().float()).abs() <= TOLERANCE) for name in a}
    return {name: gap.flatten(1).any(dim=1) if gap.dim() > 1 else gap for name, gap in gaps.items()}


def compare(
    scenes: Sequence[Scene],
    config: SimConfig,
    device: str,
    steps: int,
    agents: list[list[int]] | None = None,
) -> Parity:
    """Both get the same actions, from the device's own expert with noise."""
    cpu, other = (Simulator(scenes, config, name, agents=agents) for name in ("cpu", device))
    random, rows, differing, first = torch.Generator().manual_seed(0), 0, 0, ""
    for step in range(steps):
        rows += int(cpu.active.sum())
        actions, expert = cpu.expert_actions(), other.expert_actions().cpu()
        noisy = expert + 0.05 * torch.randn(actions.shape, generator=random)
        found = _differences(
            cpu.step(noisy, restart=True), other.step(noisy.to(other.device), restart=True)
        )
        found["expert"] = ~((actions - expert).abs() <= 10 * TOLERANCE).all(dim=1)
        differing += int(torch.stack(list(found.values())).any(dim=0).sum())
        first = first or next(
            (f"{name} at step {step}" for name, gap in found.items() if gap.any()), ""
        )
    return Parity(rows, differing, first)


def known_answer_check(device: str) -> str:
    """Empty if the device passes; otherwise what went wrong."""
    parity = compare([crossing()], SimConfig(traffic="idm"), device, steps=6, agents=[[0, 1, 2, 3]])
    return f"It does not give the CPU's answers: see {parity.first}." if parity.differing else ""
