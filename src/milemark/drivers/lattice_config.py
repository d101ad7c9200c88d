"""Settings of the planner `lattice`, and of the shield, which uses the same plan."""

from dataclasses import dataclass

from milemark.base.config import Section, ranged


@dataclass(frozen=True, kw_only=True)
class LatticeConfig(Section):
    """The costs and the driving style of the planner `lattice`, and the shield's thresholds.

    In params.yaml, they are the keys `evaluate.lattice.*`.

    Example::

        driver = milemark.load_driver("lattice", lattice=milemark.LatticeConfig(headway=1.0))
    """

    prefix = "evaluate.lattice."

    # Costs, which have no unit of their own.
    risk: float = ranged(14.0, 0, 1000)  # for a risk of 1 from those ahead and beside
    rear_risk: float = ranged(2.6, 0, 1000)  # and from followers
    temper: float = ranged(3.0, 0.1, 1000)  # divides the boldest driver's cost of risk
    patience: float = ranged(5.0, 0, 1000)  # seconds of waiting until risk costs less
    impatience: float = ranged(2.0, 0.1, 1000)  # further seconds, after which it costs half
    progress: float = ranged(0.25, 0, 1000)  # for each m/s2 under the comfortable or the route's
    gain_range: float = ranged(1.0, 0, 1000)  # most m/s2 that another offset is credited with
    haste: float = ranged(0.06, 0, 1000)  # for each m/s2 over the comfortable one
    braking: float = ranged(0.035, 0, 1000)  # for each (m/s2)^2 of braking
    overrun: float = ranged(2.0, 0, 1000)  # for each m/s2 of needed braking that the car lacks
    offset: float = ranged(0.9, 0, 1000)  # for each metre from the route
    junction: float = ranged(1.0, 0, 1000)  # times that again, in a junction
    shift: float = ranged(0.12, 0, 1000)  # for each metre from the present offset
    wrong_way: float = ranged(0.8, 0, 1000)  # for the whole car in an oncoming lane
    squeeze: float = ranged(1.2, 0, 1000)  # for grazing a road edge or a standing body
    blocked: float = ranged(7.2, 0, 1000)  # for an offset that ends at a stall or a road edge
    # The manner of driving.
    acceleration: float = ranged(2.5, 0, 1000)  # m/s2
    jerk: float = ranged(2.6, 0, 1000)  # m/s3 of speeding up from rest
    brisk_speed: float = ranged(8.0, 0.1, 1000)  # m/s at which that jerk is halved
    easing_off: float = ranged(1.4, 0, 1000)  # m/s2, down to a speed limit
    comfortable_braking: float = ranged(2.0, 0.1, 1000)  # m/s2, for what stands
    following_braking: float = ranged(5.0, 0.1, 1000)  # m/s2, for where a moving car could stop
    hard_braking: float = ranged(5.0, 0.1, 1000)  # m/s2, at which it can always stop
    line_braking: float = ranged(3.0, 0.1, 1000)  # m/s2, for a light or a stop sign
    response: float = ranged(1.0, 0.1, 1000)  # seconds to reach a speed that it must not exceed
    cruise_response: float = ranged(2.0, 0.1, 1000)  # and the speed limit
    bend_response: float = ranged(1.2, 0.1, 1000)  # and the speed for a bend
    speed_tolerance: float = ranged(1.5, 0, 1000)  # m/s over the limit, to escape a risk
    bend_speed: float = ranged(1.12, 0, 1000)  # times IDM's speed for a bend
    bend_tolerance: float = ranged(1.5, 0, 1000)  # and at most
    approach: float = ranged(0.7, 0, 1000)  # seconds of its speed that it keeps from what stands
    headway: float = ranged(0.55, 0, 1000)  # and from where a moving car could stop
    standing_gap: float = ranged(1.7, 0, 1000)  # metres behind one in a queue
    stall_gap: float = ranged(5.5, 0, 1000)  # and behind a stall, to leave room for going round
    least_gap: float = ranged(0.3, 0, 1000)  # metres, after hard braking
    passing_distance: float = ranged(20.0, 0.1, 1000)  # metres before a stall to start passing
    passing_seconds: float = ranged(3.0, 0, 1000)  # and so many seconds of its speed
    return_distance: float = ranged(10.0, 0, 1000)  # metres past a stall that must be free
    # The shield.
    shield_margin: float = ranged(2.0, 0, 1000)  # cost by which an action may exceed the plan's
    shield_slack: float = ranged(1.5, 0, 1000)  # m/s2 that the next decision may still take off
    shield_speeding: float = ranged(2.1, 0, 1000)  # m/s over a stated speed limit
    shield_steering: float = ranged(0.5, 0, 1000)  # curvature action beyond that of any offset
    shield_reversing: float = ranged(0.5, 0, 1000)  # m/s2 of braking beyond a standstill
