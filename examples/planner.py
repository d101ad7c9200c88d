"""A small trajectory planner that follows its route, and slows for bends, lights and others.

Copy it to where you work, and there:

    milemark evaluate LOGS --policy planner:Planner --output mine
    milemark compare idm mine
    milemark view mine

From Python: `milemark.evaluate(milemark.read("LOGS"), Planner())`.
"""

import torch
from torch import Tensor

from milemark.scene import SignalState

SPACING = 2.0  # metres between the route's points
TIMES = 0.1 * torch.arange(1, 16)  # seconds of the plan
FORECAST = torch.tensor([0.0, 0.7, 1.4])  # seconds for which others keep their velocity
FREE_SPEED = 11.0  # m/s, where no limit is known
BRAKING, CORNERING = 2.0, 2.5  # m/s2
GAP, HEADWAY = 2.0, 0.8  # metres and seconds behind another
STOP = torch.tensor([SignalState.STOP, SignalState.ARROW_STOP], dtype=torch.uint8)


def place_on(route: Tensor, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return how far points [N, K, 2] are along and beside a route, and its heading there."""
    nearest = torch.cdist(points, route[..., :2]).argmin(dim=2)
    x, y, heading, _ = route.gather(1, nearest[..., None].expand(-1, -1, 4)).unbind(2)
    dx, dy = points[..., 0] - x, points[..., 1] - y
    along = nearest * SPACING + dx * heading.cos() + dy * heading.sin()
    return along + route[:, :1, 0], (dy * heading.cos() - dx * heading.sin()).abs(), heading


def speed_to_reach(then: Tensor | float, metres: Tensor) -> Tensor:
    """Return the speed from which gentle braking gets down to `then` within so many metres."""
    return (then**2 + 2 * BRAKING * metres).clamp(min=0).sqrt()


def speed_for_bends(route: Tensor) -> Tensor:
    curvature = route[..., 2].diff().sin().abs() / SPACING
    in_bend = (CORNERING / curvature.clamp(min=1e-4)).sqrt()
    return speed_to_reach(in_bend, SPACING * torch.arange(in_bend.shape[1])).amin(dim=1)


def speed_for_lights(route: Tensor, features: dict[str, Tensor], front: Tensor) -> Tensor:
    """Several lights can share a stop line. It goes on if any of them lets it."""
    along, aside, _ = place_on(route, features["signals"])
    is_ahead = features["signals_mask"] & (aside < 1.5) & (along > 0)
    line = along.where(is_ahead, torch.inf).amin(dim=1, keepdim=True)
    may_go = is_ahead & (along < line + 2) & ~torch.isin(features["signals_state"], STOP)
    return speed_to_reach(0.0, line - front - 1)[:, 0].where(~may_go.any(dim=1), torch.inf)


def speed_for_others(route: Tensor, features: dict[str, Tensor], ego: Tensor) -> Tensor:
    others = features["agents"][:, :, -1].repeat_interleave(len(FORECAST), dim=1)
    is_there = features["agents_mask"][:, :, -1].repeat_interleave(len(FORECAST), dim=1)
    seconds = FORECAST.repeat(features["agents"].shape[1])
    velocity, length, width = others[..., 4:6], others[..., 6], others[..., 7]
    along, aside, heading = place_on(route, others[..., :2] + velocity * seconds[:, None])
    onward = (velocity[..., 0] * heading.cos() + velocity[..., 1] * heading.sin()).clamp(min=0)
    in_the_way = is_there & (others[..., 0] > 0) & (aside < (width + ego[:, 7:]) / 2 + 0.2)
    gap = along - onward * seconds - (length + ego[:, 6:7]) / 2
    allowed = speed_to_reach(onward, gap - GAP - HEADWAY * onward)
    return allowed.where(in_the_way & (along > 0), torch.inf).amin(dim=1)


class Planner:
    features = ("ego_history", "route", "agents", "signals")
    observes = ()  # it reads nothing of the simulator's observation

    def reset(self, seed: int) -> None:
        """A drive begins. Until the next, each row stays the same agent, so it can keep state."""
        self.free_speed = torch.zeros(())

    def reset_rows(self, mask: Tensor) -> None:
        """In generated traffic, these rows now hold other cars."""
        self.free_speed[mask.cpu()] = 0

    def __call__(self, obs: object, features: dict[str, Tensor]) -> Tensor:
        """Return x, y, heading and speed [N, TIMES, 4], in each agent's frame."""
        features = {name: values.cpu() for name, values in features.items()}
        route, ego = features["route"], features["ego_history"][:, -1]
        speed, limit = ego[:, 4], route[:, 0, 3]
        is_new = (self.free_speed == 0) & features["ego_history_mask"][:, -1]
        self.free_speed = speed.clamp(min=FREE_SPEED).where(is_new, self.free_speed)
        allowed = [
            limit.where(limit > 0, self.free_speed),
            speed_for_bends(route),
            speed_for_lights(route, features, front=ego[:, 6:7] / 2),
            speed_for_others(route, features, ego),
        ]
        shortfall = torch.stack(allowed).amin(dim=0) - speed
        acceleration = (shortfall * torch.where(shortfall > 0, 0.5, 2.0)).clamp(-6, 1.5)
        speeds = (speed[:, None] + acceleration[:, None] * TIMES).clamp(min=0)
        metres = 0.1 * speeds.cumsum(dim=1)

        place = ((metres - route[:, :1, 0]) / SPACING).clamp(max=route.shape[1] - 1.001)
        before = place.long().clamp(min=0)[..., None].expand(-1, -1, 3)
        poses = route[..., :3]
        plan = poses.gather(1, before).lerp(poses.gather(1, before + 1), place[..., None] - before)
        plan[..., 1] -= route[:, :1, 1] * torch.exp(-metres / 6)  # it eases onto the route
        return torch.cat([plan, speeds[..., None]], dim=2)
