"""A small trajectory planner, trained from a workspace's cached features and scored in closed loop.

Copy it into a workspace, and there:

    milemark run LOGS --set cache.anchor_stride=5 --until filter
    python imitation.py
    milemark evaluate OTHER_LOGS --policy imitation:Planner --agents ego --set sim.start_step=10

It is not told the goal, so it imitates how traffic moves on, and will often miss it.
"""

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.utils.data import DataLoader

import milemark

WEIGHTS, HORIZON, EPOCHS = "planner.safetensors", 20, 30
SCALE = torch.tensor([10.0, 10.0, 1.0, 10.0])  # of x, y, heading and speed


def network() -> nn.Module:
    return nn.Sequential(nn.Linear(11 * 8 + 4 * 8, 256), nn.ReLU(), nn.Linear(256, HORIZON * 4))


def plan(model: nn.Module, features: dict[str, Tensor]) -> Tensor:
    """[N, HORIZON, 4], from the ego's history and the four nearest agents."""
    inputs = torch.cat(
        [features["ego_history"].flatten(1), features["agents"][:, :4, -1].flatten(1)], 1
    )
    return model(inputs / 10).view(-1, HORIZON, 4) * SCALE


class Planner:
    features = ("ego_history", "agents")

    def __init__(self) -> None:
        self.model = network()
        self.model.load_state_dict(load_file(WEIGHTS))

    def __call__(self, obs: object, features: dict[str, Tensor]) -> Tensor:
        return plan(self.model, {name: tensor.cpu() for name, tensor in features.items()})


if __name__ == "__main__":
    torch.manual_seed(0)
    model = network()
    optimiser = torch.optim.AdamW(model.parameters(), 2e-3)
    loader = DataLoader(milemark.FeatureDataset(".", "train"), batch_size=32, shuffle=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, EPOCHS * len(loader))
    for epoch in range(EPOCHS):
        for batch in loader:
            error = (plan(model, batch) - batch["ego_future"][:, :HORIZON]).abs() / SCALE
            mask = batch["ego_future_mask"][:, :HORIZON, None]
            loss = (error * mask).sum() / mask.sum().clamp(min=1)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
        print(f"epoch {epoch}: loss {loss.item():.3f}")
    save_file(model.state_dict(), WEIGHTS)
