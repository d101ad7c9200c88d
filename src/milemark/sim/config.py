"""Settings of the simulator. A trained policy carries a copy."""

from dataclasses import asdict, dataclass, field
from typing import ClassVar, Literal

from milemark.base.config import Section, ranged
from milemark.sim.backends.pass_spec import Pass

MAX_DELAY = 20  # ticks
Task = Literal["goal", "route"]
OnContact = Literal["remove", "stop", "ignore"]
Traffic = Literal["replay", "idm"]


@dataclass(frozen=True, kw_only=True)
class GoalReward(Section):
    """The weights of the goal task's reward terms. docs/simulator.md defines the terms."""

    prefix = "sim.goal_reward."

    goal: float = ranged(1.0, 0, 10**6)
    contact: float = ranged(1.0, 0, 10**6)
    progress: float = ranged(0.1, 0, 10**6)
    acceleration: float = ranged(0.0, 0, 10**6)
    red_light: float = ranged(0.0, 0, 10**6)


@dataclass(frozen=True, kw_only=True)
class RouteReward(Section):
    """The weights of the route task's reward terms. docs/simulator.md defines the terms."""

    prefix = "sim.route_reward."

    speed: float = ranged(0.1, 0, 10**6)
    contact: float = ranged(12.0, 0, 10**6)
    red_light: float = ranged(5.0, 0, 10**6)
    off_route: float = ranged(8.0, 0, 10**6)
    offset: float = ranged(0.05, 0, 10**6)
    acceleration: float = ranged(0.14, 0, 10**6)
    cornering: float = ranged(0.05, 0, 10**6)
    jerk: float = ranged(0.1, 0, 10**6)
    behind_log: float = ranged(0.35, 0, 10**6)
    ahead_of_log: float = ranged(0.08, 0, 10**6)
    moving: float = ranged(0.02, 0, 10**6)
    blocking: float = ranged(0.04, 0, 10**6)
    gridlock: float = ranged(12.0, 0, 10**6)
    violation: float = ranged(6.0, 0, 10**6)
    waiting: float = ranged(0.12, 0, 10**6)


@dataclass(frozen=True, kw_only=True)
class SimConfig(Section):
    """The simulator's settings: the task, the observation and the reward.

    The fields are the keys `sim.*` of params.yaml. `SimConfig()` is the goal task, whereas a new
    workspace has the route task.

    Example::

        config = milemark.SimConfig(task="route", action_delay=3)
    """

    prefix = "sim."

    # A subclass may name a pass that writes `obs.extra`, and the hazards in place of their own.
    extension: ClassVar[Pass | None] = None

    task: Task = "goal"  # reach the end of the log in time, or follow a route lawfully
    max_partners: int = ranged(8, 0, 512)  # nearest other agents observed; 0 for none
    max_segments: int = ranged(32, 0, 2048)  # nearest road segments observed; 0 for none
    rays: int = ranged(24, 0, 512)  # range-finding rays, denser ahead; 0 turns them off
    max_lights: int = ranged(2, 0, 64)  # nearest traffic lights ahead observed; 0 for none
    conflicts: bool = True  # how near some manoeuvres would come to the partners
    hazards: bool = True  # on a route: the groups `hazards` and `route_risks`
    manoeuvres: bool = False  # on a route: the manoeuvre table
    action_delay: int = ranged(0, 0, MAX_DELAY)  # ticks until a decision takes effect
    perception_noise: float = ranged(0.0, 0, 10)  # standard deviation, in m and m/s
    occlusion: bool = False  # a driver does not see those whom vehicles hide
    action_repeat: int = ranged(3, 1, 20)  # ticks of 0.1 s that one step advances
    radius: float = ranged(50.0, 1, 500)  # metres within which partners and road are seen
    ray_range: float = ranged(60.0, 1, 500)  # metres
    on_contact: OnContact = "remove"  # after a contact: leave, stay as an obstacle, or drive on
    traffic: Traffic = "replay"  # with idm, other vehicles brake for what is in their way
    start_step: int = ranged(0, 0, 10**6)  # of the scene; the steps before it are logged history
    action_bins: tuple[int, int] = ranged((7, 13), 2, 1001)  # discrete accelerations and curvatures
    goal_reward: GoalReward = field(default_factory=GoalReward)
    route_reward: RouteReward = field(default_factory=RouteReward)

    @property
    def reward_weights(self) -> dict[str, float]:
        """The weights of this task's reward terms, in the order of `StepResult.reward_terms`."""
        return asdict(self.route_reward if self.task == "route" else self.goal_reward)
