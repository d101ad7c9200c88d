"""Inferred links, and the stop lines of lights and signs."""

from dataclasses import replace

import numpy as np
import pytest

import milemark
from milemark.readers.mending import mend
from milemark.readers.polylines import Polyline
from milemark.routes.lanes import LaneNetwork
from milemark.scene import Link, MapKind, Signals
from milemark.scene.lane_graph import with_lane_graph
from milemark.scene.stop_lines import stop_lines


def lane(number, *points, **more):
    return Polyline(MapKind.LANE, points, number, **more)


def town(*polylines, lights=None):
    """A scene without agents. `lights` holds stop points by the id of their lane."""
    lights = lights or {}
    nobody = np.zeros((0, 1))
    signals = Signals(
        np.array(list(lights), np.int64),
        np.array([(*point, 0) for point in lights.values()], float).reshape(-1, 3),
        np.zeros((len(lights), 1), np.uint8),
        np.ones((len(lights), 1), bool),
    )
    return milemark.build_scene(
        "town",
        position=np.zeros((0, 1, 3)),
        heading=nobody,
        velocity=np.zeros((0, 1, 2)),
        valid=nobody,
        size=(4, 2, 1),
        polylines=polylines,
        signals=signals,
    )


def test_a_lane_leads_to_those_that_start_at_its_end_on_its_level_and_go_its_way():
    scene = with_lane_graph(
        town(
            lane(0, (0, 0), (10, 0)),
            lane(1, (10.05, 0), (20, 0)),
            lane(2, (10, 0), (15, 4)),
            lane(3, (10, 0), (0, 1)),  # back again
            lane(4, (10.5, 0), (20, 0)),  # too far
            lane(5, (10, 0, 6), (20, 0, 6)),  # on a bridge
        )
    )
    assert scene.map.links.tolist() == [[0, 1, Link.SUCCESSOR], [0, 2, Link.SUCCESSOR]]
    assert [(note.kind, note.amount) for note in scene.notes] == [("inferred_links", 2)]


def test_a_scene_with_links_or_without_lanes_is_returned_as_it_is():
    linked = town(lane(0, (0, 0), (10, 0), left=[1]), lane(1, (10, 0), (20, 0)))
    for scene in (linked, town()):
        assert with_lane_graph(scene) is scene


def linked(scene, link):
    return {(a, b) for a, b, kind in scene.map.links.tolist() if kind == link}


def test_reading_adds_the_links_that_a_map_forgot_but_not_a_turn_that_it_left_out():
    scene = mend(
        town(
            lane(0, (0, 0), (10, 0), successors=[1]),
            lane(1, (10, 0), (20, 0)),
            lane(2, (2, -4), (10, 0), successors=[3]),  # it crosses 0 and 1, and may not turn
            lane(3, (10, 0), (18, 4)),
            lane(4, (10, 0), (18, -4)),  # nothing enters it
            lane(5, (20, 0), (30, 0)),
            lane(6, (20.6, 0), (30, 4)),  # 1 has a nearer one
            lane(7, (30.6, 0), (40, 0)),  # 5 has none
            lane(8, (41.5, 0), (50, 0)),  # too far
        )
    )
    assert linked(scene, Link.SUCCESSOR) == {(0, 1), (2, 3), (0, 4), (2, 4), (1, 5), (5, 7)}
    assert [(note.kind, note.amount) for note in scene.notes] == [("inferred_links", 4)]
    assert mend(scene).notes == scene.notes


def test_the_stubs_of_a_cropped_fork_do_not_become_a_ring():
    stubs = lane(1, (10, 0), (10.5, 0)), lane(2, (10, 0), (10.5, 0.02)), lane(3, (10, 0), (11, 0))
    scene = mend(town(lane(0, (0, 0), (10, 0), successors=[1, 2, 3]), *stubs))
    assert not linked(scene, Link.SUCCESSOR) & {(1, 2), (2, 1), (3, 1), (3, 2)}


def test_a_stated_link_across_a_gap_is_driven_only_if_it_leads_away():
    scene = town(
        lane(0, (0, 0), (2, 0), successors=[1]),
        lane(1, (2, 0), (2.5, 0), successors=[0, 2]),
        lane(2, (5, 0), (20, 0)),
    )
    assert LaneNetwork(scene).successors == [[1], [2], []]


@pytest.mark.parametrize("angle", [0, 1, 2.5, 4])
def test_adjacent_lanes_that_run_the_same_way_on_one_level_are_neighbours(angle):
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])

    def row(number, y, first=0, last=40, z=0, **more):
        xy = np.array([(first, y), (last, y)]) @ turn
        return lane(number, *np.column_stack([xy, [z, z]]), **more)

    lanes = [row(1, -2.4), row(2, -4.8, 20, 60), row(3, 3.5, 40, 0), row(4, -8, z=6), row(5, -11)]
    scene = mend(town(row(0, 0), *lanes))
    assert linked(scene, Link.RIGHT) == {(0, 1), (1, 2)}
    assert linked(scene, Link.LEFT) == {(1, 0), (2, 1)}
    assert [(note.kind, note.amount) for note in scene.notes] == [("inferred_neighbours", 4)]
    assert mend(town(row(0, 0, right=[1]), *lanes)).map.links.tolist() == [[0, 1, Link.RIGHT]]


CROSSING = (
    lane(10, (-50, 0), (0, 0)),
    lane(11, (0, 0), (20, 0)),  # straight on
    lane(12, (0, 0), (4, -1), (8, -8)),  # to the right
    lane(13, (0, 3.5), (20, 3.5)),  # abreast
    lane(14, (0, 7), (-50, 7)),  # the other way
    lane(15, (0, 0)),
)


@pytest.mark.parametrize("named", [12, 15, 14, 99], ids=["right", "a point", "far off", "absent"])
def test_a_light_is_tied_to_the_lane_that_starts_at_its_stop_point(named):
    scene = town(*CROSSING, lights={11: (0, 0), named: (0, 0), 77: (0, 40)})
    lines = stop_lines(scene)
    assert (lines.lane.tolist(), lines.signal.tolist()) == ([1, 2], [0, 1])
    assert lines.point + scene.origin == pytest.approx(np.zeros((2, 3)))
    assert lines.direction == pytest.approx(np.array([[1, 0], [4, -1] / np.sqrt(17)]))


def test_a_stop_sign_is_tied_as_the_map_states_or_else_to_the_lanes_that_start_beside_it():
    scene = town(*CROSSING, Polyline(MapKind.STOP_SIGN, [(-1, -4)], controls=[12]))
    assert stop_lines(scene).lane.tolist() == [2]
    untied = replace(scene, map=replace(scene.map, sign_lanes=scene.map.sign_lanes[:0]))
    lines = stop_lines(untied)
    assert (sorted(lines.lane), set(lines.signal)) == ([1, 2, 3], {-1})
    assert lines.point[:, 0] + scene.origin[0] == pytest.approx([0, 0, 0])


def test_a_stop_sign_at_a_corner_is_for_the_lanes_that_fork_and_not_for_those_that_join():
    leaving = (
        lane(16, (-2, 9), (-2, -6)),
        lane(17, (-8, 0), (-2, -6)),
        lane(18, (-2, -6), (-2, -50)),  # the sign stands just before its start, and to its right
    )
    scene = town(*CROSSING, *leaving, Polyline(MapKind.STOP_SIGN, [(-5.5, -5)]))
    assert sorted(stop_lines(scene).lane) == [1, 2, 3]


def test_a_stop_sign_part_way_along_a_lane_has_its_line_level_with_it():
    scene = town(*CROSSING, Polyline(MapKind.STOP_SIGN, [(-25, -3)]))
    lines = stop_lines(scene)
    assert lines.lane.tolist() == [0]
    assert (lines.point + scene.origin).tolist() == [[-25, 0, 0]]
