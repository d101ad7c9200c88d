"""Settings of the planner `lattice`, and of the shield, which uses the same plan."""

from dataclasses import dataclass, fields

from milemark.base.errors import check_range


@dataclass(frozen=True, kw_only=True)
class LatticeConfig:
    # Costs, which have no unit of their own.
    risk: float = 10.0  # for a risk of 1 from those ahead and beside
    rear_risk: float = 2.0  # and from followers
    progress: float = 0.25  # for each m/s2 under the most that any offset allows
    jerk: float = 4.0
    brisk_speed: float = 8.0
    easing_off: float = 1.0
    over: float = 0.0
    haste: float = 0.3
    haste_range: float = 1.5
    gain_range: float = 1.0
    speed_tolerance: float = 1.5
    patience: float = 5.0
    impatience: float = 2.0
    bend_speed: float = 1.0
    bend_response: float = 0.8
    approach: float = 0.8
    following_braking: float = 5.0
    braking: float = 0.02  # for each (m/s2)^2 of braking
    overrun: float = 2.0  # for each m/s2 of braking that is needed and that the car lacks
    offset: float = 0.45  # for each metre from the route
    junction: float = 1.0  # times that again, in a junction
    shift: float = 0.15  # for each metre from the present offset
    wrong_way: float = 0.8  # for the whole car in an oncoming lane
    squeeze: float = 1.2  # for grazing a road edge or a standing body
    blocked: float = 5.0  # for an offset that ends at a stall or a road edge
    # The manner of driving.
    acceleration: float = 1.8  # m/s2
    comfortable_braking: float = 2.2  # m/s2
    hard_braking: float = 5.0  # m/s2, at which it can always stop
    response: float = 0.8  # seconds in which it reaches a speed that it must not exceed
    cruise_response: float = 2.0  # and the speed limit
    headway: float = 1.0  # seconds behind a moving car
    standing_gap: float = 2.2  # metres behind one in a queue
    stall_gap: float = 5.5  # and behind a stall, to leave room for going round
    least_gap: float = 0.3  # metres, after hard braking
    bend_tolerance: float = 1.4  # times the comfortable speed for a bend, at most
    passing_distance: float = 20.0  # metres before a stall at which it begins to go round
    passing_seconds: float = 3.0  # and so many seconds of its speed
    return_distance: float = 10.0  # metres beyond a stall that must be free of oncoming traffic
    # The shield.
    shield_margin: float = 2.0  # cost by which a driver's action may be riskier than the plan
    shield_steering: float = 0.5  # of the curvature action, beyond that of any offset
    shield_reversing: float = 0.5  # m/s2 of braking beyond a standstill, since no cell reverses

    def __post_init__(self) -> None:
        for field in fields(self):
            is_divisor = field.name.endswith(("response", "_braking", "passing_distance"))
            check_range(f"lattice.{field.name}", getattr(self, field.name), 0.1 * is_divisor, 1000)
