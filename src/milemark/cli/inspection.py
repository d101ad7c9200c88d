"""`milemark inspect`: what is in some logs, as they are and before any rule."""

import pkgutil
from collections import Counter
from collections.abc import Sequence
from typing import Any

from milemark.cli.tables import table
from milemark.ledger.notes import NoteTally
from milemark.readers.logs import Problem, scan
from milemark.readers.sources import absent_shards, printable, source_files
from milemark.readers.storage.copies import name_of, path_of
from milemark.readers.storage.urls import parse_source
from milemark.readers.waymo_records import TRACES
from milemark.scene import AgentKind, MapKind, Scene
from milemark.settings.schema import current_settings
from milemark.settings.templates import template_named

SHOWN = 20  # scenes and problems in the text; the JSON has them all


def _kinds(kinds: list[int], names: type[AgentKind] | type[MapKind]) -> dict[str, int]:
    return {names(kind).name.lower(): n for kind, n in sorted(Counter(kinds).items())}


def _facts(scene: Scene, file: str) -> dict[str, Any]:
    agents = scene.agents
    sum_x, sum_y, _ = (agents.position[agents.valid] + scene.origin).sum(axis=0).tolist()
    return {
        "id": scene.id,
        "file": file,
        "format": scene.format,
        "steps": scene.steps,
        "dt": scene.dt,
        "agents": len(agents),
        "valid": int(agents.valid.sum()),
        "sum_x": round(sum_x, 3),
        "sum_y": round(sum_y, 3),
        "ego": scene.ego,
        "kinds": _kinds(agents.kind.tolist(), AgentKind),
        "map": _kinds(scene.map.kind.tolist(), MapKind),
        "lane_links": len(scene.map.links),
        "location": scene.location,
        "tags": scene.tags,
        "assumed_sizes": scene.assumed_sizes,
        "lights": len(scene.signals),
        "current_time_index": scene.current_time_index,
        "tracks_to_predict": agents.id[list(scene.tracks_to_predict)].tolist(),
        "notes": [note._asdict() for note in scene.notes],
        "faulty_tracks": {str(agents.id[fault.agent]): fault.detail for fault in scene.faults},
    }


def _trace_lines(traces: list[dict[str, Any]]) -> list[str]:
    if not traces:
        return []
    rows = [["traces", "episodes", "steps", "keys"]]
    for trace in traces[:SHOWN]:
        numbers = (trace["episodes"], trace["steps"], len(trace["keys"]))
        rows.append([trace["file"], *(f"{n:,}" for n in numbers)])
    advice = (
        "These are traces. A workspace made with `milemark init DIR --template traces` reads them."
    )
    return [*_capped(table(rows, left=1), len(traces)), advice]


def inspect_logs(sources: Sequence[str]) -> dict[str, Any]:
    """Within a workspace, its readers and their settings are used."""
    listings = map(source_files, [parse_source(source) for source in sources])
    files = list(dict.fromkeys(found.file for listing in listings for found in listing))
    scenes = []
    traces = []
    problems = []
    notes = NoteTally()
    for file, item in scan(files, current_settings([]).cache):
        name = printable(name_of(file))
        if isinstance(item, Problem) and item.detail == TRACES:
            inspector = template_named("traces").inspector
            assert inspector
            traces.append(pkgutil.resolve_name(inspector)(file, name))
        elif isinstance(item, Problem):
            fate = {"outcome": item.reason.outcome, "reason": item.reason, "detail": item.detail}
            problems.append({"file": name, "record": item.record} | fate)
        else:
            scenes.append(_facts(item, name))
            notes.add(item.id, item.notes)
    return {
        "files": len(files),
        "scenes": len(scenes),
        **{name: sum(scene[name] for scene in scenes) for name in ("agents", "valid")},
        "formats": Counter(scene["format"] for scene in scenes),
        "by_scene": scenes,
        "traces": traces,
        "notes": absent_shards(printable(path_of(f).name) for f in files) + notes.sentences(),
        "problems": sorted(problems, key=lambda problem: problem["outcome"] != "failed"),
    }


def _capped(lines: list[str], total: int) -> list[str]:
    return (
        ["", *lines] + [f"and {total - SHOWN:,} more; --json lists them all"] * (total > SHOWN)
        if total
        else []
    )


def describe(report: dict[str, Any]) -> list[str]:
    rows = [
        ["scene", "format", "steps", "agents", "vehicles", "valid states", "polylines", "lights"]
    ]
    for scene in report["by_scene"][:SHOWN]:
        vehicles = scene["kinds"].get("vehicle", 0)
        lines = sum(scene["map"].values())
        numbers = (
            scene["steps"],
            scene["agents"],
            vehicles,
            scene["valid"],
            lines,
            scene["lights"],
        )
        rows.append([scene["id"], scene["format"], *(f"{n:,}" for n in numbers)])
    problems = []
    for problem in report["problems"]:
        record = "" if problem["record"] is None else f", record {problem['record']}"
        problems.append(f"{problem['file']}{record}: {problem['reason']}: {problem['detail']}")
    for scene in report["by_scene"]:
        problems += [
            f"track {scene['id']}/{agent}: {why}" for agent, why in scene["faulty_tracks"].items()
        ]
    totals = ", ".join(f"{name}: {report[name]:,}" for name in ("files", "scenes", "agents"))
    return [
        f"{totals}, valid states: {report['valid']:,}",
        *_capped(table(rows, left=2), report["scenes"]),
        *_trace_lines(report["traces"]),
        *(f"Note: {note}" for note in report["notes"]),
        *_capped(problems[:SHOWN], len(problems)),
    ]
