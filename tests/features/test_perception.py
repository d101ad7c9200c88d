"""A planner's features show what its row perceived, in the present and in the history."""

import numpy as np
import pytest
import torch

from milemark import SimConfig, Simulator
from milemark.drivers.features import SimulatedFeatures
from milemark.features.config import FeatureConfig
from support.logs import car, scene

FEATURES = FeatureConfig(features=("ego_history", "agents", f"{__name__}:walker"), history_steps=10)
START = 6


def walker(frame):
    """A user's builder: the pedestrian's last 11 places, which are 0 while it is unseen."""
    agents = frame.scene.agents
    known = np.zeros((frame.step + 11, 2))
    for index in np.flatnonzero(agents.id == "4"):
        places = frame.local(agents.position[index])
        known[10:] = places * agents.valid[index, :, None]
    return known[-11:]


def features_at(step, **settings):
    """Two cars stand on either side of a bus. A pedestrian walks out from behind its far end."""
    movers = [
        car(0, 0, speed=0, steps=61),
        car(20, 20, speed=0, steps=61),
        car(10, 0, np.pi / 2, speed=0, steps=61, size=(10, 2.5, 3)),
        car(20, 6, np.pi / 2, speed=2, steps=61, size=(0.5, 0.5, 1.8), kind=2),
    ]
    config = SimConfig(start_step=START, **settings)
    sim = Simulator([scene(movers)], config, agents=[[0, 1]], record=True)
    obs = sim.set_goal([0, 1], [[500, 0], [500, 0]])
    for _ in range((step - START) // 3):
        obs = sim.step(torch.zeros(2, 2)).obs
    return obs, SimulatedFeatures(sim, FEATURES)()


def walker_in(features, row):
    """Return the pedestrian's history [11, 8] and its mask, from the builder `agents`."""
    (slots,) = np.nonzero(features["agents"][row, :, -1, 6].numpy() == 0.5)
    return [features[name][row, slots].sum(dim=0) for name in ("agents", "agents_mask")]


@pytest.mark.parametrize("step", [START, 30])
def test_each_row_sees_only_what_no_vehicle_hides_from_it(step):
    _, true = features_at(step)
    _, seen = features_at(step, occlusion=True)
    # The line past the bus's near corner, (8.75, 5), meets the walker's side at y = 11.29.
    ticks = np.arange(step - 10, step + 1)
    is_in_view = 6 + 0.2 * ticks + 0.25 > 19.75 * 5 / 8.75
    assert is_in_view.sum() == (0 if step == START else 5)
    values, mask = walker_in(seen, 0)
    np.testing.assert_array_equal(mask, is_in_view)
    torch.testing.assert_close(values, walker_in(true, 0)[0] * mask[:, None])
    torch.testing.assert_close(seen["walker"][0], true["walker"][0] * mask[:, None])
    # Nothing stands between the walker and the other car.
    torch.testing.assert_close(walker_in(seen, 1), walker_in(true, 1))
    torch.testing.assert_close(seen["walker"][1], true["walker"][1])


def test_noise_is_the_observations_own_and_a_past_tick_keeps_its_noise():
    (_, true), (obs, seen) = features_at(30), features_at(30, perception_noise=0.5)
    torch.testing.assert_close(seen["ego_history"], true["ego_history"])
    errors = torch.stack([(walker_in(seen, n)[0] - walker_in(true, n)[0])[:, :2] for n in (0, 1)])
    assert 0.3 < errors.std() < 0.7
    assert (errors[0] != errors[1]).all()
    for row in (0, 1):
        torch.testing.assert_close(seen["walker"][row], walker_in(seen, row)[0][:, :2])
    nearest = seen["agents"][:, :3, -1, :2] / SimConfig.radius
    torch.testing.assert_close(obs.partners[:, :3, :2], nearest, atol=1e-4, rtol=0)
    _, earlier = features_at(27, perception_noise=0.5)
    torch.testing.assert_close(seen["walker"][:, :-3], earlier["walker"][:, 3:])
