"""The map bank: maps, logs and routes that stay on the device, for any number of worlds to share.

It only grows, so what a world refers to never moves. When most of it is no longer played, a
simulator moves to a new bank with the rest.
"""

import threading
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np
import torch

from milemark.base.arrays import Array
from milemark.geometry.bodies import FIXED, MOVING
from milemark.geometry.grid import FIELDS, FIRST_CELL, FIRST_SEGMENT, Grid
from milemark.jit.records import dtype_of
from milemark.jit.simd import WIDTH
from milemark.sim.memory import tables
from milemark.sim.memory.buffers import Buffer
from milemark.sim.memory.packing import (
    AgentSelection,
    PackedMap,
    PackedRoutes,
    PackedScene,
    PackedWorld,
    Packer,
)
from milemark.sim.memory.tables import MARK_FIELDS, ROAD_COLUMNS, Bank, Spawn, Spec
from milemark.sim.spec import SimulatorError, WorldSpec

MAX_ITEMS = 2**31 - 2**20  # in any array but the logs': kernels keep places in them as int32
KEPT_BYTES = 256 * 2**20  # a bank this small keeps everything
_SCENE_ARRAYS = ("sizes", "lights", "phases", "log", "paths", "marks", "triggers")


class Capacity(NamedTuple):
    """What a world needs to play a spec."""

    rows: int
    learned: int
    actors: int
    slots: int
    trajectory: int


class _Shelf:
    """An array that grows along its last axis. A Ctrl-C at any point leaves at worst a gap."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._waiting: list[tuple[int, Array]] = []  # each with its place
        self._buffer: Buffer | None = None
        self._uploaded = 0

    @property
    def used(self) -> int:
        if not self._waiting:
            return self._uploaded
        place, array = self._waiting[-1]
        return place + int(array.shape[-1])

    def add(self, array: Array, place: int | None = None) -> int:
        """Put an array at the end, or at a place beyond it. Returns its place."""
        place = self.used if place is None else place
        self._waiting.append((place, array))
        return place

    def view(self) -> Array:
        """Upload what is waiting, and return the whole as kernels take it."""
        if self._waiting:
            self._upload(self._with_room())
        assert self._buffer is not None
        return self._buffer.view

    def read(self) -> Array:
        """Return the whole on the host."""
        self.view()
        assert self._buffer is not None
        return self._buffer.read()

    def _with_room(self) -> Buffer:
        old = self._buffer
        if old is not None and old.shape[-1] >= self.used + WIDTH:
            return old
        kept, example = self._uploaded, self._waiting[0][1]
        # An odd length keeps the fields of one item out of the same cache set.
        shape = (*example.shape[:-1], (self.used + kept + WIDTH) | 17)
        larger = Buffer(shape, example.dtype, self._device)
        if old is not None:
            axis = len(shape) - 1
            larger.tensor.narrow(axis, 0, kept).copy_(old.tensor.narrow(axis, 0, kept))
        return larger

    def _upload(self, buffer: Buffer) -> None:
        if self._device.type == "cpu":
            for place, array in self._waiting:
                buffer.write(slice(place, place + array.shape[-1]), array)
        else:  # one transfer is far quicker than many
            first = self._waiting[0][0]
            joined = np.zeros((*buffer.shape[:-1], self.used - first), buffer.dtype)
            for place, array in self._waiting:
                joined[..., place - first : place - first + array.shape[-1]] = array
            buffer.write(slice(first, self.used), joined)
        self._buffer = buffer
        self._uploaded = self.used
        self._waiting = []


def _key_of(spec: WorldSpec, agent_selection: AgentSelection) -> Hashable:
    return spec.scene, spec.agents.tobytes(), spec.traffic, agent_selection


class MapBank:
    def __init__(self, device: torch.device, packer: Packer | None = None) -> None:
        self.device, self.packer = device, packer or Packer()
        self.worlds: list[PackedWorld] = []  # by number
        self.capacities: list[Capacity] = []
        self.needs_idm = False  # some agent has no log to follow
        self._numbers: dict[Hashable, int] = {}
        self._places: dict[object, Any] = {}  # where each packed map, scene and route begins
        self._shelves = {name: _Shelf(device) for name in (*Bank._fields[:-1], *Grid._fields)}
        self._bytes, self._bytes_to_review = 0, KEPT_BYTES
        self._tables: Bank | None = None
        self._lock = threading.RLock()

    def __deepcopy__(self, _: object) -> "MapBank":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _restocked, (
            self.device,
            [(world.spec, world.agent_selection) for world in self.worlds],
        )

    def number_of(self, spec: WorldSpec, agent_selection: AgentSelection) -> int:
        """Return the number by which kernels know a spec. It is packed and added if it is new."""
        number = self._numbers.get(_key_of(spec, agent_selection))
        return self.add(self.packer.pack(spec, agent_selection)) if number is None else number

    def add(self, world: PackedWorld) -> int:
        """Return the number of a world that any packer has packed. It is added if it is new."""
        key = _key_of(world.spec, world.agent_selection)
        with self._lock:
            if key not in self._numbers:
                self._numbers[key] = self._add(world)
            return self._numbers[key]

    def tables(self) -> Bank:
        with self._lock:
            if self._tables is None:
                views = [shelf.view() for shelf in self._shelves.values()]
                grids = Grid(*views[-len(Grid._fields) :])
                self._tables = Bank._make([*views[: -len(Grid._fields)], grids])
            return self._tables

    def specs(self) -> Array:
        """Return the `Spec` records by number, on the host."""
        with self._lock:
            return self._shelves["specs"].read()

    @property
    def is_due_for_review(self) -> bool:
        """Whether it has grown enough since `is_mostly_unused` was last asked."""
        return self._bytes > self._bytes_to_review

    def kept_for(self, specs: Iterable[WorldSpec]) -> "MapBank":
        """Return this bank, or an empty one if a review finds it mostly unused by these worlds."""
        if self.is_due_for_review and self.is_mostly_unused(specs):
            return MapBank(self.device, self.packer)
        return self

    def is_mostly_unused(self, played: Iterable[WorldSpec]) -> bool:
        """Return whether these specs need under half of the scenes that it holds."""
        self._bytes_to_review = max(self._bytes * 3 // 2, KEPT_BYTES)
        held = {world.spec.scene for world in self.worlds}
        return 2 * len(held & {spec.scene for spec in played}) <= len(held)

    def _shelve(self, name: str, array: Array, place: int | None = None) -> int:
        shelf = self._shelves[name]
        if name not in ("log", "phases") and shelf.used + array.shape[-1] > MAX_ITEMS:
            raise SimulatorError("These scenes exceed 8 GB. Simulate fewer, and `swap` them.")
        self._tables = None
        self._bytes += array.nbytes
        return shelf.add(array, place)

    def _place_map(self, packed: PackedMap) -> dict[str, int]:
        """Return the fields of a spec that say where its map is."""
        if packed not in self._places:
            # Kernels find blocks by the place of their heights, and frames by that of their shapes.
            shapes = np.concatenate([grid.shape for grid in packed.grids], axis=1)
            for number, grid in enumerate(packed.grids):
                first_segment = self._shelve("heights", grid.heights)
                self._shelve("blocks", grid.blocks, first_segment * FIELDS)
                shapes[FIRST_SEGMENT, number] = first_segment
                shapes[FIRST_CELL, number] = self._shelve("cell_start", grid.cell_start)
            first_grid = self._shelve("shape", shapes)
            frames = np.concatenate([grid.frame for grid in packed.grids], axis=1)
            self._shelve("frame", frames, first_grid)
            first_road = self._shelve("road", packed.road) // ROAD_COLUMNS
            self._places[packed] = {"first_grid": first_grid, "first_road": first_road}
        return self._places[packed]

    def _place_scene(self, packed: PackedScene) -> dict[str, int]:
        if packed not in self._places:
            arrays = {name: getattr(packed, name) for name in _SCENE_ARRAYS}
            self._places[packed] = {name: self._shelve(name, arrays[name]) for name in arrays}
        return self._places[packed]

    def _place_routes(self, packed: PackedRoutes) -> int:
        if packed not in self._places:
            self._places[packed] = self._shelve("routes", packed.floats)
        return self._places[packed]

    def _add(self, world: PackedWorld) -> int:
        scene, plan = world.spec.scene, world.spec.traffic
        first = self._place_scene(world.scene)
        self.needs_idm |= bool(plan or scene.missions)
        actor_specs = world.actor_specs.copy()
        actor_specs["first_path"] += first["paths"]
        actor_specs["first_trigger"] += first["triggers"]
        actor_specs["stop_trigger"] += first["triggers"]
        actor_specs["first_mark"] += first["marks"] // MARK_FIELDS
        actor_specs["stop_mark"] += first["marks"] // MARK_FIELDS
        self._shelve("routes", np.zeros(0, np.float32))  # a shelf takes its type from its first
        actor_specs["first_route"] = [self._place_routes(r) if r else 0 for r in world.routes]
        none = np.zeros(0, dtype_of(Spawn))
        spawns = np.concatenate(plan.spawns).astype(none.dtype) if plan else none
        actor_specs["first_spawn"] += self._shelve("spawns", spawns)
        slots = len(world.scene.sizes) // FIXED
        capacity = Capacity(
            rows=len(world.spec.agents),
            learned=int((actor_specs["role"] == tables.LEARNED).sum()),
            actors=len(actor_specs),
            slots=slots,
            trajectory=scene.steps * MOVING * slots,
        )
        fields = {
            **self._place_map(world.map),
            "first_size": first["sizes"],
            "slots": slots,
            "first_log": first["log"],
            "last_tick": scene.steps - 1,
            "first_light": first["lights"],
            "lights": len(world.scene.phases) // scene.steps,
            "lines": len(world.scene.lights),
            "first_phase": first["phases"],
            "first_actor_spec": self._shelve("actor_specs", actor_specs),
            "actors": capacity.actors,
            "driven": capacity.rows,
            "learned": capacity.learned,
            "is_generated": plan is not None,
            "clears_gridlocks": plan is not None and plan.clears_gridlocks,
            "has_routes": actor_specs["has_route"].any(),
            "seed": plan.seed % 2**32 if plan else 0,
            "ego": scene.ego or 0,
        }
        record = tuple(fields[name] for name in dtype_of(Spec).names or ())
        number = self._shelve("specs", np.array([record], dtype_of(Spec)))
        self.worlds += [world] * (number + 1 - len(self.worlds))
        self.capacities += [capacity] * (number + 1 - len(self.capacities))
        return number


def _restocked(device: torch.device, worlds: list[tuple[WorldSpec, AgentSelection]]) -> MapBank:
    bank = MapBank(device)
    for spec, agent_selection in worlds:
        bank._add(bank.packer.pack(spec, agent_selection))
    return bank
