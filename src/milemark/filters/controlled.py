"""The driving task's rules for who is controlled. They have no settings, so scores compare."""

from collections.abc import Sequence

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


def _mask(scene: Scene, agents: Sequence[int]) -> Array:
    return np.isin(np.arange(len(scene.agents)), agents)


def has_mission(scene: Scene) -> Array:
    """Return bool [A]: who drives a given route, and has no log to follow."""
    return _mask(scene, [mission.agent for mission in scene.missions])


def named_to_drive(scene: Scene) -> Array:
    """Return bool [A]: who is chosen, or else who has a mission. In a plain log, nobody."""
    return _mask(scene, scene.chosen) if scene.chosen else has_mission(scene)


def is_chosen(scene: Scene) -> Verdict:
    """The rule that a scene which names the agents to drive has no others driven."""
    named = named_to_drive(scene)
    scripted = _mask(scene, [script.agent for script in scene.scripts])
    return Verdict(
        (named | ~named.any()) & ~scripted,
        Reason.NOT_CHOSEN,
        lambda agent: "it follows a script" if scripted[agent] else "its scene names other agents",
    )


def present_at_start(agents: Agents) -> Verdict:
    def detail(agent: int) -> str:
        valid = agents.valid[agent]
        return f"it first appears at step {valid.argmax()}" if valid.any() else "it is never valid"

    return Verdict(agents.valid[:, 0], Reason.ABSENT_AT_START, detail)


def goal_far_enough(scene: Scene) -> Verdict:
    agents = scene.agents
    distance = np.linalg.norm(agents.goal() - agents.position[:, 0, :2], axis=1)
    return Verdict(
        (distance > GOAL_RADIUS) | has_mission(scene),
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
    keep = ~_mask(scene, scene.off_map)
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
    moves = [is_vehicle(agents), is_chosen(scene), present_at_start(agents), goal_far_enough(scene)]
    losses |= first_losses(moves, survivors(losses, len(agents)))
    movers = survivors(losses, len(agents)) & ~named_to_drive(scene)
    return losses | first_losses(clean_log(scene, movers), movers)


def named_without_clean_log(scene: Scene, controlled: Array) -> dict[int, Loss]:
    """Return why some agents that are controlled by their scene's choice are no demonstration."""
    named = named_to_drive(scene) & controlled
    if not named.any():
        return {}
    logged = ~has_mission(scene)
    has_log = Verdict(logged, Reason.NO_LOG, lambda _: "it has a mission in place of a log")
    return first_losses([has_log, *clean_log(scene, named & logged)], named)


def controlled_agents(scene: Scene) -> Array:
    """Return the indices of the scene's controlled agents."""
    return np.flatnonzero(survivors(not_controlled(scene), len(scene.agents)))
