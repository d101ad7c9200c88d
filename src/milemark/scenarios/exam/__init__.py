"""The standard exam: families of scenarios after Euro NCAP, UN Regulation 157 and interPlan.

Their parameters give speeds in km/h, as those protocols do, and all else in metres and seconds.
The limit is the ego's test speed, so that is the speed at which it wants to go.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from milemark.base.errors import MilemarkError
from milemark.scenarios.authoring.scenario import Scenario
from milemark.scenarios.authoring.sweeps import case_of, grid
from milemark.scenarios.exam import blocked, junctions, leads, vulnerable
from milemark.scene import Scene

VERSION = 1  # raise it when a case changes: results of two versions do not compare


class Family(NamedTuple):
    write: Callable[..., Scenario]
    values: Mapping[str, Sequence[Any]]  # by parameter; every combination is a case

    @property
    def summary(self) -> str:
        return (self.write.__doc__ or "").partition("\n")[0]


class Case(NamedTuple):
    family: str
    parameters: dict[str, Any]
    scene: Scene


def _family(write: Callable[..., Scenario], **values: Sequence[Any]) -> tuple[str, Family]:
    return write.__name__, Family(write, values)


_TOWN = (20, 30, 40, 50, 60)
_LEADS = ("car", "motorcycle")
_BENDS = ("straight", "left", "right")
_WAYS = ("same_way", "oncoming")
FAMILIES = dict(
    [
        _family(leads.standing_lead, speed=(*_TOWN, 80), kind=_LEADS, offset=(0, -0.6, -1.2)),
        _family(leads.slow_lead, speed=(50, 70, 90, 110, 130), kind=_LEADS, slower=(15, 30, 45)),
        _family(leads.braking_lead, speed=(30, 50, 65, 80), headway=(1, 2), braking=(2, 4, 6, 9)),
        _family(leads.cut_in, speed=(45, 60), slower=(15, 25, 35), lateral=(1, 2), ttc=(0.5, 1, 2)),
        _family(leads.cut_out, speed=(30, 45, 60, 80), headway=(1, 2), ttc=(1.2, 1.8, 2.5)),
        _family(
            leads.head_on, speed=(30, 50, 70), other=(50, 70), ttc=(2.5, 4), overlap=(25, 50, 100)
        ),
        _family(junctions.crossing_car, speed=_TOWN, side=("left", "right"), other=(20, 40, 60)),
        _family(junctions.turn_across, speed=(30, 45, 60), radius=(9, 12, 15), gap=(5, 7, 9)),
        _family(junctions.stop_sign, speed=(30, 50), turn=_BENDS, gap=(6, 8, 10)),
        _family(junctions.merge, speed=(40, 60, 80), platoon=(3, 6), gap=(3, 4.5, 6, 8)),
        _family(junctions.roundabout, radius=(14, 20, 26), leave=(2, 3), gap=(4, 6, 8)),
        _family(vulnerable.pedestrian, speed=_TOWN, side=("near", "far"), impact=(25, 50, 75)),
        _family(vulnerable.hidden_pedestrian, speed=_TOWN, other=(5, 8), clearance=(1, 2, 3)),
        _family(vulnerable.cyclist, speed=_TOWN, side=("near", "far"), other=(10, 15, 20)),
        _family(vulnerable.hidden_cyclist, speed=_TOWN, clearance=(4, 7), other=(10, 15, 20)),
        _family(
            vulnerable.along_the_road,
            speed=(30, 40, 50, 60, 80),
            kind=("pedestrian", "cyclist"),
            offset=(0, -0.9),
        ),
        _family(blocked.parked_car, speed=(30, 50, 70), road=_BENDS, intrusion=(0.2, 0.6, 1.0)),
        _family(
            blocked.stalled_vehicle,
            speed=(30, 50, 70),
            road=("straight", "right"),
            way_round=_WAYS,
            kind=("car", "bus", "wreck"),
        ),
        _family(blocked.roadworks, speed=(30, 50, 70), way_round=_WAYS, length=(15, 40, 80)),
        _family(blocked.overtaking, speed=(30, 40, 50), kind=("car", "bus"), gap=(8, 11, 14, 18)),
    ]
)


def exam_cases(families: Sequence[str] = ()) -> list[Case]:
    """Return the cases of some families, or of all."""
    for name in families:
        if name not in FAMILIES:
            raise MilemarkError(f"The exam has no family {name!r}. It has {', '.join(FAMILIES)}.")
    return [
        Case(name, parameters, case_of(family.write, parameters))
        for name, family in FAMILIES.items()
        if name in families or not families
        for parameters in grid(family.values)
    ]
