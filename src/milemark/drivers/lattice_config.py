"""Settings of the planner `lattice`, and of the shield, which uses the same plan."""

from dataclasses import dataclass, fields

from milemark.base.errors import check_range

_DIVISORS = ("response", "_braking", "passing_distance", "impatience", "brisk_speed", "temper")


@dataclass(frozen=True, kw_only=True)
class LatticeConfig:
    # Costs, which have no unit of their own.
    risk: float = 14.0  # for a risk of 1 from those ahead and beside
    rear_risk: float = 2.6  # and from followers
    temper: float = 3.0  # times less that risk costs the boldest driver, and more the shyest
    patience: float = 5.0  # seconds of waiting, after which risk begins to cost less
    impatience: float = 2.0  # further seconds, after which it costs half
    progress: float = 0.25  # for each m/s2 under the comfortable one, or under the route's
    gain_range: float = 1.0  # m/s2 over the route's that another offset is credited with
    haste: float = 0.06  # for each m/s2 over the comfortable one
    braking: float = 0.035  # for each (m/s2)^2 of braking
    overrun: float = 2.0  # for each m/s2 of braking that is needed and that the car lacks
    offset: float = 0.9  # for each metre from the route
    junction: float = 1.0  # times that again, in a junction
    shift: float = 0.12  # for each metre from the present offset
    wrong_way: float = 0.8  # for the whole car in an oncoming lane
    squeeze: float = 1.2  # for grazing a road edge or a standing body
    blocked: float = 7.2  # for an offset that ends at a stall or a road edge
    # The manner of driving.
    acceleration: float = 2.5  # m/s2
    jerk: float = 2.6  # m/s3 of speeding up from rest
    brisk_speed: float = 8.0  # m/s at which that jerk is halved
    easing_off: float = 1.4  # m/s2, down to a speed limit
    comfortable_braking: float = 2.0  # m/s2, for what stands
    following_braking: float = 5.0  # m/s2, for where a moving car could stop
    hard_braking: float = 5.0  # m/s2, at which it can always stop
    line_braking: float = 3.0  # m/s2, at which it can always stop for a light or a sign
    response: float = 1.0  # seconds in which it reaches a speed that it must not exceed
    cruise_response: float = 2.0  # and the speed limit
    bend_response: float = 1.2  # and the speed for a bend
    speed_tolerance: float = 1.5  # m/s over the limit that it may go to escape a risk
    bend_speed: float = 1.12  # times IDM's speed for a bend
    bend_tolerance: float = 1.5  # and at most
    approach: float = 0.7  # seconds of its speed that it keeps from what stands
    headway: float = 0.55  # and from where a moving car could stop
    standing_gap: float = 1.7  # metres behind one in a queue
    stall_gap: float = 5.5  # and behind a stall, to leave room for going round
    least_gap: float = 0.3  # metres, after hard braking
    passing_distance: float = 20.0  # metres before a stall at which it begins to go round
    passing_seconds: float = 3.0  # and so many seconds of its speed
    return_distance: float = 10.0  # metres beyond a stall that must be free of oncoming traffic
    # The shield.
    shield_margin: float = 2.0  # cost by which a driver's action may be riskier than the plan
    shield_slack: float = 1.5  # m/s2 less, by which it may still mend that at its next decision
    shield_steering: float = 0.5  # of the curvature action, beyond that of any offset
    shield_reversing: float = 0.5  # m/s2 of braking beyond a standstill, since no cell reverses

    def __post_init__(self) -> None:
        for field in fields(self):
            is_divisor = field.name.endswith(_DIVISORS)
            name = f"evaluate.lattice.{field.name}"
            check_range(name, getattr(self, field.name), 0.1 * is_divisor, 1000)
