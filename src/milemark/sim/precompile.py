"""Compiling the CPU's other kernels before the step's, which a simulator would compile first."""

import numpy as np

from milemark.sim.backends.cpu import CpuBackend
from milemark.sim.config import SimConfig
from milemark.sim.controllers import IDM
from milemark.sim.launcher import Launcher
from milemark.sim.memory.bank import MapBank
from milemark.sim.memory.packing import AgentSelection
from milemark.sim.memory.pool import PoolLayout, WorldPool
from milemark.sim.memory.tables import DRIVEN
from milemark.sim.observe.sensors import make_sensors
from milemark.sim.observe.table.writing import MANOEUVRES
from milemark.sim.spec import WorldSpec


def compile_passes(spec: WorldSpec) -> None:
    """Compile the hazards, the built-in drivers and the table, on a world that never starts.

    Another process can compile the step meanwhile.
    """
    backend, config = CpuBackend(threads=1), SimConfig(task="route", hazards=False, manoeuvres=True)
    bank, agent_selection = MapBank(backend.device, None), AgentSelection(True, False, None)
    numbers = np.array([bank.number_of(spec, agent_selection)])
    pool = WorldPool.create(
        bank, PoolLayout(bank.capacities, False, backend.device), numbers, agent_selection
    )
    launcher = Launcher(backend, config, None)
    launcher.control(pool, IDM)
    _, obs, _ = launcher.allocate(len(spec.agents))
    backend.run_pass(MANOEUVRES, pool, make_sensors(config, DRIVEN, 1, backend.device), obs, None)
