"""Settings of the simulator. A trained policy carries a copy."""

from dataclasses import asdict, dataclass, field, fields
from typing import TYPE_CHECKING, ClassVar, Literal, get_args

from milemark.base.errors import SettingError, check_range

if TYPE_CHECKING:
    from milemark.sim.backends.protocol import Pass

MAX_DELAY = 20  # ticks
Task = Literal["goal", "route"]
OnContact = Literal["remove", "stop", "ignore"]
Traffic = Literal["replay", "idm"]


@dataclass(frozen=True, kw_only=True)
class GoalReward:
    """The weights of the goal task's reward terms. docs/simulator.md defines the terms."""

    goal: float = 1.0
    contact: float = 1.0
    progress: float = 0.1


@dataclass(frozen=True, kw_only=True)
class RouteReward:
    """The weights of the route task's reward terms. docs/simulator.md defines the terms."""

    speed: float = 0.1
    contact: float = 12.0
    red_light: float = 5.0
    off_route: float = 8.0
    offset: float = 0.05
    acceleration: float = 0.14
    cornering: float = 0.05
    jerk: float = 0.1
    behind_log: float = 0.35
    ahead_of_log: float = 0.08
    moving: float = 0.02
    blocking: float = 0.04
    gridlock: float = 12.0
    violation: float = 6.0


@dataclass(frozen=True, kw_only=True)
class SimConfig:
    # A subclass may name a pass that writes `obs.extra`, and the hazards in place of their own.
    extension: ClassVar["Pass | None"] = None

    task: Task = "goal"  # reach the end of the log in time, or follow a route lawfully
    max_partners: int = 8  # nearest other agents in the observation; 0 turns them off
    max_segments: int = 32  # nearest road segments in the observation; 0 turns them off
    rays: int = 24  # range-finding rays, denser ahead; 0 turns them off
    max_lights: int = 2  # nearest traffic lights ahead in the observation; 0 turns them off
    conflicts: bool = True  # how near some manoeuvres would come to the partners
    hazards: bool = True  # on a route: the groups `hazards` and `route_risks`
    manoeuvres: bool = False  # on a route: the manoeuvre table
    action_delay: int = 0  # ticks from a driver's decision until it takes effect
    perception_noise: float = 0.0  # standard deviation, in m and m/s, of others' places and speeds
    occlusion: bool = False  # a driver does not see those whom vehicles hide
    action_repeat: int = 3  # ticks of 0.1 s that one step advances
    radius: float = 50.0  # metres within which partners and road are seen
    ray_range: float = 60.0  # metres
    on_contact: OnContact = "remove"  # after a contact: leave, stay as an obstacle, or drive on
    traffic: Traffic = "replay"  # with idm, other vehicles brake for what is in their way
    start_step: int = 0  # of the scene; the steps before it are logged history
    action_bins: tuple[int, int] = (7, 13)  # accelerations and curvatures of the discrete actions
    goal_reward: GoalReward = field(default_factory=GoalReward)
    route_reward: RouteReward = field(default_factory=RouteReward)

    def __post_init__(self) -> None:
        check_range("sim.max_partners", self.max_partners, 0, 512)
        check_range("sim.max_segments", self.max_segments, 0, 2048)
        check_range("sim.rays", self.rays, 0, 512)
        check_range("sim.action_repeat", self.action_repeat, 1, 20)
        check_range("sim.action_delay", self.action_delay, 0, MAX_DELAY)
        check_range("sim.perception_noise", self.perception_noise, 0, 10)
        check_range("sim.radius", self.radius, 1, 500)
        check_range("sim.ray_range", self.ray_range, 1, 500)
        check_range("sim.max_lights", self.max_lights, 0, 64)
        check_range("sim.start_step", self.start_step, 0, 10**6)
        object.__setattr__(self, "action_bins", tuple(self.action_bins))  # JSON gives a list
        for bins in self.action_bins:
            check_range("sim.action_bins", bins, 2, 1001)
        for name, kind in (("task", Task), ("on_contact", OnContact), ("traffic", Traffic)):
            if (value := getattr(self, name)) not in get_args(kind):
                raise SettingError(f"sim.{name} is {value!r}, but must be one of {get_args(kind)}.")
        for name, weights in (("goal_reward", GoalReward), ("route_reward", RouteReward)):
            if isinstance(given := getattr(self, name), dict):  # as JSON gives it
                object.__setattr__(self, name, weights(**given))
            for term in fields(weights):
                weight = getattr(getattr(self, name), term.name)
                check_range(f"sim.{name}.{term.name}", weight, 0, 10**6)

    @property
    def reward_weights(self) -> dict[str, float]:
        """By term, for this task."""
        return asdict(self.route_reward if self.task == "route" else self.goal_reward)
