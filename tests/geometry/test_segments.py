import numpy as np
import pytest
from shapely import LineString, MultiLineString, hausdorff_distance

from milemark.geometry.segments import DIR_X, HALF_SPAN, MID_X, map_segments
from milemark.scene import MapKind
from support.logs import car, scene


@pytest.mark.parametrize("tolerance", [0.0, 0.1])
def test_segments_stay_within_tolerance_of_a_closed_loop_and_within_their_length(tolerance):
    angle = np.linspace(0, 2 * np.pi, 300)
    loop = np.column_stack([40 * np.cos(angle), 15 * np.sin(angle)])
    log = scene([car()], edges=[loop, [(0, 0)], [(5, 5), (5, 5)], []], lanes=[[(0, 0), (9, 9)]])
    table = map_segments(log, [MapKind.ROAD_EDGE], max_length=3, tolerance=tolerance)
    middle = table[:, MID_X : MID_X + 2] + log.origin[:2]
    half = table[:, DIR_X : DIR_X + 2] * table[:, [HALF_SPAN]]
    lines = MultiLineString(np.stack([middle - half, middle + half], axis=1).tolist())
    assert hausdorff_distance(lines, LineString(loop)) < tolerance + 1e-4
    assert table[:, HALF_SPAN].max() <= 1.5
    assert len(table) < 100 if tolerance else len(table) == 299
