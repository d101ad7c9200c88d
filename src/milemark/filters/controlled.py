"""The driving task's rules for who is controlled. They have no settings, so scores compare."""

import numpy as np

from milemark.base.arrays import Array
from milemark.filters.verdict import Loss, Verdict, first_losses, survivors
from milemark.geometry.contact import NOTHING
from milemark.geometry.log_contacts import LogContacts, log_contacts
from milemark.ledger.reasons import Reason
from milemark.scene import AgentKind, Agents, Scene

GOAL_RADIUS = 2.0  # metres


def is_vehicle(agents: Agents) -> Verdict:
    return Verdict(
        agents.kind == AgentKind.VEHICLE,
        Reason.NOT_A_VEHICLE,
        lambda agent: f"its kind is {AgentKind(agents.kind[agent]).name.lower()}",
    )


def present_at_start(agents: Agents) -> Verdict:
    def detail(agent: int) -> str:
        valid = agents.valid[agent]
        return f"it first appears at step {valid.argmax()}" if valid.any() else "it is never valid"

    return Verdict(agents.valid[:, 0], Reason.ABSENT_AT_START, detail)


def goal_far_enough(agents: Agents) -> Verdict:
    distance = np.linalg.norm(agents.goal() - agents.position[:, 0, :2], axis=1)
    return Verdict(
        distance > GOAL_RADIUS,
        Reason.GOAL_TOO_NEAR,
        lambda agent: f"its goal is {distance[agent]:.2f} m away, not over {GOAL_RADIUS:g} m",
    )


def no_logged_collision(agents: Agents, contacts: LogContacts) -> Verdict:
    def detail(agent: int) -> str:
        other = agents.id[contacts.other_agent[agent]]
        step = contacts.collision_step[agent]
        return f"its log overlaps agent {other} at step {step}"

    return Verdict(contacts.collision_step == NOTHING, Reason.LOG_COLLISION, detail)


def no_logged_offroad(scene: Scene, contacts: LogContacts) -> Verdict:
    def detail(agent: int) -> str:
        edge = scene.map.id[contacts.edge[agent]]
        step = contacts.offroad_step[agent]
        return f"its log touches road edge {edge} at step {step}"

    return Verdict(contacts.offroad_step == NOTHING, Reason.LOG_OFFROAD, detail)


def on_map(scene: Scene) -> Verdict:
    keep = np.isin(np.arange(len(scene.agents)), scene.off_map, invert=True)
    return Verdict(keep, Reason.OFF_MAP, lambda _: "its log lies wholly off the drivable area")


def clean_log(scene: Scene, tested: Array) -> list[Verdict]:
    """The rules that the logs of the agents in the mask `tested` touch nothing."""
    contacts = log_contacts(scene, tested)
    return [
        no_logged_collision(scene.agents, contacts),
        no_logged_offroad(scene, contacts),
        on_map(scene),
    ]


def not_controlled(scene: Scene) -> dict[int, Loss]:
    """Return, for each agent that is not controlled, the first rule that it breaks."""
    agents = scene.agents
    losses = {fault.agent: Loss(fault.reason, fault.detail) for fault in reversed(scene.faults)}
    moves = [is_vehicle(agents), present_at_start(agents), goal_far_enough(agents)]
    losses |= first_losses(moves, survivors(losses, len(agents)))
    movers = survivors(losses, len(agents))
    return losses | first_losses(clean_log(scene, movers), movers)


def controlled_agents(scene: Scene) -> Array:
    """Return the indices of the scene's controlled agents."""
    return np.flatnonzero(survivors(not_controlled(scene), len(scene.agents)))
