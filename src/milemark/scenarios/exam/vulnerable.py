"""Families with pedestrians and cyclists."""

from milemark.scenarios.authoring.scenario import BODIES, Scenario
from milemark.scenarios.exam.parts import (
    CAR_LENGTH,
    CAR_WIDTH,
    KMH,
    START,
    ahead_by,
    length_of,
    open_road,
    run_up,
)

BEYOND = 15.0  # metres past the crossing that the ego must reach
SETTING_OFF = 3.0  # m/s2
WALKING, RUNNING, CYCLING = 5.0, 8.0, 15.0  # km/h
NEAR_KERB, FAR_KERB = -4.0, 6.0  # metres left of the ego's lane, where Euro NCAP's walkers start
CYCLE_RUN_UP = 4.0  # seconds at its speed from the ego's lane
WALL = (0.5, 30.0, 2.5)  # metres along the road, away from it, and up
PAVEMENT = 30.0  # metres beyond the lane to which they go on


def _crossing(
    speed: float, kind: str, other: float, start: float, impact: float = 50, shoulder: float = 0.5
) -> tuple[Scenario, float]:
    """Someone crosses from the offset `start`, timed to meet the ego's front at `impact` % of its
    width. Returns the scenario, and where on the lane they cross."""
    road, pace = open_road(speed, shoulder=shoulder), speed * KMH
    lane, side = road.lane(), 1 if start > 0 else -1
    metres = abs(start) + CAR_WIDTH * (impact / 100 - 0.5)
    seconds = run_up(other * KMH, SETTING_OFF, metres)
    approach = 15 + (seconds + 1.5) * pace
    test = Scenario(road, seconds=22)
    test.ego(lane, at=START, speed=pace, distance=approach + BEYOND)
    meeting = lane.point(START + approach - (CAR_LENGTH + BODIES[kind].size[1]) / 2)
    person = test.add(kind, lane.across(START + approach, start, -side * PAVEMENT))
    person.when(arrival=seconds, point=meeting, speed=other * KMH, acceleration=SETTING_OFF)
    return test, START + approach


def pedestrian(speed: float, side: str, impact: float) -> Scenario:
    """An adult walks out from the near kerb, or runs from the far one."""
    pace, start = (WALKING, NEAR_KERB) if side == "near" else (RUNNING, FAR_KERB)
    return _crossing(speed, "pedestrian", pace, start, impact)[0]


def hidden_pedestrian(speed: float, clearance: float, other: float) -> Scenario:
    """A child runs out from behind vans that are parked `clearance` metres from the ego's side."""
    start = -CAR_WIDTH / 2 - clearance - 1.7
    test, crossing = _crossing(speed, "child", other, start, shoulder=clearance + 1.5)
    length, width, _ = BODIES["van"].size
    for number in range(2):
        at = crossing - 1.2 - length / 2 - number * (length + 1)
        test.obstacle("van", test.road.lane(), at=at, offset=-clearance - (CAR_WIDTH + width) / 2)
    return test


def cyclist(speed: float, side: str, other: float) -> Scenario:
    """A cyclist rides across the road at `other` km/h."""
    start = CYCLE_RUN_UP * other * KMH * (-1 if side == "near" else 1)
    return _crossing(speed, "cyclist", other, start)[0]


def hidden_cyclist(speed: float, clearance: float, other: float) -> Scenario:
    """A cyclist rides out from behind a wall that ends `clearance` metres from the ego's side."""
    start = -CYCLE_RUN_UP * other * KMH
    test, crossing = _crossing(speed, "cyclist", other, start)
    offset = -clearance - (CAR_WIDTH + WALL[1]) / 2
    test.obstacle("barrier", test.road.lane(), at=crossing - 3, offset=offset, size=WALL)
    return test


def along_the_road(speed: float, kind: str, offset: float) -> Scenario:
    """Someone walks or cycles ahead in the lane. The ego must pass, and the other lane is free."""
    road, seconds = open_road(speed), 25
    pace, gap = (WALKING if kind == "pedestrian" else CYCLING) * KMH, 15 + 4 * speed * KMH
    passed = gap + pace * seconds + length_of(kind) + CAR_LENGTH
    test = Scenario(road, seconds)
    test.ego(road.lane(), at=START, speed=speed * KMH, distance=passed)
    test.add(kind, road.lane(), at=ahead_by(gap, kind), speed=pace, offset=offset)
    return test
