"""Driving some scenes in closed loop, in each mode."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from milemark.drivers.built_in import Driver
from milemark.drivers.rollouts import record_rollouts
from milemark.geometry.bodies import moving_fields
from milemark.metrics.rows import IDM, LEARNED_TRAFFIC, LOG_REPLAY, SELF_PLAY
from milemark.scene.rollouts import Rollouts
from milemark.sim.config import SimConfig
from milemark.sim.launcher import TrafficPolicy
from milemark.sim.memory.bank import MapBank
from milemark.sim.simulator import Simulator
from milemark.sim.spec import WorldSpec


def drive_modes(
    together: Sequence[WorldSpec],
    drivers: Mapping[str, Driver],
    config: SimConfig,
    device: str = "cpu",
    bank: MapBank | None = None,
    traffic_policy: TrafficPolicy | None = None,
) -> dict[tuple[str, str], list[Rollouts]]:
    """Drive each world's agents together, and then each alone among each kind of traffic.

    Returns each scene's rollouts, by driver and mode. An agent that is alone drives on after a
    fault, which the closed-loop score needs. In self-play that would change the others' drives.
    """
    alone = [WorldSpec(spec.scene, agent[None]) for spec in together for agent in spec.agents]
    onward = replace(config, on_contact="ignore", traffic="replay")
    modes = {
        SELF_PLAY: (together, replace(config, traffic="replay"), None),
        LOG_REPLAY: (alone, onward, None),
        IDM: (alone, replace(onward, traffic="idm"), None),
    }
    logs = [moving_fields(spec.scene) for spec in together]
    rollouts = {}
    learned = {LEARNED_TRAFFIC: (alone, onward, traffic_policy)} if traffic_policy else {}
    for mode, (specs, settings, traffic) in (modes | learned).items():
        sim = Simulator(specs, settings, device, record=True, traffic=traffic, bank=bank)
        bank = sim.bank
        for name, driver in drivers.items():
            rollouts[name, mode] = record_rollouts(
                sim,
                driver,
                faults_end=config.on_contact != "ignore",
                logs=None if mode in (SELF_PLAY, LOG_REPLAY) else logs,
            )
    return rollouts
