"""A scene and its rollouts as the data that the player in a browser reads."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from milemark.base.arrays import Array
from milemark.drivers.routes import LoggedRoutes
from milemark.scene import AgentKind, Agents, Scene, track_id
from milemark.scene.rollouts import Rollouts
from milemark.viz.labels import OUTCOME_WORDS
from milemark.viz.pictures import AGENTS, LIGHTS, LINES, map_lines

ROUTE_SHOWN = 30.0  # metres past the end of the log
ROW_COLUMNS = ("driver", "mode", "track", "outcome", "step", "at_fault_collision", "score")


def _changes(values: Array, per_unit: float) -> list[int]:
    """Return values as whole numbers, each as its change from the one before, which is short."""
    return np.diff(np.rint(values * per_unit).astype(np.int64), prepend=0).tolist()


def _line(xy: Array) -> list[list[int]]:
    return [_changes(values, 100) for values in xy.T]


def path_of(agents: Agents, agent: int) -> dict[str, Any]:
    """Return a track in centimetres and hundredths. Where it is absent, its values stand still."""
    valid = agents.valid[agent]
    held = np.maximum(np.maximum.accumulate(valid * np.arange(len(valid))), valid.argmax())
    heading = np.unwrap(agents.heading[agent, held])
    vx, vy = agents.velocity[agent, held].T
    return {
        "valid": (valid + np.uint8(ord("0"))).tobytes().decode(),
        "xy": _line(agents.position[agent, held, :2]),
        "heading": _changes(heading, 100),
        "speed": _changes(vx * np.cos(heading) + vy * np.sin(heading), 100),
    }


def _episode(scene: Scene, rollouts: Rollouts, number: int, row: Mapping[str, Any]) -> Any:
    episode, outcome = rollouts.episodes[number], row["outcome"]
    decisions = -(-(episode["last_step"] - rollouts.start) // rollouts.action_repeat)
    is_offroad = outcome == "offroad"
    return {
        "agent": int(episode["agent"]),
        "failed": outcome != "success",
        "words": OUTCOME_WORDS[outcome],
        "step": row["step"],
        "last": int(episode["last_step"]),
        "hit": int(episode["hit_agent"]) if outcome == "collision" else None,
        "edge": _line(scene.map.polyline(episode["hit_edge"])[:, :2]) if is_offroad else None,
        "atFault": row["at_fault_collision"],
        "score": round(row["score"], 3),
        "actions": _line(rollouts.actions[number, :decisions]),
    }


def _drives(
    scene: Scene, focus: int, by_driver: Mapping[str, Rollouts], rows: pa.Table
) -> list[dict[str, Any]]:
    """Return, for each driver, the world in which it drove the agent `focus`."""
    by_track = {(row["driver"], row["track"]): row for row in rows.to_pylist()}
    drives = []
    for driver, rollouts in by_driver.items():
        episodes = rollouts.episodes
        for world in episodes["world"][episodes["agent"] == focus].tolist():
            played = rollouts.played(scene, world).agents
            moved = rollouts.tracks[rollouts.tracks[:, 0] == world, 1].tolist()
            own = np.flatnonzero(episodes["world"] == world).tolist()
            tracks = [track_id(scene.id, played.id[episodes["agent"][number]]) for number in own]
            drive = {
                "driver": driver,
                "start": rollouts.start,
                "end": rollouts.world_end(world),
                "repeat": rollouts.action_repeat,
                "paths": {agent: path_of(played, agent) for agent in moved},
                "episodes": [
                    _episode(scene, rollouts, number, by_track[driver, track])
                    for number, track in zip(own, tracks, strict=True)
                ],
            }
            drives.append(drive)
    return drives


def playback(
    scene: Scene,
    focus: int | None,
    by_driver: Mapping[str, Rollouts],
    rows: pa.Table,
    reach: float = np.inf,
) -> dict[str, Any]:
    """Return the player's data for one agent, or without one for the log.

    `by_driver` and `rows` are of this scene in one mode. Only what comes within `reach` metres of
    the agent's log is included, and whoever is hit.
    """
    agents = scene.agents
    if focus is None or not agents.valid[focus].any():
        return player_data(scene, focus, [], None, None)
    drives, route = _drives(scene, focus, by_driver, rows), None
    places = [agents.position[focus, agents.valid[focus], :2]]
    for own in by_driver.values():
        places.append(own.states[own.valid & (own.tracks[:, 1:] == focus)][:, :2])
    if drives and any(own.task == "route" for own in by_driver.values()):
        episodes = np.concatenate([own.episodes for own in by_driver.values()])
        unlogged = episodes[(episodes["agent"] == focus) & episodes["has_mission"]]
        beyond = ROUTE_SHOWN + unlogged["route_distance"].max(initial=0)
        route = LoggedRoutes(scene).of(focus).line(-1, beyond)
    return player_data(scene, focus, drives, route, box_around(np.vstack(places), reach))


def box_around(places: Array, reach: float) -> tuple[Array, Array]:
    return places.min(axis=0) - reach, places.max(axis=0) + reach


def player_data(
    scene: Scene,
    focus: int | None,
    drives: list[dict[str, Any]],
    route: Array | None,
    box: tuple[Array, Array] | None,
) -> dict[str, Any]:
    """Return what the player reads: the drives, a route [n, 2], and all that reaches into a box."""
    agents = scene.agents
    low, high = box or (np.full(2, -np.inf), np.full(2, np.inf))
    xy = agents.position[..., :2]
    shown = np.any(((xy >= low) & (xy <= high)).all(axis=2) & agents.valid, axis=1)
    shown[[script.agent for script in scene.scripts]] = True  # their logs are only their starts
    for drive in drives:
        shown[[own["hit"] for own in drive["episodes"] if own["hit"] is not None]] = True
    lines = map_lines(scene.map, low, high)
    return {
        "scene": scene.id,
        "steps": scene.steps,
        "dt": scene.dt,
        "focus": focus if focus is not None and shown[focus] else None,
        "route": None if route is None else _line(route),
        "drives": drives,
        "layers": [
            {"colour": colour, "width": width, "lines": [_line(xy) for xy in lines[kind]]}
            for kind, (colour, width) in LINES.items()
        ],
        "lightColours": list(LIGHTS.values()),
        "lights": [
            {"xy": point[:2].astype(float).round(2).tolist(), "states": "".join(map(str, states))}
            for point, states in zip(scene.signals.stop_point, scene.signals.state, strict=True)
        ],
        "agents": {
            agent: {
                "id": str(agents.id[agent]),
                "kind": AgentKind(agents.kind[agent]).name.lower(),
                "colour": AGENTS[agents.kind[agent]],
                "size": agents.size[agent, :2].astype(float).round(2).tolist(),
                "path": path_of(agents, agent),
            }
            for agent in np.flatnonzero(shown).tolist()
        },
    }
