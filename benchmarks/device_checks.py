"""Checks that a simulator on CUDA does all that one on the CPU does. Each raises if it does not."""

import copy
import pickle
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from milemark.drivers.shield import Shielded
from milemark.gated.observation import GatedSimConfig
from milemark.gated.policy import GatedPolicy
from milemark.geometry import bodies
from milemark.learn.config import NetworkConfig
from milemark.learn.policy import Policy
from milemark.scenarios.config import TrafficConfig
from milemark.scenarios.traffic import NoTraffic, generate_traffic
from milemark.scene import Cue, Mission, Scene, Script, Trigger
from milemark.sim.agent_selection import Playable
from milemark.sim.config import SimConfig
from milemark.sim.observation import STEER, Observation, only_read
from milemark.sim.parity import compare, crossing
from milemark.sim.simulator import Simulator, check_device
from milemark.sim.spec import SimulatorError, WorldSpec, default_agents


class Trial(NamedTuple):
    """What the checks of parity run on."""

    scenes: Sequence[Scene]
    config: SimConfig
    traffic: TrafficConfig
    steps: int


class Cruiser:
    """A traffic policy that pursues its route at 8 m/s."""

    def __init__(self, config: SimConfig) -> None:
        self.sim = replace(config, task="route")

    def __call__(self, obs: Observation[Tensor]) -> Tensor:
        return torch.stack([10 * (0.2 - obs.ego[:, 0]), obs.ego[:, STEER]], dim=1)


class Untrained:
    """A policy with seeded weights, which follows its observations to their device."""

    def __init__(self, kind: type[Policy], config: SimConfig, network: NetworkConfig) -> None:
        torch.manual_seed(0)
        self._policy = kind(config, network).requires_grad_(False)
        self.sim = self._policy.sim

    def __call__(self, obs: Observation[Tensor]) -> Tensor:
        return self._policy.to(obs.ego.device)(obs)


def scripted_crossing() -> Scene:
    """Build the crossing with a mission for car 0, and a script for car 1 that reacts to it."""
    scene = crossing()
    east = np.array([(-9, 0), (200, 0)], np.float32)
    north = np.array([(0.3, -9), (0.3, 200)], np.float32)
    swerve = Trigger(Cue.EGO_DISTANCE, 8.0, speed=2.0, acceleration=6.0, offset=-2.0)
    scripts = (Script(1, north, (swerve, Trigger(Cue.TIME, 0.6, speed=9.0))),)
    return replace(scene, ego=0, missions=(Mission(0, east, 10.0),), scripts=scripts)


def _stall_a_car(sim: Simulator) -> None:
    """Override the track of the crossing's car 2, so that it stands ahead of car 0."""
    states = np.zeros((1, sim.scenes[0].steps, bodies.MOVING), np.float32)
    states[..., [bodies.X, bodies.Y, bodies.COS]] = 16, 0.4, 1
    sim.override_tracks([2], states)
    sim.reset()


def generated_worlds(scenes: Sequence[Scene], traffic: TrafficConfig) -> Iterator[WorldSpec]:
    for seed, scene in enumerate(scenes):
        try:
            yield generate_traffic(scene, traffic, seed=seed)
        except NoTraffic:
            continue


def _check_known_answers(device: str) -> str:
    objection = check_device(device)
    assert not objection, objection
    return "the same"


def _check_parity(
    worlds: Sequence[Playable], config: SimConfig, device: str, steps: int, **options: object
) -> str:
    parity = compare(Simulator, worlds, config, device, steps, **options)
    assert not parity.failures, "; ".join(parity.failures)
    assert parity.informative["ego"], "no row was active"
    assert parity.informative["manoeuvres"] or not config.manoeuvres, "the table was empty"
    tipped = dict(+parity.differing) or "none"
    return f"{parity.informative['ego']:,} rows; tipped by rounding: {tipped}"


def _use_everything(config: SimConfig, device: str) -> list[np.ndarray]:
    """Call each method that moves or replaces a simulator's memory. Returns what they lead to."""
    scene = crossing()
    sim = Simulator([scene] * 2, config, device, agents=[[0], [2]], record=True)
    result = sim.step(torch.tensor([3, 80], device=sim.device))
    saved = sim.snapshot()
    assert sim.step([[1, 0], [0, 1]], out=result) is result
    seen = [result.obs.ego.cpu().numpy().copy()]
    seen.append(sim.restore(saved).ego.cpu().numpy())
    sim.queue([1], [crossing()], [[4]])
    resets = torch.tensor([False, True], device=sim.device)
    seen.append(sim.step(sim.expert_actions(), reset=resets).obs.ego.cpu().numpy())
    sim.swap([1], [crossing()], [[1, 3]])
    sim.set_pose([1], [[0.4, -30.0, 1.5, 4.0]])
    if config.task == "goal":
        sim.set_goal([1], [[1.0, 40.0]])
    sim = pickle.loads(pickle.dumps(copy.deepcopy(sim)))
    seen.append(sim.step(sim.track(torch.ones(3, 4, 2))).obs.ego.cpu().numpy())
    seen += [sim.played(world).agents.position for world in range(2)]
    return [*seen, sim.pose.cpu().numpy(), sim.has_log().cpu().numpy(), *sim.events()]


def _check_methods(config: SimConfig, device: str) -> str:
    results = zip(_use_everything(config, "cpu"), _use_everything(config, device), strict=True)
    for number, (expected, found) in enumerate(results):
        np.testing.assert_allclose(found, expected, atol=2e-3, err_msg=f"result {number}")
    return "the same"


def _check_nan_action(config: SimConfig, device: str) -> str:
    sim = Simulator([crossing()], config, device, agents=[[0, 3]])
    try:
        sim.step(torch.tensor([[0, 0], [torch.nan, 0]], device=sim.device))
        sim.events()
    except SimulatorError as error:
        assert "row 1 (track crossing/3)" in str(error), error
        return "reported"
    raise AssertionError("a NaN action was not reported")


def checks(trial: Trial, device: str) -> dict[str, Callable[[], str]]:
    """Return each check by name. It returns a phrase on what it found."""
    goal = replace(trial.config, task="goal")
    route = replace(trial.config, task="route")
    generated = list(generated_worlds(trial.scenes, trial.traffic))
    parity = partial(_check_parity, device=device, steps=trial.steps)
    first_only = [default_agents(scene, 0)[:1].tolist() for scene in trial.scenes]
    alone = list(map(WorldSpec, trial.scenes, np.array(first_only)))
    table = only_read(replace(route, manoeuvres=True), ["manoeuvres"])
    impaired = replace(route, manoeuvres=True, action_delay=2, perception_noise=0.2, occlusion=True)
    blocked = list(generated_worlds(trial.scenes, replace(trial.traffic, obstacles=2, cyclists=1)))
    assert any(len(world.traffic.obstacles) for world in blocked), "no map has room for obstacles"
    of_table = Untrained(Policy, table, NetworkConfig(kind="table", inputs=("ego", "manoeuvres")))
    with_rules = GatedSimConfig(**asdict(route))
    gated = Untrained(
        GatedPolicy, with_rules, NetworkConfig(kind="mlp", inputs=("ego", "hazards", "ceilings"))
    )
    briefly = partial(parity, steps=trial.steps // 2)
    return {
        "known answers": partial(_check_known_answers, device),
        "goal task": partial(parity, trial.scenes, replace(goal, on_contact="stop")),
        "route task": partial(parity, trial.scenes, route),
        "IDM traffic": partial(
            parity, trial.scenes, replace(goal, traffic="idm"), agents=first_only
        ),
        "learned traffic": partial(
            parity, trial.scenes, goal, agents=first_only, traffic=Cruiser(route)
        ),
        "generated traffic": partial(parity, generated, route),
        "large and small worlds together": partial(
            parity, [*alone, *generated, *alone, *alone], route
        ),
        "manoeuvre table and shield, among obstacles": partial(
            briefly, blocked, table, driver=Shielded(of_table, table)
        ),
        "delay, noise and occlusion": partial(briefly, trial.scenes, impaired),
        "mission, script and overridden track": partial(
            briefly, [scripted_crossing()], table, agents=[[0]], prepare=_stall_a_car
        ),
        "gated policy, also as traffic": partial(
            briefly, trial.scenes, gated.sim, agents=first_only, traffic=gated, driver=gated
        ),
        "methods, goal task": partial(_check_methods, goal, device),
        "methods, route task": partial(_check_methods, route, device),
        "NaN action": partial(_check_nan_action, goal, device),
    }
