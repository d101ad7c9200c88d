"""`sample_futures`: new routes and any duration for the agents of a logged scene."""

from dataclasses import replace

import numpy as np

from milemark.base.arrays import Array
from milemark.base.hashing import seed_of
from milemark.drivers.batches import world_batches
from milemark.drivers.built_in import BUILT_IN, drive
from milemark.readers.assemble import no_lights
from milemark.routes.lanes import LaneNetwork
from milemark.scenarios.authoring.curves import ScenarioError, require
from milemark.scenarios.authoring.scenario import steps_of
from milemark.scenarios.signal_plans import plan_signals
from milemark.scenarios.traffic import TrafficMap
from milemark.scene import AgentKind, Agents, Mission, Scene, Script, Signals, SignalState
from milemark.scene.resample import resample
from milemark.sim.config import SimConfig
from milemark.sim.simulator import Simulator

ON_LANE, ALIGNED = 1.5, 0.85  # metres from a lane's centre, and the cosine to it, of a car on it
CENTRED = 0.8  # metres: a standing car that is further from the centre is parked
AS_NEAR = 0.3  # metres by which a lane may be further than the nearest, as at a fork, and count
LEVEL = 3.0  # metres of height between an agent's centre and its lane
MOVING = 0.5  # m/s
TOP_SPEED = 40.0  # m/s, for which a route is long enough
SHARE_OF_IDM = 0.7  # of the distance that IDM covers, that a mission asks for
SHORTEST_ROUTE = 10.0  # metres
PLANS = 40  # drawn for a junction, of which the one most like its lights at present is kept
SAME_LIGHT = 2.0  # metres between stop points
_KEPT = ("format", "dt", "origin", "map", "has_heights", "assumed_sizes", "recording", "location")
_GO = (SignalState.GO, SignalState.ARROW_GO, SignalState.CAUTION, SignalState.ARROW_CAUTION)


def _lane_starts(network: LaneNetwork, scene: Scene, agent: int, step: int) -> Array:
    """Return the points at which the lanes that a vehicle may be driving pass it."""
    agents = scene.agents
    position, heading = agents.position[agent, step], agents.heading[agent, step]
    away = position - network.points
    ahead = (away[:, :2] * network.direction).sum(axis=1)
    aside = np.abs(away[:, 1] * network.direction[:, 0] - away[:, 0] * network.direction[:, 1])
    has_moved = np.hypot(*agents.velocity[agent, : step + 1].T).max() > MOVING
    fits = (ahead <= 0) & (ahead > -1) & (aside < (ON_LANE if has_moved else CENTRED))
    fits &= network.direction @ (np.cos(heading), np.sin(heading)) > ALIGNED
    fits &= np.abs(away[:, 2]) * scene.has_heights < LEVEL
    return np.flatnonzero(fits & (aside <= aside[fits].min(initial=np.inf) + AS_NEAR))


def _route(
    network: LaneNetwork, starts: Array, metres: float, random: np.random.Generator
) -> Array:
    """Return the points [n, 2] from one of `starts` on, through random successors."""
    first = int(random.choice(starts))
    lane = int(network.lane[first])
    parts = [np.arange(first, network.start[lane + 1])]
    while metres > 0 and network.successors[lane]:
        lane = int(random.choice(network.successors[lane]))
        parts.append(network.point_range(lane))
        metres -= max(network.metres[parts[-1]].sum(), 1)
    return network.points[np.concatenate(parts), :2].astype(np.float32)


def _signals(
    survey: TrafficMap, network: LaneNetwork, step: int, steps: int, random: np.random.Generator
) -> Signals:
    """Return a plan for each junction with lit lights, which starts much as they are now."""
    scene, plans = survey.scene, [no_lights(steps)]
    lit = scene.signals.state[:, step] != SignalState.UNKNOWN
    points, may_go = scene.signals.stop_point[lit, :2], np.isin(scene.signals.state[lit, step], _GO)
    for junction in survey.survey.junctions:
        entries = scene.map.points[scene.map.start[junction.entries], :2]
        entry, light = np.nonzero(np.linalg.norm(entries[:, None] - points, axis=2) < SAME_LIGHT)
        if len(light):
            drawn = [plan_signals(scene, network, [junction], steps, random) for _ in range(PLANS)]
            agreed = [(np.isin(p.state[entry, 0], _GO) == may_go[light]).sum() for p in drawn]
            plans.append(drawn[int(np.argmax(agreed))])
    joined = {name: np.concatenate([vars(plan)[name] for plan in plans]) for name in vars(plans[0])}
    return Signals(**joined)


def _from_now(agents: Agents, present: Array, step: int, steps: int, stands: Array) -> Agents:
    """Return the agents `present` as they are at `step`. Only those that stand stay valid."""
    valid = stands[:, None] | (np.arange(steps) == 0)

    def held(values: Array, mask: Array) -> Array:
        return np.where(mask, values[present, step : step + 1], np.float32(0))

    return Agents(
        id=agents.id[present],
        kind=agents.kind[present],
        size=agents.size[present],
        position=held(agents.position, valid[..., None]),
        heading=held(agents.heading, valid),
        velocity=held(agents.velocity, (valid & ~stands[:, None])[..., None]),
        valid=valid,
    )


def _with_distances(futures: list[Scene]) -> list[Scene]:
    """Set each mission's distance by IDM's drive, which stands in for the human's."""
    config = SimConfig(task="route", on_contact="ignore", max_segments=0, rays=0)
    done = []
    for batch in world_batches(futures):
        sim = Simulator([futures[index] for index in batch], config)
        drive(sim, BUILT_IN["idm"])
        covered = iter((SHARE_OF_IDM * sim.events().route_distance.clip(min=0)).tolist())
        for scene in sim.scenes:
            missions = (replace(m, distance=round(next(covered), 2)) for m in scene.missions)
            done.append(replace(scene, missions=tuple(missions)))
    return done


def sample_futures(
    scene: Scene, count: int = 32, seconds: float = 20.0, *, step: int | None = None, seed: int = 0
) -> list[Scene]:
    """Return new scenes that continue a logged one along random routes, using none of its future.

    Each vehicle on a lane gets a route through random successors, and must cover 70% of the
    distance that IDM covers on it. Other moving agents go straight on, and the rest stand still.
    Junctions with working lights get a signal plan.

    Args:
        scene: The logged scene.
        count: The number of scenes to return.
        seconds: The duration of each.
        step: The step to continue from, at 0.1 s a step. The default is the scene's
            `current_time_index`, or else 0.
        seed: The seed of the first scene. Each further one adds 1.

    Example::

        futures = milemark.sample_futures(next(milemark.read("logs")), count=32, seconds=30)
    """
    scene, steps = resample(scene), steps_of(seconds)
    step = (scene.current_time_index or 0) if step is None else step
    step = int(require("step", step, 0, scene.steps - 1))
    agents, network = scene.agents, LaneNetwork(scene)
    present = np.flatnonzero(agents.valid[:, step])
    starts = {
        index: points
        for index, agent in enumerate(present.tolist())
        if agents.kind[agent] == AgentKind.VEHICLE
        and len(points := _lane_starts(network, scene, agent, step))
    }
    survey = TrafficMap(scene) if scene.signals.state[:, step].any() else None
    xy, velocity = agents.position[present, step, :2], agents.velocity[present, step]
    moves = np.hypot(*velocity.T) > MOVING
    futures = []
    for number in range(seed, seed + int(require("count", count, 1, 10**6))):
        random = np.random.default_rng(seed_of("future", scene.id, number))
        missions = {}
        for index, points in starts.items():
            path = _route(network, points, TOP_SPEED * seconds, random)
            if np.hypot(*np.diff(path, axis=0).T).sum() >= SHORTEST_ROUTE:
                missions[index] = Mission(index, path, 0.0)
        if not missions:
            raise ScenarioError(f"No vehicle of {scene.id} is on a lane at step {step}.")
        unrouted = np.isin(np.arange(len(present)), list(missions), invert=True)
        futures.append(
            Scene(
                id=f"{scene.id[:180]}-future{number}",
                ego=present.tolist().index(scene.ego) if scene.ego in present.tolist() else None,
                agents=_from_now(agents, present, step, steps, unrouted & ~moves),
                signals=_signals(survey, network, step, steps, random)
                if survey
                else no_lights(steps),
                missions=tuple(missions.values()),
                scripts=tuple(
                    Script(index, np.stack([xy[index], xy[index] + 10 * velocity[index]]))
                    for index in np.flatnonzero(unrouted & moves).tolist()
                ),
                derived_from=scene.derived_from or scene.id,
                **{name: getattr(scene, name) for name in _KEPT},
            )
        )
    return _with_distances(futures)
