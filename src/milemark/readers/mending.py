"""Checks of one part of a scene against another, which every format's scenes go through."""

from dataclasses import replace

import numpy as np

from milemark.base.arrays import Array
from milemark.ledger.notes import NoteKind, noted
from milemark.readers.lane_links import with_neighbours, with_successors
from milemark.readers.problems import MAX_STATES, check_limit, malformed
from milemark.readers.text import escaped
from milemark.scene import TIME_STEP, Agents, MapKind, Scene
from milemark.scene.stop_lines import NO_LANE, lanes_of_lights

MOVING = 2.0  # m/s: slower states say too little of the clock
LEAST_MOVES = 10  # pairs of moving states that it takes to doubt a scene's clock
CLOCK_DOUBT = 0.2  # the share by which the tracks' step must differ from the stated one
CLOCK_AGREEMENT = 0.1  # the share within which a track agrees with the others' step
QUORUM = 0.75  # of the moving tracks
USUAL_STEPS = np.array([0.01, 0.02, 1 / 30, 0.04, 0.08, 0.12, 0.16, *(np.arange(1, 41) / 20)])

LEVEL = 2.0  # metres between a box's underside and the road under it, besides the slope
STEEPEST = 0.1  # slope of a road
HIGHEST_BRIDGE = 10.0  # metres
SAMPLED_AGENTS = 12
SAMPLED_POINTS = 1000

# The formats in which a lane without a stated neighbour has none.
STATE_NEIGHBOURS = ("waymo-scenario", "nuplan", "argoverse2", "commonroad")


def _steps_by_track(agents: Agents) -> Array:
    """Return each moving track's median of distance over speed: the seconds that a step takes."""
    speed = np.sqrt(agents.velocity[..., 0] ** 2 + agents.velocity[..., 1] ** 2)
    moving = (speed[:, 1:] > MOVING) & (speed[:, :-1] > MOVING)  # an invalid state has no speed
    moves = moving.sum(axis=1)
    tracks = np.flatnonzero(moves >= 3)
    if moves[tracks].sum() < LEAST_MOVES:
        return np.zeros(0)
    move = np.diff(agents.position[tracks], axis=1)
    distance = np.sqrt(move[..., 0] ** 2 + move[..., 1] ** 2)
    mean_speed = np.maximum(speed[tracks, 1:] + speed[tracks, :-1], MOVING) / 2
    seconds = np.sort(np.where(moving[tracks], distance / mean_speed, np.inf), axis=1)
    return seconds[np.arange(len(tracks)), moves[tracks] // 2]


def with_true_clock(scene: Scene, *, strict: bool = True) -> Scene:
    """Return the scene at the step on which its speeds and positions agree.

    If they contradict the stated step and agree on no other, it fails. Unless `strict`, it then
    stays as it is, with a note, as it does if that other step is an odd one.
    """
    steps = np.sort(_steps_by_track(scene.agents))
    if not len(steps) or np.mean(np.abs(steps / scene.dt - 1) <= CLOCK_DOUBT) >= 1 - QUORUM:
        return scene
    step = float(steps[len(steps) // 2])
    is_agreed = step >= 0.005 and np.mean(np.abs(steps / step - 1) <= CLOCK_AGREEMENT) >= QUORUM
    nearest = float(USUAL_STEPS[np.abs(USUAL_STEPS - step).argmin()])
    is_usual = abs(step / nearest - 1) <= 0.04
    if is_agreed and (is_usual or strict):
        dt = nearest if is_usual else round(step, 3)
        tracks = max(len(scene.agents), len(scene.signals))
        check_limit(tracks * scene.steps * dt / TIME_STEP, MAX_STATES, "states")
        detail = f"it states {scene.dt:g} s a step; speeds and positions agree on {dt:g} s"
        return replace(scene, dt=dt).with_notes(noted(NoteKind.WRONG_CLOCK, len(steps), detail))
    detail = (
        f"it states {scene.dt:g} s a step, but its tracks' speeds and positions give "
        f"{steps[0]:.3g} to {steps[-1]:.3g} s"
    )
    if strict:
        raise malformed(f"{detail}, and agree on no one time step")
    return scene.with_notes(noted(NoteKind.SPEEDS_DISAGREE, len(steps), detail))


def with_heights_that_agree(scene: Scene) -> Scene:
    """Return the scene without heights if its agents are nowhere level with its map.

    Such heights would make every edge an overpass, so that nobody could leave the road.
    """
    agents = scene.agents
    present = np.flatnonzero(agents.valid.any(axis=1))
    if not (scene.has_heights and len(present) and len(scene.map.points)):
        return scene
    sample = present[:: -(-len(present) // SAMPLED_AGENTS)]
    x, y, z = agents.position[sample, agents.valid[sample].argmax(axis=1)].T[..., None]
    points = np.ascontiguousarray(
        scene.map.points[:: 1 + len(scene.map.points) // SAMPLED_POINTS].T
    )
    distance = np.sqrt((x - points[0]) ** 2 + (y - points[1]) ** 2)
    rise = z - agents.size[sample, 2:] / 2 - points[2]
    around = distance <= distance.min(axis=1, keepdims=True) + 20
    is_level = (around & (np.abs(rise) <= LEVEL + STEEPEST * distance)).any(axis=1)
    if is_level.mean() > 0.1:
        return scene
    offset = float(np.median(rise[np.arange(len(sample)), distance.argmin(axis=1)]))
    if abs(offset) <= HIGHEST_BRIDGE and MapKind.LANE not in scene.map.kind:
        return scene  # the map may show only what they pass over
    detail = f"the map lies {abs(offset):.0f} m {'under' if offset > 0 else 'over'} the agents"
    return replace(scene, has_heights=False).with_notes(noted(NoteKind.HEIGHTS_DISAGREE, 1, detail))


def with_lights_on_lanes(scene: Scene) -> Scene:
    """Return the scene with each light naming the lane at its stop point, where there is one."""
    signals = scene.signals
    if not len(signals):
        return scene
    lanes = lanes_of_lights(scene.map, signals)
    is_tied = lanes != NO_LANE
    lane_id = signals.lane_id.copy()
    lane_id[is_tied] = scene.map.id[lanes[is_tied]]
    moved = (lane_id != signals.lane_id).sum()
    notes = noted(NoteKind.LIGHT_MOVED, moved, "tied to the lane at the light's stop point")
    notes += noted(NoteKind.LIGHT_WITHOUT_LANE, (~is_tied).sum(), "no lane passes the stop point")
    return replace(scene, signals=replace(signals, lane_id=lane_id)).with_notes(notes)


def _with_safe_labels(scene: Scene) -> Scene:
    return replace(
        scene,
        recording=escaped(str(scene.recording)),
        location=escaped(str(scene.location)),
        tags=tuple(escaped(str(tag)) for tag in scene.tags),
    )


def mend(scene: Scene, *, is_users: bool = False) -> Scene:
    """Return a scene as Milemark hands it on. A user's reader is trusted further on its clock."""
    scene = with_true_clock(scene, strict=not is_users)
    scene = with_heights_that_agree(scene)
    scene = with_successors(scene)
    if scene.format not in STATE_NEIGHBOURS:
        scene = with_neighbours(scene)
    scene = with_lights_on_lanes(scene)
    return _with_safe_labels(scene)
