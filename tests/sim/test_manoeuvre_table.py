"""The manoeuvre table against what then really happens, measured with Shapely.

Each manoeuvre is driven in a world of its own, by its slot's `steer` column, step after step.
Nothing here comes from the table's code. The tolerances allow any reasonable margins.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest
import shapely
import torch

from milemark import SimConfig, Simulator
from milemark.learn.inputs import Mirror
from milemark.readers.polylines import Polyline
from milemark.scene import MapKind, SignalState
from milemark.sim.observation import ON_ROUTE, TABLE_ACCELERATIONS, TABLE_SLOTS, only_read
from milemark.sim.table_reading import UNSEEN, Table
from support.logs import car
from support.roads import (
    FORK,
    ON,
    along,
    bend,
    edge,
    kerbs,
    lane,
    road_scene,
    straight,
    through_fork,
)

TABLE = only_read(SimConfig(task="route", manoeuvres=True, on_contact="ignore"), ["manoeuvres"])
CAR, BUS = (4.5, 1.9, 1.5), (12.0, 2.5, 3.2)
EAST = straight((-60, 0), (300, 0))
SIGHT = 23.0  # metres, and a second's drive, within which the table must find every contact
LATE = 0.3  # metres by which it may place a contact too far away
NEAR = 0.7  # metres: the widest real gap that it may call a contact


def table_of(sim, obs=None):
    obs = sim.observe() if obs is None else obs
    return Table(obs.manoeuvres, obs.ego, sim.config)


def boxes(scene, agent, ticks, shrunk=0.0):
    """An agent's outlines at some ticks, in the coordinates in which the scene was written."""
    agents = scene.agents
    centre = (agents.position[agent, ticks, :2] + scene.origin[:2]) @ (1, 1j)
    half = agents.size[agent, :2] / 2 - shrunk
    corners = half @ np.array([(1, -1, -1, 1), (1j, 1j, -1j, -1j)])
    points = centre[:, None] + np.exp(1j * agents.heading[agent, ticks])[:, None] * corners
    return shapely.polygons(np.stack([points.real, points.imag], axis=-1))


def drive_manoeuvres(sim, slots, rates, limit, seconds):
    """Drive each world's manoeuvre. Returns the played scenes, and the ticks of the manoeuvres."""
    first = int(sim.steps[0]) + sim.config.action_delay
    ticks, obs = np.arange(first, first + round(seconds * 10)), sim.observe()
    while sim.steps[0] < ticks[-1]:
        table = table_of(sim, obs)
        allowed = (limit - table.speed[:, 0]) / table.step_seconds
        obs = sim.step(table.actions(slots, rates.minimum(allowed))).obs
    return [sim.played(world) for world in range(len(slots))], ticks


class Street(NamedTuple):
    scene: object
    way: np.ndarray
    edges: list
    speed: float


def random_street(seed, size, radius, backward=False, side=1):
    """A lane between kerbs, with an island and standing boxes. `side` -1 gives its mirror image."""
    random, flip = np.random.default_rng(seed), np.array([1, side])
    speed = random.uniform(3, 3.5 if backward else min(np.sqrt(1.3 * (radius or 999)), 12))
    way = EAST
    if radius:
        turn = random.choice([-1, 1]) * random.uniform(50, 90)
        arc = bend((random.uniform(4, 14), 0), 0, radius, turn)
        onward = arc[-1] + 250 * np.array([np.cos(np.radians(turn)), np.sin(np.radians(turn))])
        way = np.vstack([straight((-60, 0), arc[0])[:-1], arc, straight(arc[-1], onward)[1:]])
    ego = replace(along(way, 60, speed, steps=181, aside=random.uniform(-0.5, 0.5)), size=size)
    ego.heading += np.pi * backward
    movers = [ego]
    for _ in range(3):
        place = 60 + size[0] / 2 + random.uniform(12, 30), random.uniform(-5, 5)
        box = along(way, place[0], 0, steps=181, aside=place[1])
        box.heading += random.choice([0, random.uniform(-3, 3)])
        movers.append(replace(box, size=(random.uniform(0.4, 5), random.uniform(0.4, 2), 1.5)))
    island = along(way, 60 + random.uniform(18, 32), 10, steps=4, aside=random.uniform(-5, 5))
    sides = [line.points for line in kerbs(way[::2], *random.uniform(3.2, 6, 2))]
    edges = [np.array(points) * flip for points in (*sides, island.position[::3, :2])]
    for mover in movers:
        mover.position[:, :2] *= flip
        mover.velocity *= flip
        mover.heading *= side
    lines = [lane(1, way * flip, speed_limit=speed), *(edge(*points[::side]) for points in edges)]
    return Street(road_scene(movers, lines), way * flip, edges, speed)


def disagreement(foreseen, metres, gaps, speed):
    """Say how the foreseen metres to a contact differ from a drive's gaps at so many metres."""
    touches = metres[(gaps == 0) & (metres < SIGHT + speed)]
    if len(touches) and foreseen > touches[0] + LATE:
        return f"it touches after {touches[0]:.1f} m, not {foreseen:.1f}"
    near = gaps[(metres > foreseen - 1) & (metres < foreseen + max(0.4 * speed, 1.5) + 1)]
    if foreseen < SIGHT + speed and near.min() > NEAR:
        return f"it is {near.min():.2f} m clear after {foreseen:.1f} m"
    return ""


@pytest.mark.parametrize(
    ("size", "radius", "delay", "backward"),
    [
        (CAR, 0, 0, False),
        (CAR, 12, 0, False),
        (CAR, 60, 5, False),
        (CAR, 0, 3, False),
        (BUS, 0, 0, False),
        (BUS, 14, 0, False),
        (BUS, 30, 3, False),
        (CAR, 0, 0, True),
        (CAR, 20, 3, True),
    ],
)
def test_a_slots_steering_first_touches_a_body_or_an_edge_where_the_table_says(
    size, radius, delay, backward
):
    faults, blocked = [], {"standing": [], "edge": []}
    for seed in range(4):
        street = random_street(seed, size, radius, backward)
        config, worlds = replace(TABLE, action_delay=delay), [street.scene] * TABLE_SLOTS
        sim = Simulator(worlds, config, agents=[[0]] * TABLE_SLOTS, record=True)
        sim.step([[0, 0.1 * (seed - 2)]] * TABLE_SLOTS)  # with a delay, this is still to come
        table, slots = table_of(sim), torch.arange(TABLE_SLOTS)
        seconds = (SIGHT + 8) / street.speed + 1
        drives, ticks = drive_manoeuvres(sim, slots, torch.ones(1), street.speed, seconds)
        things = {
            "standing": shapely.union_all([boxes(street.scene, box, [0]) for box in (1, 2, 3)]),
            "edge": shapely.MultiLineString(street.edges),
        }
        # The last slot's offset is the present one, which drifts from step to step.
        for slot, drive in enumerate(drives[:-1]):
            own = boxes(drive, 0, ticks)
            arcs = shapely.LineString(street.way).project(shapely.centroid(own))
            for name, shape in things.items():
                foreseen, gaps = table.metres(name)[0, slot].item(), shapely.distance(own, shape)
                if fault := disagreement(foreseen, arcs - arcs[0], gaps, street.speed):
                    faults.append(f"seed {seed}, slot {slot}, {name}: {fault}")
                blocked[name].append(foreseen < SIGHT + street.speed)
    assert not faults, "\n".join(faults)
    for name, flags in blocked.items():
        assert 5 <= sum(flags) < len(flags), name


def test_a_bus_on_its_route_meets_a_kerb_that_a_car_clears():
    way = np.vstack([straight((-60, 0), (-0.5, 0)), bend((0, 0), 0, 10, 90)])
    way = np.vstack([way, straight((10, 10.5), (10, 200))])
    road = [lane(1, way), *kerbs(way, 1.9, 1.9)]
    scenes = [road_scene([replace(along(way, 40, 3), size=size)], road) for size in (CAR, BUS)]
    for_car, for_bus = table_of(Simulator(scenes, TABLE, agents=[[0]] * 2)).metres("edge")
    assert for_car[ON_ROUTE] == UNSEEN
    assert 10 < for_bus[ON_ROUTE] < 35


def test_stopping_is_the_gap_to_a_leader_plus_its_braking_distance():
    gaps, speeds = np.array([5, 20, 12, 30]), np.array([14, 10, 6, 2])
    scenes = [
        road_scene([along(EAST, 60), along(EAST, 64 + gap, speed)], [lane(1, EAST)])
        for gap, speed in zip(gaps, speeds, strict=True)
    ]
    table = table_of(Simulator(scenes, TABLE, agents=[[0]] * len(scenes)))
    stopping = table.metres("stopping").numpy()
    braking = speeds[0] ** 2 / (2 * (stopping[0, ON_ROUTE] - gaps[0]))
    assert 3.5 < braking < 9  # m/s2: hard, and possible
    assert stopping[:, ON_ROUTE] == pytest.approx(gaps + speeds**2 / (2 * braking), abs=0.3)
    assert (stopping[-1, [0, -2]] == UNSEEN).all()  # the outermost offsets pass it
    assert (table.metres("standing") == UNSEEN).all()


@pytest.mark.parametrize("delay", [0, 4])
@pytest.mark.parametrize(
    ("extra", "lights", "must_stop"),
    [
        ([], {ON: SignalState.STOP}, True),
        ([], {ON: SignalState.GO}, False),
        ([Polyline(MapKind.STOP_SIGN, [(-1, -4)], controls=[ON])], None, True),
    ],
)
def test_line_leads_the_bumper_to_just_before_a_stop_line(extra, lights, must_stop, delay):
    scene = road_scene([through_fork(ON, before=40, speed=10)], [*FORK, *extra], lights)
    sim = Simulator([scene], replace(TABLE, action_delay=delay), agents=[[0]])
    bumper = 40 - 2 - delay  # it coasts a metre in each tick of the delay
    for metres in table_of(sim).metres("line")[0]:
        assert bumper - 2 < metres <= bumper if must_stop else metres == UNSEEN


def random_mover(random, speed):
    """One who crosses, comes the other way, leads or follows, and is soon near the ego's place."""
    heading = random.choice([0, 0, np.pi, np.pi / 2, random.uniform(-3, 3)])
    its_speed, seconds = random.uniform(1.5, 12), random.uniform(1.5, 3.5)
    if heading == 0:
        its_speed = max(speed + random.choice([-1, 1]) * random.uniform(4, 6), 1)
    meeting = np.array([speed * seconds, random.uniform(-2, 2)])
    start = meeting - its_speed * seconds * np.array([np.cos(heading), np.sin(heading)])
    size, kind = ((0.6, 0.6, 1.7), 2) if its_speed < 3 else (CAR, 1)
    return car(*start, heading, its_speed, steps=91, size=size, kind=kind)


@pytest.mark.parametrize(("size", "delay"), [(CAR, 0), (CAR, 3), (BUS, 0)])
def test_a_cell_is_risky_if_driving_it_hits_a_mover_and_not_if_it_stays_well_clear(size, delay):
    slots = torch.arange(TABLE_SLOTS).repeat_interleave(len(TABLE_ACCELERATIONS))
    rates = torch.tensor(TABLE_ACCELERATIONS).repeat(TABLE_SLOTS)
    faults, hits, misses, limit = [], 0, 0, 12.0
    for seed in range(8):
        random = np.random.default_rng(seed)
        speed = random.uniform(5, limit)
        ego = replace(along(EAST, 60, speed, steps=91), size=size)
        scene = road_scene([ego, random_mover(random, speed)], [lane(1, EAST, speed_limit=limit)])
        config, agents = replace(TABLE, action_delay=delay), [[0]] * len(slots)
        sim = Simulator([scene] * len(slots), config, agents=agents, record=True)
        table = table_of(sim)
        risks = table.risk.maximum(table.rear_risk)[0].flatten().tolist()
        drives, ticks = drive_manoeuvres(sim, slots, rates, limit, seconds=6)
        its_boxes = boxes(scene, 1, ticks)
        for slot, rate, risk, drive in zip(slots, rates, risks, drives, strict=True):
            gaps = shapely.distance(boxes(drive, 0, ticks, shrunk=0.2), its_boxes)
            is_hit, is_clear = gaps[0] > 0 and gaps[:30].min() == 0, gaps.min() > 10
            hits, misses = hits + is_hit, misses + is_clear
            if (is_hit and risk < 0.1) or (is_clear and risk > 0):
                found = f"a gap of {gaps.min():.1f} m at {gaps.argmin() / 10} s"
                faults.append(f"seed {seed}, slot {slot} at {rate:g}: risk {risk:.2f}, {found}")
    assert not faults, "\n".join(faults)
    assert hits > 50
    assert misses > 10


def test_a_follower_is_a_rear_risk_and_a_leader_is_not():
    others = (along(EAST, 45, 16), along(EAST, 75, 4))
    scenes = [road_scene([along(EAST, 60), other], [lane(1, EAST)]) for other in others]
    table = table_of(Simulator(scenes, TABLE, agents=[[0]] * 2))
    coasting = TABLE_ACCELERATIONS.index(0)
    assert (table.rear_risk[:, ON_ROUTE, coasting] > 0).tolist() == [True, False]
    assert (table.risk[:, ON_ROUTE, coasting] > 0).tolist() == [False, True]


@pytest.mark.parametrize("seed", range(4))
def test_a_mirrored_scene_has_the_mirrored_table(seed):
    def tables(side):
        street = random_street(seed, (CAR, BUS)[seed % 2], 25, side=side)
        sim = Simulator([street.scene], TABLE, agents=[[0, 1]])
        sim.set_pose([1], [[*sim.pose[1, :3], 4]])  # one of the boxes is a mover
        return sim.step([[0, 0.1 * side], [0, 0]]).obs.manoeuvres[:1].flatten(1)

    ours, theirs = tables(1), tables(-1)
    assert not torch.allclose(ours, theirs, atol=0.05)
    torch.testing.assert_close(Mirror(["manoeuvres"], TABLE)(ours), theirs, atol=5e-3, rtol=0)


def test_under_random_driving_it_is_bounded_and_zero_for_inactive_rows(demo_scenes):
    config = replace(TABLE, on_contact="remove", action_delay=2, perception_noise=0.3)
    sim, random, inactive = Simulator(demo_scenes[:6], config), np.random.default_rng(0), 0
    result = sim.empty_result()
    while sim.active.any():
        result.obs.manoeuvres.fill_(torch.nan)
        table = sim.step(random.uniform(-1, 1, (len(sim), 2)), out=result).obs.manoeuvres
        assert (table.abs() <= 1).all()
        assert torch.equal(table.flatten(1).any(dim=1), result.active)
        inactive += int((~result.active).sum())
    assert inactive > 100
