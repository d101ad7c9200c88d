"""Worlds to practise in, drawn from a corpus of any size, and experience gathered in them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from milemark.base.arrays import Array
from milemark.base.errors import MilemarkError
from milemark.learn.config import PpoConfig
from milemark.learn.inputs import Mirror, flatten, only_read
from milemark.learn.policy import Policy
from milemark.scene import Scene
from milemark.sim.casting import has_far_to_go
from milemark.sim.observation import Observation
from milemark.sim.simulator import Simulator

MAX_DRAWS = 10
LATEST_START = 0.6  # of a scene's length

# Loads one training scene, with the indices of its agents to drive.
Loader = Callable[[], tuple[Scene, Array]]


class View(NamedTuple):
    """What the active rows see, as the network takes it."""

    rows: Tensor
    inputs: Tensor  # flat, and mirrored from row `mirrored` on
    mirrored: slice


def stretched(scene: Scene, most: float, random: np.random.Generator) -> Scene:
    """Another scene like it: the plane and the speeds scaled by one factor, and each box by
    its own.
    """
    if not most:
        return scene
    agents, factor = scene.agents, np.float32(1 + random.uniform(-most, most))
    plane = np.array([factor, factor, 1], np.float32)
    boxes = 1 + random.uniform(-most / 2, most, (len(agents), 1)) * (1, 1, 0)
    return replace(
        scene,
        agents=replace(
            agents,
            position=agents.position * plane,
            velocity=agents.velocity * factor,
            size=agents.size * boxes.astype(np.float32),
        ),
        map=replace(scene.map, points=scene.map.points * plane),
        signals=replace(scene.signals, stop_point=scene.signals.stop_point * plane),
    )


class Arena:
    """Each deal plays some scenes in self-play, and some single agents among replayed traffic."""

    def __init__(
        self,
        loaders: Sequence[Loader],
        policy: Policy,
        config: PpoConfig,
        mirror: bool,
        device: str,
    ) -> None:
        self._count, self._config, self._fields, self._device = (
            len(loaders),
            config,
            policy.fields,
            device,
        )
        self._load = lru_cache(2 * config.scenes)(lambda number: loaders[number]())
        self._sim_config = only_read(policy.sim, policy.fields)
        self._mirror = Mirror(policy.fields, policy.sim) if mirror else None
        self._sim: Simulator | None = None

    @property
    def sim(self) -> Simulator:
        assert self._sim is not None
        return self._sim

    def deal(self, random: np.random.Generator) -> Observation:
        """New worlds, which depend on `random` alone."""
        config, start = self._config, self._sim_config.start_step
        for _ in range(MAX_DRAWS):
            drawn = np.resize(random.permutation(self._count)[: config.scenes], config.scenes)
            played = [
                (stretched(s, config.stretch, random), a)
                for s, a in map(self._load, drawn.tolist())
            ]
            worlds = [
                (scene, agents[has_far_to_go(scene, start)[agents]]) for scene, agents in played
            ]
            tracks = [(scene, agent[None]) for scene, agents in worlds for agent in agents]
            if tracks:
                break
        else:
            raise MilemarkError(
                f"train drew {MAX_DRAWS} batches of scenes, and none had an agent to drive at "
                f"sim.start_step {start}."
            )
        worlds += [tracks[i] for i in random.integers(len(tracks), size=config.replay_worlds)]
        scenes, agents = zip(*worlds, strict=True)
        if self._sim is None:
            self._sim = Simulator(scenes, self._sim_config, self._device, agents=agents)
        else:
            self._sim.swap(range(len(worlds)), scenes, agents)
        self._latest = np.array([max(scene.steps * LATEST_START - start, 0) for scene in scenes])
        self.vary_starts(random)
        return self.sim.reset()

    def vary_starts(self, random: np.random.Generator) -> None:
        """Choose where each world's next episode begins."""
        late = random.random(len(self._latest)) < self._config.late_starts
        starts = self._sim_config.start_step + late * random.random(len(late)) * self._latest
        self.sim.start_steps.copy_(torch.from_numpy(starts.astype(np.int32)))

    def view(self, obs: Observation, active: Tensor, turn: int) -> View:
        """Half of the rows see their world in a mirror; which half changes with `turn`."""
        rows = active.nonzero()[:, 0]
        inputs = flatten(self._fields, obs._asdict()).index_select(0, rows)
        if not self._mirror:
            return View(rows, inputs, slice(0))
        cut = int(active[: len(active) // 2].sum())
        mirrored = slice(cut, None) if turn % 2 else slice(cut)
        inputs[mirrored] = self._mirror(inputs[mirrored])
        return View(rows, inputs, mirrored)

    def spread(self, view: View, actions: Tensor) -> Tensor:
        """The actions of a view's rows as the simulator takes them, [N, 2]."""
        real = actions.clone()
        real[view.mirrored, 1] *= -1
        return actions.new_zeros(len(self.sim), 2).index_copy_(0, view.rows, real)

    def scene_ids(self, rows: Tensor) -> list[str]:
        scenes = self.sim.scenes
        return [scenes[world].id for world in self.sim.world[rows.cpu().numpy()]]
