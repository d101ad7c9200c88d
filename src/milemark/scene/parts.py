"""A scene as a JSON header and named arrays, from which its stored forms are made."""

from dataclasses import astuple, fields
from typing import Any

import numpy as np

from milemark.base.arrays import Array
from milemark.ledger.notes import Note, NoteKind
from milemark.ledger.reasons import Reason
from milemark.scene import (
    Agents,
    Cue,
    Mission,
    RoadMap,
    Scene,
    Script,
    Signals,
    TrackFault,
    Trigger,
)

Header = dict[str, Any]
PLAIN = (
    "format",
    "dt",
    "ego",
    "has_heights",
    "assumed_sizes",
    "recording",
    "location",
    "current_time_index",
    "derived_from",
)
TUPLES = ("off_map", "tags", "tracks_to_predict", "difficulty", "objects_of_interest", "chosen")
_AGENT_ARRAYS = tuple(field.name for field in fields(Agents) if field.name != "id")


def to_parts(scene: Scene) -> tuple[Header, dict[str, Array]]:
    """Return everything of a scene but its id."""
    header = {
        **{name: getattr(scene, name) for name in (*PLAIN, *TUPLES, "notes")},
        "origin": scene.origin.tolist(),
        "agents": scene.agents.id.tolist(),
        "faults": [astuple(fault) for fault in scene.faults],
        "missions": [(mission.agent, mission.distance) for mission in scene.missions],
        "scripts": [
            (script.agent, list(map(astuple, script.triggers))) for script in scene.scripts
        ],
    }
    arrays = {
        **{name: getattr(scene.agents, name) for name in _AGENT_ARRAYS},
        **{f"map.{name}": array for name, array in vars(scene.map).items()},
        **{f"signals.{name}": array for name, array in vars(scene.signals).items()},
        **{f"mission.{i}": np.asarray(m.path, np.float32) for i, m in enumerate(scene.missions)},
        **{f"script.{i}": np.asarray(s.path, np.float32) for i, s in enumerate(scene.scripts)},
    }
    return header, arrays


def plain_number(value: object) -> object:
    """Convert a NumPy scalar, as the `default` of `json.dumps`."""
    if isinstance(value, np.generic):
        return value.item()
    raise TypeError(f"{value!r} cannot be stored")


def _trigger(cue: int, threshold: float, point: list[float], *changes: Any) -> Trigger:
    x, y = point
    return Trigger(Cue(cue), threshold, (x, y), *changes)


def from_parts(scene_id: str, header: Header, arrays: dict[str, Array]) -> Scene:
    def part(prefix: str) -> dict[str, Array]:
        return {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}

    return Scene(
        id=scene_id,
        origin=np.array(header["origin"], np.float64),
        agents=Agents(
            id=np.array(header["agents"], dtype=str), **{n: arrays[n] for n in _AGENT_ARRAYS}
        ),
        map=RoadMap(**part("map.")),
        signals=Signals(**part("signals.")),
        **{name: header[name] for name in PLAIN},
        **{name: tuple(header[name]) for name in TUPLES},  # type: ignore[arg-type]
        notes=tuple(Note(NoteKind(kind), *rest) for kind, *rest in header["notes"]),
        faults=tuple(TrackFault(a, Reason(why), *rest) for a, why, *rest in header["faults"]),
        missions=tuple(
            Mission(agent, arrays[f"mission.{i}"], distance)
            for i, (agent, distance) in enumerate(header["missions"])
        ),
        scripts=tuple(
            Script(agent, arrays[f"script.{i}"], tuple(_trigger(*row) for row in triggers))
            for i, (agent, triggers) in enumerate(header["scripts"])
        ),
    )
