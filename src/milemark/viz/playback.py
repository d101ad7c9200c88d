"""A scene and its rollouts as the data that the player in a browser reads."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from milemark.base.arrays import Array
from milemark.drivers.routes import LoggedRoute, LoggedRoutes
from milemark.metrics.nuplan_metrics import Surroundings
from milemark.scene import AgentKind, Agents, Scene, track_id
from milemark.scene.rollouts import NEVER, Rollouts
from milemark.viz.causes import Row, explain_drive
from milemark.viz.labels import OUTCOME_WORDS
from milemark.viz.pictures import AGENTS, LIGHTS, LINES, map_lines

ROUTE_SHOWN = 20.0  # metres past where the log or a driver gets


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


def route_shown(route: LoggedRoute, start: int, driven: float) -> Array:
    """Return a route [n, 2] to just past the log's end, or past `driven` metres from `start`."""
    return route.line(start, max(route.arcs[-1] - route.arcs[start], driven) + ROUTE_SHOWN)


def _episode(episode: np.void, row: Row) -> dict[str, Any]:
    return {
        "agent": int(episode["agent"]),
        "failed": row["outcome"] != "success",
        "step": row["step"],
        "hit": int(episode["hit_agent"]) if row["outcome"] == "collision" else None,
    }


def _details(
    scene: Scene, around: Surroundings, rollouts: Rollouts, number: int, row: Row, expert: Row
) -> dict[str, Any]:
    """Return what the player adds for the agent that it follows."""
    episode = rollouts.episodes[number]
    decisions = -(-(episode["last_step"] - rollouts.start) // rollouts.action_repeat)
    causes, fault = explain_drive(scene, around, rollouts, number, row, expert)
    details = {
        "words": OUTCOME_WORDS[row["outcome"]],
        "last": int(episode["last_step"]),
        "score": round(row["score"], 3),
        "actions": _line(rollouts.actions[number, :decisions]),
        "causes": [cause._asdict() for cause in causes],
    }
    if row["outcome"] == "too_rough":  # its row has only the drive's last step
        details["step"] = causes[0].step
    if row["outcome"] == "collision":
        details["fault"] = fault
    if (step := int(episode["collision_step"])) != NEVER:
        details["contact"] = {"agent": int(episode["hit_agent"]), "step": step}
    if episode["offroad_step"] != NEVER:
        details["edge"] = _line(scene.map.polyline(episode["hit_edge"])[:, :2])
    return details


def _drives(
    scene: Scene, focus: int, by_driver: Mapping[str, Rollouts], rows: pa.Table
) -> list[dict[str, Any]]:
    """Return, for each driver, the world in which it drove the agent `focus`."""
    by_track = {(row["driver"], row["track"]): row for row in rows.to_pylist()}
    drives, around = [], Surroundings(scene)
    for driver, rollouts in by_driver.items():
        episodes = rollouts.episodes
        for world in episodes["world"][episodes["agent"] == focus].tolist():
            played = rollouts.played(scene, world).agents
            moved = rollouts.tracks[rollouts.tracks[:, 0] == world, 1].tolist()
            told = []
            for number in np.flatnonzero(episodes["world"] == world).tolist():
                track = track_id(scene.id, played.id[episodes["agent"][number]])
                row = by_track[driver, track]
                told.append(_episode(episodes[number], row))
                if episodes["agent"][number] == focus:
                    expert = by_track["expert", track]
                    told[-1] |= _details(scene, around, rollouts, number, row, expert)
            drive = {
                "driver": driver,
                "start": rollouts.start,
                "end": rollouts.world_end(world),
                "repeat": rollouts.action_repeat,
                "paths": {agent: path_of(played, agent) for agent in moved},
                "episodes": told,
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
    drives, route = _drives(scene, focus, by_driver, rows) if by_driver else [], None
    places = [agents.position[focus, agents.valid[focus], :2]]
    for own in by_driver.values():
        places.append(own.states[own.valid & (own.tracks[:, 1:] == focus)][:, :2])
    if drives and any(own.task == "route" for own in by_driver.values()):
        episodes = np.concatenate([own.episodes for own in by_driver.values()])
        furthest = episodes["route_distance"][episodes["agent"] == focus].max()
        route = route_shown(LoggedRoutes(scene).of(focus), drives[0]["start"], furthest)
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
        for own in drive["episodes"]:
            hit = own["contact"]["agent"] if "contact" in own else own["hit"]
            shown[[] if hit is None else hit] = True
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
