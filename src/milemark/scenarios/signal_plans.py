"""Signal plans for generated traffic: one axis of a junction, or one group, has green at a time."""

from collections.abc import Sequence

import numpy as np

from milemark.base.arrays import Array
from milemark.routes.lanes import LaneNetwork
from milemark.scenarios.lane_survey import Junction
from milemark.scene import TIME_STEP, Scene, Signals, SignalState
from milemark.scene.stop_lines import NO_LANE, lanes_of_lights
from milemark.sim.tasks.lights import allows_turn_on_red

GREEN = (7.0, 16.0)  # seconds: the least and the most
AMBER, ALL_RED = 3.0, 2.0  # seconds
AMBER_BRAKING = 3.0  # m/s2: amber lasts longer where the limit would need more than this
TURN_ON_RED = 0.25  # the share of junctions that allow it, if the law does; others show an arrow
SAME_AXIS = 0.8  # the least |cosine| between entries that share a phase
NO_GROUP = -1


def _lit_lanes(scene: Scene, network: LaneNetwork) -> dict[int, int]:
    """Return the group of each lane that has a light, or follows one that has; or NO_GROUP."""
    groups = dict(scene.map.light_groups.tolist())
    lanes = lanes_of_lights(scene.map, scene.signals)
    lit = {lane: groups.get(lane, NO_GROUP) for lane in lanes[lanes != NO_LANE].tolist()}
    return {after: lit[lane] for lane in lit for after in network.successors[lane]} | lit


def _phases(network: LaneNetwork, junction: Junction, lit: dict[int, int]) -> Array:
    """Return the phase, from 0, in which each entry has green: that of its group, or of its axis.

    An entry with no group joins that of an entry from its own side, if one has any.
    """
    ways = network.direction[network.start[junction.entries]]
    group = np.array([lit.get(lane, NO_GROUP) for lane in junction.entries.tolist()])
    is_guide = (ways @ ways.T > SAME_AXIS) & (group != NO_GROUP)
    group = np.where((group == NO_GROUP) & is_guide.any(axis=1), group[is_guide.argmax(1)], group)
    first_parallel = (np.abs(ways @ ways.T) > SAME_AXIS).argmax(axis=1)
    key = np.where(group == NO_GROUP, first_parallel, len(ways) + group)
    return np.unique(key, return_inverse=True)[1]


def _states(
    network: LaneNetwork,
    junction: Junction,
    phase: Array,
    steps: int,
    turns: bool,
    random: np.random.Generator,
) -> Array:
    """The states [entries, steps] of one junction's lights."""
    green = random.uniform(*GREEN, phase.max() + 1)
    amber = max(AMBER, float(network.speed_limit[junction.entries].max()) / (2 * AMBER_BRAKING))
    begins = np.concatenate([[0], np.cumsum(green + amber + ALL_RED)])
    clock = np.arange(steps) * TIME_STEP + random.uniform(0, begins[-1])
    since_green = (clock - begins[phase, None]) % begins[-1]
    red = SignalState.STOP if random.random() < TURN_ON_RED and turns else SignalState.ARROW_STOP
    lasts = green[phase, None]
    return np.select(
        [since_green < lasts, since_green < lasts + amber],
        [SignalState.GO, SignalState.CAUTION],
        red,
    )


def plan_signals(
    scene: Scene,
    network: LaneNetwork,
    junctions: Sequence[Junction],
    steps: int,
    random: np.random.Generator,
) -> Signals:
    """A light at each entry of these junctions."""
    entries = np.concatenate([np.zeros(0, np.int64), *(junction.entries for junction in junctions)])
    lit = _lit_lanes(scene, network) if len(scene.map.light_groups) else {}
    turns = allows_turn_on_red(scene)
    plans = [
        _states(network, junction, _phases(network, junction, lit), steps, turns, random)
        for junction in junctions
    ]
    states = np.concatenate([np.zeros((0, steps)), *plans]).astype(np.uint8)
    road = scene.map
    return Signals(road.id[entries], road.points[road.start[entries]], states, states > 0)
