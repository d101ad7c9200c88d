"""The world pool: all that changes as worlds are played.

Each world has fixed room, so a reset onto any resident spec that fits touches only that world.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from milemark.base.arrays import Array, owners, starts
from milemark.geometry.bodies import BODY_FIELDS, MOVING
from milemark.jit.records import dtype_of
from milemark.jit.simd import WIDTH
from milemark.sim.memory.bank import Capacity, MapBank
from milemark.sim.memory.buffers import Buffer
from milemark.sim.memory.packing import AgentSelection, PackedWorld
from milemark.sim.memory.tables import (
    HISTORY,
    HISTORY_ROWS,
    Actor,
    Hazard,
    Pool,
    World,
)
from milemark.sim.observation import CONFLICT_ACCELERATIONS, HAZARD_SLOTS
from milemark.sim.spec import SimulatorError, WorldSpec

_FLOAT = np.dtype(np.float32)


class PoolLayout:
    """Where each world's rows, actors and trajectory are. It never changes, so copies share it."""

    def __init__(self, capacities: Sequence[Capacity], record: bool, device: torch.device) -> None:
        self.record, self.device = record, device
        rows, learned, actors, slots, trajectory = map(np.array, zip(*capacities, strict=True))
        # All worlds have room for the most bodies. An odd number of vectors spreads their fields
        # over the cache's sets.
        self.slots = int(slots.max()) | WIDTH
        self.capacities = capacities
        self.first_row, self.first_learned = starts(rows), starts(learned)
        self.first_actor, self.first_trajectory = starts(actors), starts(trajectory * record)
        self.row_world = owners(self.first_row)
        place = np.arange(len(self.row_world)) - self.first_row[self.row_world]
        self.row_actor = self.first_actor[self.row_world] + place

    def __deepcopy__(self, _: object) -> "PoolLayout":
        return self

    def fits(self, world: int, needed: Capacity) -> bool:
        capacity = self.capacities[world]
        return (
            needed.rows == capacity.rows
            and needed.learned <= capacity.learned
            and needed.actors <= capacity.actors
            and needed.slots <= self.slots
            and (needed.trajectory <= capacity.trajectory or not self.record)
        )

    def rows_in(self, old: "PoolLayout") -> Array:
        """Return each row's number in an earlier layout, or 0 if its world had fewer rows there."""
        rows = np.arange(len(self.row_world)) + (old.first_row - self.first_row)[self.row_world]
        return np.where(rows < old.first_row[self.row_world + 1], rows, 0)

    @cached_property
    def row_actor_index(self) -> Tensor:
        return torch.from_numpy(self.row_actor).to(self.device)

    @cached_property
    def row_worlds(self) -> tuple[Buffer, Buffer]:
        """The world of each of the caller's rows, and of each of the traffic policy's."""
        driven, learned = (owners(first) for first in (self.first_row, self.first_learned))
        return Buffer.of(driven, self.device), Buffer.of(learned, self.device)


@dataclass(frozen=True, eq=False)
class WorldPool:
    """The state of a batch of worlds, in the buffers that `tables.Pool` describes."""

    bank: MapBank
    layout: PoolLayout
    worlds: Buffer
    actors: Buffer
    bodies: Buffer
    history: Buffer
    overrides: Buffer
    hazards: Buffer
    perceived: Buffer
    risks: Buffer
    trajectory: Buffer

    @classmethod
    def create(
        cls,
        bank: MapBank,
        layout: PoolLayout,
        numbers: Array,
        agent_selection: AgentSelection,
        bodies: Buffer | None = None,
    ) -> "WorldPool":
        """Make worlds in which nobody is active until they are reset onto the specs `numbers`."""
        device, count = bank.device, len(numbers)
        worlds = np.zeros(count, dtype_of(World))
        worlds["spec"] = worlds["next_spec"] = numbers
        worlds["limit_factor"] = 1
        worlds["first_actor"] = layout.first_actor[:-1]
        worlds["first_trajectory"] = layout.first_trajectory[:-1]
        worlds["first_row"] = layout.first_row[:-1]
        worlds["stop_row"] = layout.first_row[1:]
        worlds["first_learned"] = layout.first_learned[:-1]
        worlds["stop_learned"] = layout.first_learned[1:]
        actors = np.zeros(layout.first_actor[-1], dtype_of(Actor))
        actors["world"] = owners(layout.first_actor)
        observers = len(actors) * agent_selection.is_impaired
        return cls(
            bank=bank,
            layout=layout,
            worlds=Buffer.of(worlds, device),
            actors=Buffer.of(actors, device),
            bodies=bodies or Buffer((count, BODY_FIELDS, layout.slots), _FLOAT, device),
            history=Buffer((len(actors), HISTORY_ROWS, HISTORY), _FLOAT, device),
            overrides=Buffer((0, 0, MOVING), _FLOAT, device),
            hazards=Buffer((len(actors), len(HAZARD_SLOTS) + 1), dtype_of(Hazard), device),
            perceived=Buffer((observers, BODY_FIELDS, layout.slots), _FLOAT, device),
            risks=Buffer((len(actors), len(CONFLICT_ACCELERATIONS), 2), _FLOAT, device),
            trajectory=Buffer((int(layout.first_trajectory[-1]),), _FLOAT, device),
        )

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "tables"}

    @cached_property
    def tables(self) -> Pool:
        return Pool(*(getattr(self, name).view for name in Pool._fields))

    def copy(self) -> "WorldPool":
        return replace(self, **{name: getattr(self, name).copy() for name in Pool._fields})

    def take_state(self, source: "WorldPool") -> None:
        """Become as another pool is, on any device. Their layouts and banks must be alike."""
        for name in Pool._fields:
            getattr(self, name).tensor.copy_(getattr(source, name).tensor)

    def playing(self) -> list[PackedWorld]:
        """Return what each world is playing."""
        return [self.bank.worlds[number] for number in self.worlds.read()["spec"].tolist()]

    def playing_in(self, world: int) -> PackedWorld:
        return self.bank.worlds[int(self.worlds.field("spec")[world])]

    def of_rows(self, name: str) -> Tensor:
        """Return a copy of one field of the caller's actors, [N]."""
        return self.actors.field(name)[self.layout.row_actor_index]

    def overridden(self, agents: Array, states: Array) -> "WorldPool":
        """Return the pool in which each world's agent, unless it is -1, replays these states."""
        if agents.shape != (len(self.layout.capacities),) or states.shape[::2] != (
            len(agents),
            MOVING,
        ):
            raise SimulatorError(
                f"There must be an agent and states [T, {MOVING}] for each of the "
                f"{len(self.layout.capacities)} worlds, not {agents.shape} and {states.shape}."
            )
        for world, agent in zip(self.playing(), agents.tolist(), strict=True):
            scene = world.spec.scene
            if agent == -1:
                continue
            if not 0 <= agent < len(scene.agents) or agent in world.actor_specs["slot"]:
                raise SimulatorError(f"Agent {agent} of scene {scene.id} does not replay a log.")
            if states.shape[1] < scene.steps:
                raise SimulatorError(f"Scene {scene.id} needs states for {scene.steps} steps.")
        if not np.isfinite(states).all():
            raise SimulatorError("The states hold NaN or infinity.")
        self.worlds.assign("overridden", np.arange(len(agents)), agents + 1)
        return replace(self, overrides=Buffer.of(states, self.bank.device))

    def queued(
        self, worlds: list[int], specs: Sequence[WorldSpec], agent_selection: AgentSelection
    ) -> "WorldPool":
        """Return the pool in which these worlds next play these specs: this one, if they fit."""
        pool = self._without_unused_scenes() if self.bank.is_due_for_review else self
        numbers = [pool.bank.number_of(spec, agent_selection) for spec in specs]
        needed = [pool.bank.capacities[number] for number in numbers]
        if not all(map(pool.layout.fits, worlds, needed)):
            pool = pool._with_room_for(worlds, numbers, agent_selection)
        pool.worlds.assign("next_spec", worlds, numbers)
        return pool

    def _with_room_for(
        self, worlds: list[int], numbers: list[int], agent_selection: AgentSelection
    ) -> "WorldPool":
        """Return the pool that replaces this one so that these worlds can play these specs.

        The others keep their state, and so do these unless their number of rows changes.
        """
        capacities, table = list(self.layout.capacities), self.worlds.read()
        kept = np.ones(len(capacities), bool)
        now, upcoming = table["spec"].copy(), table["next_spec"].copy()
        for world, number in zip(worlds, numbers, strict=True):
            needed = self.bank.capacities[number]
            if needed.rows == capacities[world].rows:
                capacities[world] = Capacity(*map(max, needed, capacities[world]))
            else:
                capacities[world] = needed._replace(
                    slots=max(needed.slots, capacities[world].slots)
                )
                kept[world] = False
                now[world] = upcoming[world] = number
        layout = PoolLayout(capacities, self.layout.record, self.bank.device)
        bodies = self.bodies if layout.slots == self.layout.slots else None
        pool = WorldPool.create(self.bank, layout, now, agent_selection, bodies)
        pool = replace(pool, overrides=self.overrides)
        pool._carry_over(self, kept, upcoming)
        return pool

    def _carry_over(self, old: "WorldPool", kept: Array, upcoming: Array) -> None:
        everyone, table = np.arange(len(kept)), old.worlds.read()
        self.worlds.assign("next_spec", everyone, upcoming)
        for name in ("start_tick", "seed", "limit_factor"):
            self.worlds.assign(name, everyone, table[name])
        if not kept.any():
            return
        for name in ("tick", "first_tick", "overridden"):
            self.worlds.assign(name, everyone, table[name] * kept)
        if self.bodies is not old.bodies:
            self.bodies.tensor[..., : old.layout.slots] = old.bodies.tensor
        for names, offsets in (
            (("actors", "history", "hazards", "perceived", "risks"), "first_actor"),
            (("trajectory",), "first_trajectory"),
        ):
            before, after = getattr(old.layout, offsets), getattr(self.layout, offsets)
            world = owners(before)
            places = np.flatnonzero(kept[world])
            source = torch.from_numpy(places).to(self.bank.device)
            target = torch.from_numpy(places + (after - before)[world[places]]).to(source.device)
            for name in names:
                mine, theirs = getattr(self, name).tensor, getattr(old, name).tensor
                if len(theirs):
                    mine = mine[..., : theirs.shape[-1]] if name == "perceived" else mine
                    mine.index_copy_(0, target, theirs.index_select(0, source))

    def _without_unused_scenes(self) -> "WorldPool":
        """Return this pool, or if its bank is mostly unused, a copy on a bank of what it plays."""
        table = self.worlds.read()
        numbers = np.unique([table["spec"], table["next_spec"]])
        played = [self.bank.worlds[number] for number in numbers.tolist()]
        if not self.bank.is_mostly_unused(world.spec for world in played):
            return self
        bank = MapBank(self.bank.device, self.bank.packer)
        renumbered = np.array([bank.add(world) for world in played])
        pool = replace(self.copy(), bank=bank)
        for name in ("spec", "next_spec"):
            new = renumbered[np.searchsorted(numbers, table[name])]
            pool.worlds.assign(name, np.arange(len(new)), new)
        return pool
