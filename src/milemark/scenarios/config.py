"""Settings of generated traffic."""

from dataclasses import dataclass

from milemark.base.errors import check_range


@dataclass(frozen=True, kw_only=True)
class TrafficConfig:
    cars: int = 30  # in a world; fewer if the map has too little lane for them
    lane_per_car: float = 50.0  # metres. The world covers as much lane as its cars need
    seconds: float = 60.0  # that a world lasts
    signals: float = 0.6  # share of the larger junctions that get lights, besides those with some
    erratic: float = 0.2  # share of cars that brake hard and stall, or ignore others
    pedestrians: int = 2  # who cross the lanes anywhere
    cyclists: int = 0  # who keep to the right of their lane
    obstacles: int = 0  # places with a stalled or parked car, or roadworks, and a way round
    jitter: float = 1.0  # of a new car's place, heading and speed; 0 puts it on the lane's centre
    clear_gridlocks: bool = True  # take away cars that have blocked each other for 2 s

    def __post_init__(self) -> None:
        check_range("traffic.cars", self.cars, 1, 4096)
        check_range("traffic.lane_per_car", self.lane_per_car, 10, 10**6)
        check_range("traffic.seconds", self.seconds, 1, 3600)
        check_range("traffic.signals", self.signals, 0, 1)
        check_range("traffic.erratic", self.erratic, 0, 1)
        check_range("traffic.pedestrians", self.pedestrians, 0, 4096)
        check_range("traffic.cyclists", self.cyclists, 0, 4096)
        check_range("traffic.obstacles", self.obstacles, 0, 256)
        check_range("traffic.jitter", self.jitter, 0, 2)
