"""Settings of generated traffic."""

from dataclasses import dataclass

from milemark.base.config import Section, ranged

LANE_PER_CAR = (10, 10**6)  # metres: the least and the most


@dataclass(frozen=True, kw_only=True)
class TrafficConfig(Section):
    """The settings of generated traffic. In params.yaml, they are the keys `train.traffic.*`.

    Example::

        world = milemark.generate_traffic(scene, milemark.TrafficConfig(cars=10, cyclists=2))
    """

    prefix = "traffic."

    cars: int = ranged(30, 1, 4096)  # in a world; fewer if the map has too little lane for them
    lane_per_car: float = ranged(50.0, *LANE_PER_CAR)  # metres of lane in the world for each car
    seconds: float = ranged(60.0, 1, 3600)  # that a world lasts
    signals: float = ranged(0.6, 0, 1)  # share of the larger unlit junctions that get lights
    erratic: float = ranged(0.2, 0, 1)  # share of cars that brake hard and stall, or ignore others
    pedestrians: int = ranged(2, 0, 4096)  # who cross the lanes anywhere
    cyclists: int = ranged(0, 0, 4096)  # who keep to the right of their lane
    obstacles: int = ranged(0, 0, 256)  # stalled or parked cars and roadworks to pass
    jitter: float = ranged(1.0, 0, 2)  # scales the noise in a new car's pose and speed
    clear_gridlocks: bool = True  # take away cars that have blocked each other for 2 s
