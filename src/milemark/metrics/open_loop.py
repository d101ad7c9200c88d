"""Open-loop scores: a planner's trajectories against logged futures, beside simple forecasts."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from milemark.base.errors import MilemarkError
from milemark.drivers.planners import Planner, answer_of
from milemark.features.config import TARGETS
from milemark.routes.points import SPACING
from milemark.scene import TIME_STEP

HORIZONS = (1.0, 3.0, 5.0, 8.0)  # seconds
MISS_DISTANCE = 2.0  # metres
BATCH_SIZE = 256
Batch = Mapping[str, Tensor]


def _constant_velocity(batch: Batch, seconds: Tensor) -> Tensor:
    return batch["ego_history"][:, -1, None, 4:6] * seconds[:, None]


def _constant_speed_on_route(batch: Batch, seconds: Tensor) -> Tensor:
    """Keep the present speed, and the present offset from the route, which goes on straight."""
    route, spacing = batch["route"], float(SPACING)
    way = torch.stack([route[..., 2].cos(), route[..., 2].sin()], dim=-1)
    left = torch.stack([-way[..., 1], way[..., 0]], dim=-1)
    speed = batch["ego_history"][:, -1, 4:6].norm(dim=1, keepdim=True)
    metres = speed * seconds - (route[:, 0, :2] * way[:, 0]).sum(1, keepdim=True)
    last = batch["route_mask"].sum(dim=1, keepdim=True) - 1
    nearest = (metres / spacing).round().long().minimum(last).clamp(min=0)
    at = torch.arange(len(route))[:, None], nearest
    offset = -(route[:, 0, :2] * left[:, 0]).sum(1)[:, None, None]
    return (
        route[at][..., :2] + way[at] * (metres - nearest * spacing)[..., None] + left[at] * offset
    )


def _plans(planner: Planner, batch: Batch, seed: int) -> Tensor:
    """Return a planner's positions [N, M, H, 2]. It is shown no target, and no observation."""
    features = {
        name: values
        for name, values in batch.items()
        if isinstance(values, Tensor) and name != "step" and not name.startswith(TARGETS)
    }
    if reset := getattr(planner, "reset", None):
        reset(seed)
    answer, rows = answer_of(planner, None, features).cpu(), len(batch["ego_future"])
    plans = answer[:, None] if answer.dim() == 3 else answer
    if plans.dim() != 4 or len(plans) != rows or not (2 <= plans.shape[3] <= 4 and plans.numel()):
        raise MilemarkError(
            f"Open-loop scores need trajectories [{rows}, H, 2 to 4], or several modes of those "
            f"[{rows}, M, H, 2 to 4], and the planner returned {list(answer.shape)}."
        )
    if not plans.isfinite().all():
        raise MilemarkError("A trajectory of the planner holds NaN or infinity.")
    return plans[..., :2]


def _sums(errors: Tensor, mask: Tensor, miss_distance: float) -> dict[str, float]:
    """Sum each score over n samples, from their modes' distances [n, M, T] to the log."""
    ade = (errors * mask[:, None]).sum(dim=2) / mask.sum(dim=1, keepdim=True)
    fde = errors[..., -1]
    scores = {
        "ade": ade[:, 0],
        "fde": fde[:, 0],
        "miss_rate": fde[:, 0] > miss_distance,
        "min_ade": ade.amin(dim=1),
        "min_fde": fde.amin(dim=1),
        "min_miss_rate": fde.amin(dim=1) > miss_distance,
    }
    return {name: values.double().sum().item() for name, values in scores.items()}


def evaluate_open_loop(
    samples: Dataset[Any],
    planner: Planner,
    *,
    horizons: Sequence[float] | None = None,
    miss_distance: float = MISS_DISTANCE,
) -> dict[str, Any]:
    """Score a planner's trajectories against the logged futures, beside constant velocity.

    Args:
        samples: A `FeatureDataset` with `ego_history` and `ego_future`.
        planner: It is called as `planner(None, features)`, and returns trajectories [N, H, 2 to 4],
            or M modes [N, M, H, 2 to 4] with the best first.
        horizons: In seconds. The default is the end of the plans, and those of 1, 3, 5 and 8 s that
            come before it. A sample counts at a horizon if its log is valid there.
        miss_distance: The final displacement error, in metres, above which a sample is a miss.

    Returns:
        A dict with `samples`, `modes` and `horizons`. Each horizon has the ADE, the FDE and the
        miss rate of the planner and of the baselines. They are None if no sample counts there.

    Example::

        scores = milemark.evaluate_open_loop(milemark.FeatureDataset(".", "validation"), planner)
        print(scores["horizons"]["3s"]["planner"]["ade"])
    """
    totals: dict[tuple[int, str], dict[str, float]] = defaultdict(lambda: defaultdict(float))
    counted: dict[int, int] = {}
    given = modes = 0
    for number, batch in enumerate(DataLoader(samples, BATCH_SIZE)):
        for name in sorted({"ego_history", "ego_future"} - batch.keys()):
            raise MilemarkError(f"Open-loop scores need {name} in cache.features.")
        plans = _plans(planner, batch, number)
        steps = min(plans.shape[2], batch["ego_future"].shape[1])
        given, modes = given + len(plans), plans.shape[1]
        seconds = TIME_STEP * torch.arange(1, steps + 1)
        forecasts = {
            "planner": plans[:, :, :steps],
            "constant_velocity": _constant_velocity(batch, seconds)[:, None],
        }
        if "route" in batch:
            forecasts["constant_speed_on_route"] = _constant_speed_on_route(batch, seconds)[:, None]
        wanted = [round(horizon / TIME_STEP) for horizon in horizons or HORIZONS]
        for end in wanted if horizons else sorted({min(end, steps) for end in [*wanted, steps]}):
            if not 1 <= end <= steps:
                raise MilemarkError(
                    f"The horizon {end * TIME_STEP:g} s is not within the {steps * TIME_STEP:g} s "
                    "that both the plans and ego_future cover."
                )
            is_valid = batch["ego_future_mask"][:, end - 1]
            log, mask = batch["ego_future"][is_valid, :end, :2], batch["ego_future_mask"][is_valid]
            counted[end] = counted.get(end, 0) + len(log)
            for name, forecast in forecasts.items():
                errors = (forecast[is_valid, :, :end] - log[:, None]).norm(dim=3)
                for score, total in _sums(errors, mask[:, :end], miss_distance).items():
                    totals[end, name][score] += total
    if not any(counted.values()):
        raise MilemarkError(f"None of the {given:,} samples has a logged future at any horizon.")
    by_horizon: dict[str, dict[str, Any]] = {}
    for (end, name), sums in totals.items():
        own = by_horizon.setdefault(f"{end * TIME_STEP:g}s", {"samples": counted[end]})
        own[name] = {k: total / counted[end] if counted[end] else None for k, total in sums.items()}
    return {"samples": given, "modes": modes, "horizons": by_horizon}
