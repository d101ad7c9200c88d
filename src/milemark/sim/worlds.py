"""Laying worlds out in the simulator's tables, and carrying their state over when some are
swapped.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from milemark.base.arrays import Array, owners, starts
from milemark.scene import Scene
from milemark.sim.config import SimConfig
from milemark.sim.shelves import Shelved
from milemark.sim.tables import NEVER, Layout, State, Traffic

_FLAGS = ("active", "waits")
_REALS = ("x", "speed", "goal_x", "goal_y", "progress", "error_sum", "partner_reach", "road_reach")
# The last axis of each array of Traffic.
_AXES = {
    "tick": "world",
    "start_tick": "world",
    "bodies": "slot",
    "replayed": "slot",
    "arc": "follower",
    "pace": "follower",
    "trail": "trail",
}


class World(NamedTuple):
    scene: Scene
    agents: Array  # the indices of the driven agents, ascending


def _members(
    worlds: Sequence[World], places: list[Shelved], chosen: list[Array], first_slot: Array
) -> Array:
    """The table of rows, or of followers."""
    world, agent = owners(starts([len(agents) for agents in chosen])), np.concatenate(chosen)
    steps, first_path, first_mark = np.array(
        [(w.scene.steps, p.paths, p.marks) for w, p in zip(worlds, places, strict=True)]
    ).T
    pairs = list(zip(places, chosen, strict=True))
    logged = np.concatenate([place.packed.logged[agents] for place, agents in pairs])
    marked = np.concatenate([place.packed.marked[agents] for place, agents in pairs])
    slot, path = first_slot[world] + agent, first_path[world] + agent * steps[world]
    return np.column_stack([world, slot, path, logged, first_mark[world, None] + marked])


class Arrangement:
    """The layout on the host, and the tensors that change as worlds are played."""

    def __init__(
        self,
        worlds: Sequence[World],
        places: list[Shelved],
        config: SimConfig,
        record: bool,
        device: torch.device,
    ) -> None:
        driven = [world.agents for world in worlds]
        following = [
            np.setdiff1d(place.packed.movers, agents) if config.traffic == "idm" else agents[:0]
            for place, agents in zip(places, driven, strict=True)
        ]
        self.first = first = {
            "world": np.arange(len(worlds) + 1),
            "slot": starts([place.packed.bodies.shape[1] for place in places]),
            "row": starts([len(agents) for agents in driven]),
            "follower": starts([len(agents) for agents in following]),
            "trail": starts([len(place.packed.library.log) * record for place in places]),
        }
        slot, row, follower = first["slot"], first["row"], first["follower"]
        scenes = [
            (
                world.scene.steps - 1,
                p.log,
                p.grid,
                p.lights,
                p.packed.library.lights.shape[1],
                p.phases,
            )
            for world, p in zip(worlds, places, strict=True)
        ]
        spans = [
            slot[:-1],
            np.diff(slot),
            row[:-1],
            row[1:],
            follower[:-1],
            follower[1:],
            first["trail"][:-1],
        ]
        self.layout = Layout(
            np.column_stack([*spans, scenes]),
            *(_members(worlds, places, who, slot) for who in (driven, following)),
        )
        self.tables = [torch.from_numpy(np.ascontiguousarray(t)).to(device) for t in self.layout]
        self.rows = self.tables[Layout._fields.index("rows")]

        def filled(axis: str, dtype: torch.dtype, value: int = 0) -> Tensor:
            return torch.full((int(first[axis][-1]),), value, dtype=dtype, device=device)

        self.traffic = {
            "tick": filled("world", torch.int32),
            "start_tick": filled("world", torch.int32, config.start_step),
            "bodies": torch.tensor(
                np.concatenate([p.packed.bodies for p in places], axis=1), device=device
            ),
            "replayed": filled("slot", torch.int32),
            **{name: filled(_AXES[name], torch.float32) for name in Traffic._fields[4:]},
        }
        self.state = {
            name: filled("row", torch.bool)
            if name in _FLAGS
            else filled("row", torch.float32 if name in _REALS else torch.int32, NEVER)
            for name in State._fields
        }

    def carry_over(self, old: "Arrangement", kept: Array) -> None:
        """Take the state of the worlds in the mask `kept` from the arrangement before a swap."""
        device = self.traffic["tick"].device
        moves = {
            axis: [
                torch.from_numpy(np.flatnonzero(kept.repeat(np.diff(a.first[axis])))).to(device)
                for a in (old, self)
            ]
            for axis in self.first
        }
        for mine, theirs in ((self.traffic, old.traffic), (self.state, old.state)):
            for name, tensor in mine.items():
                source, target = moves[_AXES.get(name, "row")]
                tensor.index_copy_(-1, target, theirs[name].index_select(-1, source))
