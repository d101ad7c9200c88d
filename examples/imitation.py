"""A lab's own model as the pipeline's train stage. docs/own-model.md is its tutorial.

The planner learns from every demonstration. It works in the route's frame, and predicts several
modes, each a profile of acceleration along the route and of offset from it.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Subset

import milemark
from milemark.scene import SignalState

STEPS, KNOTS, DT = 50, 10, 0.1  # a plan has a point every DT seconds, and a knot every 0.5 s
SPACING = 2.0  # metres between the route's points
SETTLING = 10.0  # metres within which a plan leaves its present offset from the route
STOP = torch.tensor([SignalState.STOP, SignalState.ARROW_STOP], dtype=torch.uint8)
CAUTION = torch.tensor([SignalState.CAUTION, SignalState.ARROW_CAUTION], dtype=torch.uint8)
Features = dict[str, Tensor]


@dataclass(frozen=True)
class Settings:
    """The section `imitation` of params.yaml."""

    width: int
    modes: int
    epochs: int
    learning_rate: float
    speed_noise: float  # m/s, on a share of the samples, from which the plan learns to recover
    shield: bool


def to_route_frame(features: Features, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return how far points [N, K, 2] are along and left of the route, and its heading there."""
    route = features["route"]
    distances = torch.cdist(points, route[..., :2]).where(features["route_mask"][:, None], 1e9)
    nearest = distances.argmin(dim=2)
    x, y, heading, _ = route.gather(1, nearest[..., None].expand(-1, -1, 4)).unbind(2)
    dx, dy = points[..., 0] - x, points[..., 1] - y
    along = nearest * SPACING + dx * heading.cos() + dy * heading.sin()
    return along, dy * heading.cos() - dx * heading.sin(), heading


def from_route_frame(route: Tensor, along: Tensor, left: Tensor) -> Tensor:
    """Return the x, y and heading [N, K, 3] of places [N, K] in the route's frame."""
    nearest = (along / SPACING).round().long().clamp(0, route.shape[1] - 1)
    x, y, heading, _ = route.gather(1, nearest[..., None].expand(-1, -1, 4)).unbind(2)
    beyond, cos, sin = along - nearest * SPACING, heading.cos(), heading.sin()
    return torch.stack([x + beyond * cos - left * sin, y + beyond * sin + left * cos, heading], 2)


def nearness(metres: Tensor, scale: float) -> Tensor:
    return torch.exp(-((metres / scale) ** 2))


def agent_inputs(features: Features, front: Tensor, speed: Tensor) -> Tensor:
    """Return [N, K, 16]: where each other agent is and soon will be, as seen along the route."""
    now, before = features["agents"][:, :, -1], features["agents"][:, :, -6]
    columns = []
    for seconds in (2.5, 1.0, 0.0):
        ahead = now[..., :2] + seconds * now[..., 4:6]
        along, left, heading = to_route_frame(features, ahead)
        gap = along - front - now[..., 6] / 2
        columns += [((gap - seconds * speed) / 20).tanh(), (left / 4).tanh(), nearness(left, 1.5)]
    onward = now[..., 4] * heading.cos() + now[..., 5] * heading.sin()
    change = now[..., 4:6].norm(dim=2) - before[..., 4:6].norm(dim=2)
    needed = (speed**2 - onward.clamp(min=0) ** 2) / (2 * (gap - 1).clamp(min=0.5))  # braking
    in_the_way = nearness(left, 1.5) * (along > front)
    columns += [onward / 10, (onward - speed) / 5, change * features["agents_mask"][:, :, -6]]
    columns += [in_the_way * (needed / 3).tanh(), in_the_way * nearness(gap, 8), now[..., 7] / 2]
    return torch.stack([*columns, now[..., 2] * heading.cos() + now[..., 3] * heading.sin()], 2)


def stop_inputs(features: Features, front: Tensor, speed: Tensor) -> Tensor:
    """Return [N, 12]: how near the next red, yellow and other light are, and the next stop sign."""
    along, left, _ = to_route_frame(features, features["signals"])
    is_ahead = features["signals_mask"] & (left.abs() < 1.5) & (along > front - 2)
    is_red, is_yellow = (torch.isin(features["signals_state"], own) for own in (STOP, CAUTION))
    kinds = (is_red, is_yellow, ~is_red & ~is_yellow)
    lines = [along.where(is_ahead & kind, 1e3).amin(dim=1) for kind in kinds]
    arcs = SPACING * torch.arange(features["route"].shape[1])
    lines.append(arcs.where(features["route_stop_sign"], 1e3).amin(dim=1))
    gap = torch.stack(lines, dim=1) - front
    needed = speed**2 / (2 * gap.clamp(min=1))
    return torch.cat([nearness(gap, 6), nearness(gap, 30), (needed / 3).tanh()], dim=1)


def mlp(inputs: int, width: int, outputs: int) -> nn.Module:
    hidden = [nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()]
    return nn.Sequential(*hidden, nn.Linear(width, outputs))


class Planner(nn.Module):
    features = ("ego_history", "route", "agents", "signals")
    observes = ()  # it reads nothing of the simulator's observation

    def __init__(self, width: int, modes: int) -> None:
        super().__init__()
        self.agents = mlp(16, width // 2, width // 2)
        self.head = mlp(width // 2 + 12 + 8, width, modes * 2 * KNOTS)

    def forward(self, obs: object, features: Features) -> Tensor:
        """Return x, y, heading and speed [N, modes, STEPS, 4]. The first mode is driven."""
        # Of its own past it reads only the present, or it would learn to go on doing what it does.
        route, ego = features["route"], features["ego_history"][:, -1]
        speed, limit = ego[:, 4:5], route[:, :1, 3]
        along, left, _ = to_route_frame(features, torch.zeros(len(ego), 1, 2))
        front = along + ego[:, 6:7] / 2
        codes = self.agents(agent_inputs(features, front, speed)).relu()
        others = (codes * features["agents_mask"][:, :, -1:]).amax(dim=1)
        curvature = route[..., 2].diff().sin().abs() * features["route_mask"][:, 1:] / SPACING
        bends = torch.stack([curvature[:, :points].amax(dim=1) for points in (3, 8, 20)], dim=1)
        own = [speed / 10, nearness(speed, 1), limit / 20, (limit > 0) * (speed - limit) / 5]
        own += [(bends * speed**2 / 3).tanh(), bends[:, 1:2] * 10]
        inputs = torch.cat([others, stop_inputs(features, front, speed), *own], dim=1)

        knots = self.head(inputs).unflatten(1, (-1, 2, KNOTS))
        acceleration, offset = knots.repeat_interleave(STEPS // KNOTS, dim=3).unbind(2)
        unbounded = speed[..., None] + DT * acceleration.cumsum(dim=2)
        speeds = nn.functional.leaky_relu(unbounded, 0.05 * self.training)  # it never reverses
        metres = DT * speeds.cumsum(dim=2)
        kept = torch.exp(-metres.detach().clamp(min=0) / SETTLING)
        offsets = kept * left[..., None] + (1 - kept) * 0.1 * DT * offset.cumsum(dim=2)
        poses = from_route_frame(route, (along[..., None] + metres).flatten(1), offsets.flatten(1))
        return torch.cat([poses.unflatten(1, (-1, STEPS)), speeds[..., None]], dim=3)


def loss_of(plans: Tensor, batch: Features) -> Tensor:
    """The first mode always imitates the log. So does whichever mode is nearest to it."""
    future, mask = batch["ego_future"][:, None, :STEPS], batch["ego_future_mask"][:, None, :STEPS]
    errors = nn.functional.smooth_l1_loss(plans, future.expand_as(plans), reduction="none")
    seconds = DT * torch.arange(1, STEPS + 1)
    per_step = (errors[..., 0] + errors[..., 1]) / (1 + seconds) + errors[..., 3]
    per_mode = (per_step * mask / (1 + seconds)).mean(dim=2)
    return (per_mode[:, 0] + 0.5 * per_mode.amin(dim=1) + 0.01 * per_mode.mean(dim=1)).mean()


def usable_samples(stage: milemark.Stage) -> Subset:
    """Return the training samples with a second or more of logged future, and count the rest."""
    samples, kept = stage.samples("train"), []
    stage.expect("sample", len(samples))
    logged = torch.cat([batch["ego_future_mask"].sum(dim=1) for batch in DataLoader(samples, 512)])
    for index, (name, steps) in enumerate(zip(samples.ids, logged.tolist(), strict=True)):
        if steps * DT < 1:
            stage.drop("sample", name, "short_future", f"it has {steps} steps")
        else:
            stage.keep("sample", name)
            kept.append(index)
    stage.require_some("sample", "Give longer logs, or lower cache.anchor_step.")
    return Subset(samples, kept)


def train(stage: milemark.Stage) -> None:
    settings = stage.setting("imitation", Settings)
    torch.manual_seed(stage.setting("seed", int))
    torch.set_num_threads(1)  # so that a seed gives the same weights on any number of cores
    arguments = {"width": settings.width, "modes": settings.modes}
    planner = Planner(**arguments)
    loader = DataLoader(usable_samples(stage), batch_size=128, shuffle=True)
    optimiser = torch.optim.AdamW(planner.parameters(), settings.learning_rate, weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, settings.epochs * len(loader))
    for epoch in range(1, settings.epochs + 1):
        total = 0.0
        for batch in loader:
            speed = batch["ego_history"][:, -1, 4]
            noise = settings.speed_noise * torch.randn_like(speed) * (torch.rand_like(speed) < 0.5)
            speed.add_(noise).clamp_(min=0)
            loss = loss_of(planner(None, batch), batch)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
            total += loss.item()
        stage.log_point("loss", epoch, total / len(loader))
    stage.log_metrics({"loss": total / len(loader)})
    stage.save_planner(planner, arguments, shield=settings.shield)


if __name__ == "__main__":
    milemark.run_as_stage("train", train)
