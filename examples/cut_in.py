"""Write a cut-in at several speeds and gaps, as a folder that every command takes as a source.

python examples/cut_in.py cases
milemark evaluate cases --policy idm
"""

import sys

from milemark import Road, Scenario, sweep, write


def cut_in(speed: float, gap: float) -> Scenario:
    road = Road.straight(lanes=2, speed_limit=speed)
    test = Scenario(road, seconds=20)
    test.ego(road.lane(0), at=10, speed=speed, distance=8 * speed)
    van = test.add("van", road.lane(1), at=60, speed=speed / 2)
    van.when(gap=gap, offset=-3.5, lateral_speed=1.5)
    return test


if __name__ == "__main__":
    files = write(sweep(cut_in, speed=[14, 20], gap=[10, 20, 30]), sys.argv[1])
    print(f"Wrote {len(files)} scenarios to {sys.argv[1]}")
